//! A convolution's weights, as 16-bit integers. Their products take half the time of floats', and
//! are as exact as float16's.

use bytemuck::{Pod, Zeroable};

use crate::{
    Cpu,
    simd::{LANES, Simd, dispatch, math, vectorized},
};

/// The length that rows of weights and of inputs are scaled to, so that their product fits in 32 bits.
const LENGTH: f32 = 46_000.0;
/// With more, rounding could add too much to that length.
const MAX_INPUTS: usize = 1 << 18;
/// The number of panels is a multiple of this, which is the most that a tile takes.
const PANEL_MULTIPLE: usize = 2;

/// A pair of inputs' weights for each of 16 outputs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line([[i16; 2]; LANES]);

#[derive(Clone, Copy, Debug)]
pub struct FilterShape {
    pub outputs: usize,
    pub inputs: usize,
    pub taps: usize,
}

impl FilterShape {
    pub(super) fn panels(self) -> usize {
        self.outputs.div_ceil(LANES).next_multiple_of(PANEL_MULTIPLE)
    }

    pub(super) fn pairs(self) -> usize {
        self.inputs.div_ceil(2)
    }
}

pub struct Filter {
    pub(super) shape: FilterShape,
    /// `[panel][tap][pair]`
    pub(super) lines: Vec<Line>,
    /// `[panel][tap]`
    pub(super) scales: Vec<[f32; LANES]>,
    /// Padded to whole panels.
    pub(super) bias: Vec<f32>,
}

impl Filter {
    pub fn shape(&self) -> FilterShape {
        self.shape
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.lines[..])
    }
}

impl Cpu {
    /// From `weights` of `[outputs, inputs, taps]`. An empty `bias` is zero.
    pub fn filter(&mut self, shape: FilterShape, weights: &[f32], bias: &[f32]) -> Filter {
        assert_eq!(weights.len(), shape.outputs * shape.inputs * shape.taps);
        self.pack_filter(shape, bias.to_vec(), |output, tap| {
            (&weights[output * shape.inputs * shape.taps + tap..], shape.taps)
        })
    }

    /// From the `[inputs, outputs, taps]` of a transposed convolution whose stride is half its taps. It
    /// becomes a filter of two taps, whose every output row is a stride's worth of rows.
    pub fn upsampling_filter(
        &mut self,
        shape: FilterShape,
        weights: &[f32],
        bias: &[f32],
    ) -> Filter {
        let FilterShape { outputs, inputs, taps } = shape;
        assert!(weights.len() == outputs * inputs * taps && taps.is_multiple_of(2));
        let stride = taps / 2;
        let wide = FilterShape { outputs: stride * outputs, inputs, taps: 2 };
        self.pack_filter(wide, bias.repeat(stride), |column, tap| {
            let (phase, output) = (column / outputs, column % outputs);
            (&weights[output * taps + (1 - tap) * stride + phase..], outputs * taps)
        })
    }

    /// `locate` gives the weights of an output at a tap, and the step from one input's to the next.
    fn pack_filter<'a>(
        &mut self,
        shape: FilterShape,
        mut bias: Vec<f32>,
        locate: impl Fn(usize, usize) -> (&'a [f32], usize) + Sync,
    ) -> Filter {
        assert!(shape.inputs <= MAX_INPUTS);
        let isa = self.isa;
        let mut lines = vec![Line::zeroed(); shape.panels() * shape.taps * shape.pairs()];
        let mut scales = vec![[0.0; LANES]; shape.panels() * shape.taps];
        let mut parts: Vec<_> = lines.chunks_exact_mut(shape.pairs()).zip(&mut scales).collect();
        self.pool.for_chunks(&mut parts, 1, |index, part| {
            let (lines, scales) = &mut part[0];
            let mut row = vec![[0.0; LANES]; shape.inputs.div_ceil(LANES)];
            let mut codes = vec![[0; LANES]; row.len()];
            for (lane, output) in
                (index / shape.taps * LANES..shape.outputs).take(LANES).enumerate()
            {
                let (weights, step) = locate(output, index % shape.taps);
                for (input, value) in row.as_flattened_mut()[..shape.inputs].iter_mut().enumerate()
                {
                    *value = weights[input * step];
                }
                scales[lane] = dispatch!(isa, s => vectorized!(s, quantize(s, &row, &mut codes)));
                for (line, pair) in lines.iter_mut().zip(codes.as_flattened().as_chunks().0) {
                    line.0[lane] = *pair;
                }
            }
        });
        bias.resize(shape.panels() * LANES, 0.0);
        Filter { shape, lines, scales, bias }
    }
}

/// Returns the scale of `codes`, which is NaN if a value is.
#[inline(always)]
pub(super) fn quantize<S: Simd>(s: S, values: &[[f32; LANES]], codes: &mut [[i16; LANES]]) -> f32 {
    let by_length = math::sum_of_squares(s, values).sqrt() / LENGTH;
    let by_peak = math::magnitude(s, values) / f32::from(i16::MAX);
    let scale = if by_length > by_peak { by_length } else { by_peak };
    let per_step = s.splat(math::per_step(scale));
    for (vector, codes) in values.iter().zip(codes) {
        *codes = math::round_to_i16(s, s.mul(s.load(vector), per_step));
    }
    scale
}
