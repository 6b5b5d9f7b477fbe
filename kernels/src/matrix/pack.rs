//! Rows into the packed layout, and back out of it.

use super::{
    layout::{Float, Format, Layout, float_offset, header_offsets, word_offset},
    micro::Micro,
    source::{Row, Source, Stored},
};
use crate::{Cpu, simd::LANES};

impl Cpu {
    /// Packs the rows of `sources`, one after another, into `packed`, which must be zeroed.
    /// Float rows are quantized if the layout is affine, and the others have to be in its format.
    pub fn pack(&mut self, layout: &Layout, sources: &[Source<'_>], packed: &mut [u8]) {
        assert_eq!(packed.len(), layout.bytes());
        let (isa, format) = (self.isa, layout.format);
        let fits = |source: &Source<'_>| {
            matches!(source.stored, Stored::Float(_)) || source.format() == format
        };
        assert!(sources.iter().all(fits));
        let importance: Vec<_> = sources.iter().map(|source| source.importance(format)).collect();
        self.pool.for_chunks(packed, layout.panel_bytes(), |index, panel| {
            let mut row = Row::new(layout.inputs, format);
            for lane in 0..LANES {
                if let Some((source, at)) =
                    layout.row_at(index, lane).and_then(|at| locate(sources, at))
                {
                    sources[source].read_row(isa, at, format, &importance[source], &mut row);
                    write_row(format, &row, lane, panel);
                }
            }
        });
    }
}

/// Which source has this row, and where.
fn locate(sources: &[Source<'_>], mut row: usize) -> Option<(usize, usize)> {
    for (index, source) in sources.iter().enumerate() {
        if row < source.rows {
            return Some((index, row));
        }
        row -= source.rows;
    }
    None
}

fn write_row(format: Format, row: &Row, lane: usize, panel: &mut [u8]) {
    if let Format::Float(float) = format {
        for (input, &value) in row.values.iter().enumerate() {
            float.write(value, &mut panel[float_offset(float, lane, input)..]);
        }
    }
    let Some(groups) = format.groups() else { return };
    let (factors, panel) = panel.split_at_mut(groups.start);
    if let Format::Micro(_) = format {
        Float::F32.write(row.factor, &mut factors[lane * size_of::<f32>()..]);
    }
    let packed = panel.chunks_exact_mut(groups.bytes);
    for (index, (packed, codes)) in packed.zip(row.codes.chunks_exact(groups.inputs)).enumerate() {
        let (header, words) = packed.split_at_mut(groups.header);
        if let Format::Affine { scales, .. } = format {
            let [scale_at, bias_at] = header_offsets(scales, lane);
            scales.write(row.scales[index], &mut header[scale_at..]);
            scales.write(row.biases[index], &mut header[bias_at..]);
        } else {
            header[lane] = row.scale_codes[index];
        }
        let fours = codes.as_chunks::<4>().0;
        match format {
            Format::Micro(Micro::Mxfp8) => {
                words[lane..]
                    .iter_mut()
                    .step_by(LANES)
                    .zip(codes)
                    .for_each(|(to, code)| *to = *code);
            }
            Format::Affine { bits: 8, .. } => {
                for (word, four) in fours.iter().enumerate() {
                    words[word_offset(lane, word)..][..4].copy_from_slice(four);
                }
            }
            _ => {
                for (word, &[low, high]) in fours.as_chunks::<2>().0.iter().enumerate() {
                    let both = u32::from_le_bytes(low) | u32::from_le_bytes(high) << 4;
                    words[word_offset(lane, word)..][..4].copy_from_slice(&both.to_le_bytes());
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
        if let Format::Float(float) = self.format {
            let [first, second] = [0, 1].map(|input| float_offset(float, lane, input));
            let pairs = panel.chunks_exact(2 * LANES * float.size());
            for (values, pairs) in values.as_chunks_mut().0.iter_mut().zip(pairs) {
                *values = [float.read(&pairs[first..]), float.read(&pairs[second..])];
            }
        }
        let Some(groups) = self.format.groups() else { return };
        let mut codes = vec![0; groups.inputs];
        let packed = panel[groups.start..].chunks_exact(groups.bytes);
        for (packed, values) in packed.zip(values.chunks_exact_mut(groups.inputs)) {
            let (header, words) = packed.split_at(groups.header);
            read_codes(self.format, words, lane, &mut codes);
            let values = values.iter_mut().zip(&codes);
            if let Format::Affine { scales, .. } = self.format {
                let [scale, bias] =
                    header_offsets(scales, lane).map(|at| scales.read(&header[at..]));
                values.for_each(|(value, &code)| *value = scale * f32::from(code) + bias);
            } else if let Format::Micro(micro) = self.format {
                let factor = Float::F32.read(&panel[lane * size_of::<f32>()..]);
                let scale = factor * micro.scale(header[lane]);
                values.for_each(|(value, &code)| *value = scale * micro.value(code));
            }
        }
    }
}

/// One row's codes in a group.
fn read_codes(format: Format, words: &[u8], lane: usize, codes: &mut [u8]) {
    let fours = words.as_chunks::<4>().0[lane..].iter().step_by(LANES);
    match format {
        Format::Micro(Micro::Mxfp8) => {
            codes
                .iter_mut()
                .zip(words[lane..].iter().step_by(LANES))
                .for_each(|(to, code)| *to = *code);
        }
        Format::Affine { bits: 8, .. } => {
            codes.as_chunks_mut().0.iter_mut().zip(fours).for_each(|(to, four)| *to = *four);
        }
        _ => {
            for (to, both) in codes.as_chunks_mut::<4>().0.as_chunks_mut().0.iter_mut().zip(fours) {
                *to = [0, 4]
                    .map(|shift| (u32::from_le_bytes(*both) >> shift & 0x0f0f_0f0f).to_le_bytes());
            }
        }
    }
}
