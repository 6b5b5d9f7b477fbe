//! Weights as checkpoints store them, read a row at a time into any format.

use half::bf16;

use super::layout::{Float, Format};
use crate::{
    Cpu,
    simd::{LANES, Simd, dispatch, math, vectorized},
};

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
    fn read(self, first: usize, values: &mut [f32]) {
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

/// A row-major matrix.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Float(Floats<'a>),
    /// MLX's affine format, in which the first of two 4-bit codes is a byte's low nibble.
    Affine {
        bits: u8,
        group: usize,
        codes: &'a [u8],
        scales: Floats<'a>,
        biases: Floats<'a>,
    },
}

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub rows: usize,
    pub inputs: usize,
    pub stored: Stored<'a>,
}

/// One row: `values` in a float format, and the rest, one code to a byte, in an affine one.
pub(super) struct Row {
    pub values: Vec<f32>,
    pub codes: Vec<u8>,
    pub scales: Vec<f32>,
    pub biases: Vec<f32>,
}

impl Row {
    pub fn new(inputs: usize, format: Format) -> Self {
        let groups = if let Format::Affine { group, .. } = format { inputs / group } else { 0 };
        Self {
            values: vec![0.0; inputs],
            codes: vec![0; inputs],
            scales: vec![0.0; groups],
            biases: vec![0.0; groups],
        }
    }

    /// Spreads the codes of each group evenly from its least weight to its greatest.
    #[inline(always)]
    fn quantize<S: Simd>(&mut self, s: S, bits: u8, group: usize) {
        let top = f32::from(u8::MAX >> (8 - bits));
        let groups = self.values.chunks_exact(group).zip(self.codes.chunks_exact_mut(group));
        for (index, (values, codes)) in groups.enumerate() {
            let values = values.as_chunks::<LANES>().0;
            let (mut least, mut most) = (s.load(&values[0]), s.load(&values[0]));
            for vector in values {
                (least, most) = (s.min(least, s.load(vector)), s.max(most, s.load(vector)));
            }
            let bias = bf16::from_f32(-math::largest(s, s.sub(s.zero(), least))).to_f32();
            let scale = bf16::from_f32((math::largest(s, most) - bias) / top).to_f32();
            let divisor = s.splat(if scale == 0.0 { 1.0 } else { scale });
            for (vector, codes) in values.iter().zip(codes.as_chunks_mut::<LANES>().0) {
                let steps = s.div(s.sub(s.load(vector), s.splat(bias)), divisor);
                let rounded = math::round_to_i16(s, s.min(s.max(steps, s.zero()), s.splat(top)));
                for i in 0..LANES {
                    codes[i] = rounded[i] as u8;
                }
            }
            // A broken weight must show in the output, and not pass for an ordinary code.
            self.scales[index] =
                if math::magnitude(s, values).is_finite() { scale } else { f32::NAN };
            self.biases[index] = bias;
        }
    }
}

impl Source<'_> {
    #[inline(always)]
    pub(super) fn read_row<S: Simd>(&self, s: S, index: usize, format: Format, row: &mut Row) {
        let first = index * self.inputs;
        match self.stored {
            Stored::Float(floats) => {
                floats.read(first, &mut row.values);
                if let Format::Affine { bits, group, .. } = format {
                    row.quantize(s, bits, group);
                }
            }
            Stored::Affine { bits, group, codes, scales, biases } => {
                if bits == 8 {
                    row.codes.copy_from_slice(&codes[first..][..self.inputs]);
                } else {
                    let pairs = row.codes.as_chunks_mut::<2>().0.iter_mut();
                    pairs
                        .zip(&codes[first / 2..])
                        .for_each(|(pair, byte)| *pair = [byte & 15, byte >> 4]);
                }
                let at = |floats: Floats<'_>, input: usize| {
                    floats.kind.read(&floats.bytes[(first + input) / group * floats.kind.size()..])
                };
                match format {
                    Format::Affine { group, .. } => {
                        for i in 0..row.scales.len() {
                            (row.scales[i], row.biases[i]) =
                                (at(scales, i * group), at(biases, i * group));
                        }
                    }
                    Format::Float(_) => {
                        for i in 0..self.inputs {
                            row.values[i] = at(scales, i) * f32::from(row.codes[i]) + at(biases, i);
                        }
                    }
                }
            }
        }
    }
}

/// A matrix in MLX's affine format, with bfloat16 scales and biases.
pub struct Quantized {
    bits: u8,
    group: usize,
    codes: Vec<u8>,
    scales: Vec<bf16>,
    biases: Vec<bf16>,
}

impl Quantized {
    pub fn stored(&self) -> Stored<'_> {
        let [scales, biases] = [&self.scales, &self.biases]
            .map(|all| Floats { kind: Float::Bf16, bytes: bytemuck::cast_slice(all) });
        Stored::Affine { bits: self.bits, group: self.group, codes: &self.codes, scales, biases }
    }
}

impl Cpu {
    /// Gives float weights the values that packing them as [`Format::quantized`] would.
    pub fn quantize(&self, source: &Source<'_>, bits: u8) -> Quantized {
        let format = Format::quantized(bits, source.inputs);
        let mut row = Row::new(source.inputs, format);
        let group = source.inputs / row.scales.len();
        let mut out =
            Quantized { bits, group, codes: Vec::new(), scales: Vec::new(), biases: Vec::new() };
        for index in 0..source.rows {
            dispatch!(self.isa, s => vectorized!(s, source.read_row(s, index, format, &mut row)));
            match bits {
                8 => out.codes.extend_from_slice(&row.codes),
                _ => out
                    .codes
                    .extend(row.codes.as_chunks::<2>().0.iter().map(|[low, high]| low | high << 4)),
            }
            out.scales.extend(row.scales.iter().copied().map(bf16::from_f32));
            out.biases.extend(row.biases.iter().copied().map(bf16::from_f32));
        }
        out
    }
}
