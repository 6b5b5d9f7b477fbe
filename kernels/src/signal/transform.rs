//! What is done to each row on its own: a norm, then an activation.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LOG2_E, PI};

use super::{Write, rows_per_task};
use crate::{
    Cpu, Gating,
    simd::{LANES, Simd, dispatch, math, vectorized},
};

#[derive(Clone, Copy, Default)]
pub struct Transform<'a> {
    pub scaling: Option<Scaling<'a>>,
    pub curve: Option<Curve<'a>>,
}

/// A gain and then a shift for each channel.
#[derive(Clone, Copy)]
pub struct Scaling<'a> {
    /// The epsilon of a layer norm that comes first.
    pub layer_norm: Option<f32>,
    pub gain: &'a [f32],
    pub shift: &'a [f32],
}

#[derive(Clone, Copy)]
pub enum Curve<'a> {
    Gelu,
    TanhGelu,
    /// With the slope below zero, which is less than 1.
    Leaky(f32),
    /// `x + sin²(αx) / α`, with an α for each channel.
    Snake(&'a [f32]),
}

impl Cpu {
    pub fn transform(
        &mut self,
        transform: &Transform<'_>,
        x: &[f32],
        width: usize,
        out: &mut [f32],
        write: Write,
    ) {
        assert_eq!(x.len(), out.len());
        let (isa, task_len) = (self.isa, rows_per_task(width) * width);
        self.pool.for_chunks(out, task_len, |task, out| {
            let mut vectors = vec![[0.0; LANES]; width.div_ceil(LANES)];
            let rows = x[task * task_len..].chunks_exact(width).zip(out.chunks_exact_mut(width));
            dispatch!(isa, s => vectorized!(s, for (row, out) in rows {
                transform.apply(s, row, &mut vectors);
                for (vector, out) in vectors.iter().zip(out.chunks_mut(LANES)) {
                    write.store(s, s.load(vector), out);
                }
            }))
        });
    }
}

impl Transform<'_> {
    /// The lanes of `out` beyond the row become zero.
    #[inline(always)]
    pub(super) fn apply<S: Simd>(&self, s: S, row: &[f32], out: &mut [[f32; LANES]]) {
        let (used, unused) = out.as_flattened_mut().split_at_mut(row.len());
        used.copy_from_slice(row);
        unused.fill(0.0);
        if let Some(scaling) = self.scaling {
            scaling.apply(s, row.len(), out);
        }
        match self.curve {
            None => {}
            Some(Curve::Gelu) => {
                for x in out {
                    *x = s.lanes(gelu(s, s.load(x)));
                }
            }
            Some(Curve::TanhGelu) => {
                for x in out {
                    *x = s.lanes(Gating::Gelu.apply(s, s.load(x), s.splat(1.0)));
                }
            }
            Some(Curve::Leaky(slope)) => {
                for x in out {
                    *x = s.lanes(s.max(s.mul(s.load(x), s.splat(slope)), s.load(x)));
                }
            }
            Some(Curve::Snake(alphas)) => {
                assert_eq!(alphas.len(), row.len());
                for (x, alpha) in out.iter_mut().zip(alphas.chunks(LANES)) {
                    *x = s.lanes(snake(s, s.load(x), s.load(&math::padded(alpha, 1.0))));
                }
            }
        }
    }
}

impl Scaling<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, s: S, width: usize, row: &mut [[f32; LANES]]) {
        assert!(self.gain.len() == width && self.shift.len() == width);
        let mut factor = 1.0;
        if let Some(eps) = self.layer_norm {
            let mut sum = s.zero();
            for x in &*row {
                sum = s.add(sum, s.load(x));
            }
            let mean = s.splat(math::total(s, sum) / width as f32);
            for x in &mut *row {
                *x = s.lanes(s.sub(s.load(x), mean));
            }
            row.as_flattened_mut()[width..].fill(0.0);
            factor = 1.0 / (math::sum_of_squares(s, row) / width as f32 + eps).sqrt();
        }
        let channels = self.gain.chunks(LANES).zip(self.shift.chunks(LANES));
        for (x, (gain, shift)) in row.iter_mut().zip(channels) {
            let gain = s.mul(s.load(&math::padded(gain, 0.0)), s.splat(factor));
            *x = s.lanes(s.mul_add(s.load(x), gain, s.load(&math::padded(shift, 0.0))));
        }
    }
}

/// From the highest power down.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::F, terms: [f32; N]) -> S::F {
    let mut sum = s.splat(terms[0]);
    for n in 1..N {
        sum = s.mul_add(sum, x, s.splat(terms[n]));
    }
    sum
}

/// Through Abramowitz and Stegun's formula 7.1.26 for the error function.
#[inline(always)]
fn gelu<S: Simd>(s: S, x: S::F) -> S::F {
    let (one, size) = (s.splat(1.0), s.max(s.sub(s.zero(), x), x));
    let t = s.div(one, s.mul_add(size, s.splat(0.327_591_1 * FRAC_1_SQRT_2), one));
    let series =
        polynomial(s, t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0]);
    let erfc = s.mul(series, math::exp2(s, s.mul(s.mul(x, x), s.splat(-0.5 * LOG2_E))));
    s.mul_add(s.mul(size, s.splat(-0.5)), erfc, s.max(s.zero(), x))
}

#[inline(always)]
fn snake<S: Simd>(s: S, x: S::F, alpha: S::F) -> S::F {
    // The square of a sine repeats each half turn, so the Taylor series need only reach a quarter.
    let half_turns = s.mul(s.mul(x, alpha), s.splat(FRAC_1_PI));
    let angle = s.mul(s.sub(half_turns, s.to_float(s.round(half_turns))), s.splat(PI));
    let terms = [1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];
    let sine = s.mul(angle, polynomial(s, s.mul(angle, angle), terms));
    s.add(x, s.div(s.mul(sine, sine), alpha))
}
