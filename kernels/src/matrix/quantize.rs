//! Float weights into MLX's affine format, with bfloat16 scales and biases.

use half::bf16;

use super::{
    layout::{Float, Format},
    source::{Floats, Row, Source, Stored},
};
use crate::{
    Cpu,
    pool::Disjoint,
    simd::{LANES, Simd, math},
};

/// Fills a row's codes, scales and biases from its values.
#[inline(always)]
pub fn row<S: Simd>(s: S, row: &mut Row, bits: u8, group: usize) {
    let top = f32::from(u8::MAX >> (8 - bits));
    let groups = row.values.chunks_exact(group).zip(row.codes.chunks_exact_mut(group));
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
        row.scales[index] = if math::magnitude(s, values).is_finite() { scale } else { f32::NAN };
        row.biases[index] = bias;
    }
}

pub struct Quantized {
    bits: u8,
    inputs: usize,
    group: usize,
    codes: Vec<u8>,
    scales: Vec<bf16>,
    biases: Vec<bf16>,
}

impl Quantized {
    pub fn source(&self) -> Source<'_> {
        let Self { bits, inputs, group, .. } = *self;
        let [scales, biases] = [&self.scales, &self.biases]
            .map(|all| Floats { kind: Float::Bf16, bytes: bytemuck::cast_slice(all) });
        let stored = Stored::Affine { bits, group, codes: &self.codes, scales, biases };
        Source { rows: self.scales.len() * group / inputs, inputs, step: 1, stored }
    }
}

impl Cpu {
    /// Gives float weights the values that packing them as [`Format::quantized`] would.
    pub fn quantize(&mut self, source: &Source<'_>, bits: u8) -> Quantized {
        let (format, inputs, isa) =
            (Format::quantized(bits, source.inputs), source.inputs, self.isa);
        let group = format.groups().map_or(inputs, |groups| groups.inputs);
        let (groups, row_bytes) = (inputs / group, inputs * usize::from(bits) / 8);
        let mut codes = vec![0; source.rows * row_bytes];
        let [mut scales, mut biases] = [(); 2].map(|()| vec![bf16::ZERO; source.rows * groups]);
        let headers = [Disjoint::new(&mut scales), Disjoint::new(&mut biases)];
        self.pool.for_chunks(&mut codes, LANES * row_bytes, |chunk, codes| {
            let mut row = Row::new(inputs, format);
            for (index, codes) in (chunk * LANES..).zip(codes.chunks_exact_mut(row_bytes)) {
                source.read_row(isa, index, format, &mut row);
                if bits == 8 {
                    codes.copy_from_slice(&row.codes);
                } else {
                    let pairs = row.codes.as_chunks::<2>().0;
                    codes.iter_mut().zip(pairs).for_each(|(to, [low, high])| *to = low | high << 4);
                }
                for (all, values) in headers.iter().zip([&row.scales, &row.biases]) {
                    // SAFETY: each row is in one chunk, which one thread runs.
                    let own = unsafe { all.part(index * groups..(index + 1) * groups) };
                    own.iter_mut().zip(values).for_each(|(to, &value)| *to = bf16::from_f32(value));
                }
            }
        });
        Quantized { bits, inputs, group, codes, scales, biases }
    }
}
