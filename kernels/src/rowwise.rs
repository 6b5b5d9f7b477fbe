//! Norms and activations, for where they cannot be fused into a product.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::{
    Cpu, Rows,
    simd::{LANES, Simd, dispatch, math, vectorized},
};

/// Values to a task. Fewer are not worth handing to another thread.
const TASK_VALUES: usize = 1 << 13;

/// RMS normalization, of each run of as many values as there are weights: a multiple of 16.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub weight: &'a [f32],
    pub eps: f32,
}

impl Norm<'_> {
    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, s: S, values: &mut [f32]) {
        for run in values.chunks_exact_mut(self.weight.len()) {
            let run = run.as_chunks_mut().0;
            let mean_square = math::sum_of_squares(s, run) / self.weight.len() as f32;
            let factor = s.splat(1.0 / (mean_square + self.eps).sqrt());
            for (vector, weight) in run.iter_mut().zip(self.weight.as_chunks().0) {
                *vector = s.lanes(s.mul(s.mul(s.load(vector), factor), s.load(weight)));
            }
        }
    }
}

/// What a gate goes through before it multiplies a value.
#[derive(Clone, Copy, Debug)]
pub enum Gating {
    Plain,
    Sigmoid,
    Silu,
    /// In its tanh form.
    Gelu,
    /// `gate × sigmoid(steepness × gate) × (value + 1)`, with the gate at most `limit`, and the value
    /// within it.
    Clamped {
        steepness: f32,
        limit: f32,
    },
}

impl Gating {
    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, s: S, gate: S::F, value: S::F) -> S::F {
        match self {
            Self::Plain => s.mul(gate, value),
            Self::Sigmoid => times_sigmoid(s, value, gate),
            Self::Silu => s.mul(math::silu(s, gate), value),
            Self::Gelu => {
                let slope = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
                let bend = s.mul_add(s.mul(gate, gate), s.splat(0.044715 * slope), s.splat(slope));
                s.mul(times_sigmoid(s, gate, s.mul(gate, bend)), value)
            }
            Self::Clamped { steepness, limit } => {
                let gate = s.min(s.splat(limit), gate);
                let value = s.min(s.splat(limit), s.max(s.splat(-limit), value));
                let opened = times_sigmoid(s, gate, s.mul(gate, s.splat(steepness)));
                s.mul(opened, s.add(value, s.splat(1.0)))
            }
        }
    }
}

#[inline(always)]
fn times_sigmoid<S: Simd>(s: S, value: S::F, x: S::F) -> S::F {
    s.div(value, s.add(s.splat(1.0), math::exp2(s, s.mul(x, s.splat(-LOG2_E)))))
}

#[derive(Clone, Copy)]
pub enum Rowwise<'a> {
    Norm(Norm<'a>),
    Scale(f32),
    /// `cap × tanh(x / cap)`.
    SoftCap(f32),
    /// The gates are as wide as the values, or there is one to a row.
    Gate(Gating, Rows<'a>),
}

impl Cpu {
    /// Applies `op` to `x`, and adds `residual`. Both it and `out` have whole rows of `x`'s width.
    pub fn rowwise(
        &mut self,
        op: Rowwise<'_>,
        x: Rows<'_>,
        residual: Option<&[f32]>,
        out: &mut [f32],
    ) {
        let (isa, rows_per_task) = (self.isa, TASK_VALUES.div_ceil(x.width));
        self.pool.for_chunks(out, rows_per_task * x.width, |task, out| {
            for (row, out) in (task * rows_per_task..).zip(out.chunks_exact_mut(x.width)) {
                out.copy_from_slice(x.row(row));
                dispatch!(isa, s => vectorized!(s, {
                    op.apply(s, row, out);
                    if let Some(residual) = residual {
                        out.iter_mut().zip(&residual[row * x.width..]).for_each(|(out, more)| *out += more);
                    }
                }));
            }
        });
    }
}

impl Rowwise<'_> {
    #[inline(always)]
    fn apply<S: Simd>(self, s: S, row: usize, values: &mut [f32]) {
        match self {
            Self::Norm(norm) => norm.apply(s, values),
            Self::Scale(factor) => values.iter_mut().for_each(|value| *value *= factor),
            Self::SoftCap(cap) => {
                for vector in values.chunks_mut(LANES) {
                    let x = s.mul(s.load(&math::padded(vector, 0.0)), s.splat(2.0 / cap));
                    store(s, s.sub(times_sigmoid(s, s.splat(2.0 * cap), x), s.splat(cap)), vector);
                }
            }
            Self::Gate(gating, gates) => gate(s, gating, gates.row(row), values),
        }
    }
}

#[inline(always)]
pub(crate) fn gate<S: Simd>(s: S, gating: Gating, gates: &[f32], values: &mut [f32]) {
    for (index, vector) in values.chunks_mut(LANES).enumerate() {
        let gate = match gates {
            [only] => s.splat(*only),
            _ => s.load(&math::padded(&gates[index * LANES..], 0.0)),
        };
        store(s, gating.apply(s, gate, s.load(&math::padded(vector, 0.0))), vector);
    }
}

/// As many lanes as `out` has room for.
#[inline(always)]
pub(crate) fn store<S: Simd>(s: S, values: S::F, out: &mut [f32]) {
    match out.first_chunk_mut() {
        Some(whole) => *whole = s.lanes(values),
        None => out.copy_from_slice(&s.lanes(values)[..out.len()]),
    }
}
