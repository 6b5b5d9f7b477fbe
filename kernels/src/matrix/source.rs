//! Weights as checkpoints store them, read a row at a time into any format.

use std::borrow::Cow;

use super::{
    layout::{Float, Format},
    micro::Micro,
    quantize,
};
use crate::simd::{Isa, Simd, dispatch, vectorized};

/// Little-endian floats, at any alignment.
#[derive(Clone, Copy)]
pub struct Floats<'a> {
    pub kind: Float,
    pub bytes: &'a [u8],
}

impl Floats<'_> {
    pub fn to_vec(self) -> Vec<f32> {
        let mut values = vec![0.0; self.bytes.len() / self.kind.size()];
        self.read(0, &mut values);
        values
    }

    #[inline(always)]
    pub(super) fn read(self, first: usize, values: &mut [f32]) {
        let size = self.kind.size();
        let bytes = &self.bytes[first * size..][..values.len() * size];
        match self.kind {
            // The usual type gets a loop that vectorizes.
            Float::Bf16 => values
                .iter_mut()
                .zip(bytes.as_chunks::<2>().0)
                .for_each(|(v, b)| *v = Float::Bf16.read(b)),
            kind => {
                values.iter_mut().zip(bytes.chunks_exact(size)).for_each(|(v, b)| *v = kind.read(b))
            }
        }
    }
}

/// A row-major matrix. A row of codes is a little-endian stream of bits.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Float(Floats<'a>),
    /// MLX's affine format, with 1 to 8 `bits`.
    Affine {
        bits: u8,
        group: usize,
        codes: &'a [u8],
        scales: Floats<'a>,
        biases: Floats<'a>,
    },
    /// A weight is `factor × scale × code`.
    Micro {
        micro: Micro,
        codes: &'a [u8],
        scales: &'a [u8],
        factor: f32,
    },
}

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub rows: usize,
    pub inputs: usize,
    /// How many stored rows lie from one of these to the next.
    pub step: usize,
    pub stored: Stored<'a>,
}

/// One row, with one code to a byte. Each format uses some of the fields.
pub(super) struct Row {
    pub values: Vec<f32>,
    pub codes: Vec<u8>,
    pub scales: Vec<f32>,
    pub biases: Vec<f32>,
    pub scale_codes: Vec<u8>,
    pub factor: f32,
}

impl Row {
    pub fn new(inputs: usize, format: Format) -> Self {
        let groups = format.groups().map_or(0, |groups| inputs / groups.inputs);
        Self {
            values: vec![0.0; inputs],
            codes: vec![0; inputs],
            scales: vec![0.0; groups],
            biases: vec![0.0; groups],
            scale_codes: vec![0; groups],
            factor: 1.0,
        }
    }

    /// From the `first` code of `stream` on.
    #[inline(always)]
    fn read_codes(&mut self, bits: u8, stream: &[u8], first: usize) {
        let bits = usize::from(bits);
        let stream = &stream[first * bits / 8..][..self.codes.len() * bits / 8];
        match bits {
            8 => self.codes.copy_from_slice(stream),
            4 => {
                let pairs = self.codes.as_chunks_mut::<2>().0.iter_mut();
                pairs.zip(stream).for_each(|(pair, byte)| *pair = [byte & 15, byte >> 4]);
            }
            _ => {
                let eights = self.codes.as_chunks_mut::<8>().0.iter_mut();
                for (eight, bytes) in eights.zip(stream.chunks_exact(bits)) {
                    let word = bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
                    for i in 0..8 {
                        eight[i] = (word >> (i * bits)) as u8 & u8::MAX >> (8 - bits);
                    }
                }
            }
        }
    }
}

impl<'a> Source<'a> {
    /// The smallest packed format that holds it without loss.
    pub fn format(&self) -> Format {
        match self.stored {
            Stored::Float(floats) => Format::Float(floats.kind),
            Stored::Affine { bits, group, scales, .. } => {
                Format::Affine { bits: bits.next_multiple_of(4), group, scales: scales.kind }
            }
            Stored::Micro { micro, .. } => Format::Micro(micro),
        }
    }

    /// Its own rows of `bytes`, which are its values, codes, scales or biases.
    pub fn own_rows(&self, bytes: &'a [u8], row_bytes: usize) -> Cow<'a, [u8]> {
        if self.step == 1 {
            return bytes[..self.rows * row_bytes].into();
        }
        let rows = bytes.chunks(row_bytes).step_by(self.step).take(self.rows);
        rows.collect::<Vec<_>>().concat().into()
    }

    /// `format` is its own, or for floats any affine or float one. `importance` is its own for that format.
    pub(super) fn read_row(
        &self,
        isa: Isa,
        index: usize,
        format: Format,
        importance: &[f32],
        row: &mut Row,
    ) {
        let first = index * self.step * self.inputs;
        match self.stored {
            Stored::Float(floats) => dispatch!(isa, s => vectorized!(s, {
                floats.read(first, &mut row.values);
                if let Format::Affine { bits, group, .. } = format {
                    quantize::row(s, row, bits, group, importance);
                }
            })),
            Stored::Affine { bits, group, codes, scales, biases } => {
                row.read_codes(bits, codes, first);
                scales.read(first / group, &mut row.scales);
                biases.read(first / group, &mut row.biases);
            }
            Stored::Micro { micro, codes, scales, factor } => {
                row.read_codes(micro.bits(), codes, first);
                let scales = &scales[first / micro.group()..][..row.scale_codes.len()];
                row.scale_codes.copy_from_slice(scales);
                // The kernels read NaN's codes as numbers, so the row's factor carries it.
                row.factor = if micro.has_nan(&row.codes, scales) { f32::NAN } else { factor };
            }
        }
    }
}
