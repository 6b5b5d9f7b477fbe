//! Rows into the packed layout, and back out of it.

use super::{
    layout::{
        Format, Layout, float_offset, group_bytes, header_bytes, header_offsets, word_offset,
    },
    source::{Row, Source},
};
use crate::{
    Cpu,
    simd::{LANES, Simd, dispatch, vectorized},
};

impl Cpu {
    /// Packs the rows of `sources`, one after another, into `packed`, which must be zeroed.
    /// Float rows are quantized if the layout is affine; nothing else changes a value.
    pub fn pack(&mut self, layout: &Layout, sources: &[Source<'_>], packed: &mut [u8]) {
        assert_eq!(packed.len(), layout.bytes());
        let isa = self.isa;
        self.pool.for_chunks(packed, layout.panel_bytes(), |index, panel| {
            let mut row = Row::new(layout.inputs, layout.format);
            for lane in 0..LANES {
                if let Some((source, at)) = layout.row_at(index, lane).and_then(|at| locate(sources, at)) {
                    dispatch!(isa, s => vectorized!(s, source.read_row(s, at, layout.format, &mut row)));
                    write_row(layout.format, &row, lane, panel);
                }
            }
        });
    }
}

fn locate<'a, 'b>(sources: &'a [Source<'b>], mut row: usize) -> Option<(&'a Source<'b>, usize)> {
    for source in sources {
        if row < source.rows {
            return Some((source, row));
        }
        row -= source.rows;
    }
    None
}

fn write_row(format: Format, row: &Row, lane: usize, panel: &mut [u8]) {
    match format {
        Format::Float(float) => {
            for (input, &value) in row.values.iter().enumerate() {
                float.write(value, &mut panel[float_offset(float, lane, input)..]);
            }
        }
        Format::Affine { bits, group, scales } => {
            let groups = panel
                .chunks_exact_mut(group_bytes(bits, group, scales))
                .zip(row.codes.chunks_exact(group));
            for (index, (packed, codes)) in groups.enumerate() {
                let (header, words) = packed.split_at_mut(header_bytes(scales));
                let [scale_at, bias_at] = header_offsets(scales, lane);
                scales.write(row.scales[index], &mut header[scale_at..]);
                scales.write(row.biases[index], &mut header[bias_at..]);
                let fours = codes.as_chunks::<4>().0;
                if bits == 8 {
                    for (word, four) in fours.iter().enumerate() {
                        words[word_offset(lane, word)..][..4].copy_from_slice(four);
                    }
                } else {
                    for (word, &[low, high]) in fours.as_chunks::<2>().0.iter().enumerate() {
                        let both = u32::from_le_bytes(low) | u32::from_le_bytes(high) << 4;
                        words[word_offset(lane, word)..][..4].copy_from_slice(&both.to_le_bytes());
                    }
                }
            }
        }
    }
}

impl Layout {
    /// One row of a matrix that is not gated, as floats: an embedding.
    pub fn unpack_row(&self, packed: &[u8], row: usize, values: &mut [f32]) {
        let panel = &packed[row / LANES * self.panel_bytes()..][..self.panel_bytes()];
        let lane = row % LANES;
        match self.format {
            Format::Float(float) => {
                for (input, value) in values.iter_mut().enumerate() {
                    *value = float.read(&panel[float_offset(float, lane, input)..]);
                }
            }
            Format::Affine { bits, group, scales } => {
                let groups = panel.chunks_exact(group_bytes(bits, group, scales));
                for (packed, values) in groups.zip(values.chunks_exact_mut(group)) {
                    let (header, words) = packed.split_at(header_bytes(scales));
                    let [scale, bias] =
                        header_offsets(scales, lane).map(|at| scales.read(&header[at..]));
                    for (input, value) in values.iter_mut().enumerate() {
                        let code = match bits {
                            8 => words[word_offset(lane, input / 4) + input % 4],
                            _ => {
                                (words[word_offset(lane, input / 8) + input % 4] >> (input & 4))
                                    & 15
                            }
                        };
                        *value = scale * f32::from(code) + bias;
                    }
                }
            }
        }
    }
}
