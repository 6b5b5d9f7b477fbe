//! Functions of vectors that are built from the operations of [`Simd`].

use std::f32::consts::{LN_2, LOG2_E};

use bytemuck::cast;

use super::{LANES, Simd};

/// Far enough to be nothing beside 1, and near enough that products of the result stay normal numbers.
const EXPONENT_LIMIT: f32 = 60.0;

/// Combines the lanes in halves, the same way on every instruction set.
#[inline(always)]
fn fold<T: Copy>(mut lanes: [T; LANES], combine: impl Fn(T, T) -> T) -> T {
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            lanes[i] = combine(lanes[i], lanes[i + half]);
        }
    }
    lanes[0]
}

#[inline(always)]
pub fn total<S: Simd>(s: S, a: S::F) -> f32 {
    fold(s.lanes(a), |a, b| a + b)
}

#[inline(always)]
pub fn largest<S: Simd>(s: S, a: S::F) -> f32 {
    fold(s.lanes(a), |a, b| if a > b { a } else { b })
}

#[inline(always)]
pub fn sum_of_squares<S: Simd>(s: S, values: &[[f32; LANES]]) -> f32 {
    let mut sum = s.zero();
    for vector in values {
        sum = s.mul_add(s.load(vector), s.load(vector), sum);
    }
    total(s, sum)
}

/// The largest absolute value. Compared as integers, a NaN wins, so that quantizing cannot hide it.
#[inline(always)]
pub fn magnitude<S: Simd>(s: S, values: &[[f32; LANES]]) -> f32 {
    let mut most = s.zero_int();
    for vector in values {
        most = s.max_int(most, sizes(s, s.load(vector)));
    }
    largest_size(s, most)
}

/// Absolute values, as integers that compare as they do.
#[inline(always)]
pub fn sizes<S: Simd>(s: S, a: S::F) -> S::I {
    s.and(cast(a), s.splat_int(i32::MAX))
}

#[inline(always)]
pub fn largest_size<S: Simd>(s: S, sizes: S::I) -> f32 {
    cast(s.int_lanes(sizes).into_iter().fold(0, i32::max))
}

/// What to multiply by to count in steps of `step`, which may be 0.
#[inline(always)]
pub fn per_step(step: f32) -> f32 {
    1.0 / step.max(f32::MIN_POSITIVE)
}

#[inline(always)]
pub fn round_to_i16<S: Simd>(s: S, a: S::F) -> [i16; LANES] {
    let (wide, mut narrow) = (s.int_lanes(s.round(a)), [0; LANES]);
    for i in 0..LANES {
        narrow[i] = wide[i] as i16;
    }
    narrow
}

/// `2^x`, to about 3 parts in a million. NaN stays NaN.
#[inline(always)]
pub fn exp2<S: Simd>(s: S, x: S::F) -> S::F {
    let x = s.min(s.splat(EXPONENT_LIMIT), s.max(s.splat(-EXPONENT_LIMIT), x));
    let whole = s.round(x);
    let rest = s.sub(x, s.to_float(whole));
    // The Taylor series of e^(rest × ln 2).
    const TERMS: [f32; 6] = {
        let (mut terms, mut n) = ([1.0; 6], 1);
        while n < 6 {
            terms[n] = terms[n - 1] * LN_2 / n as f32;
            n += 1;
        }
        terms
    };
    let mut power = s.splat(TERMS[5]);
    for n in (0..5).rev() {
        power = s.mul_add(power, rest, s.splat(TERMS[n]));
    }
    s.mul(power, cast(s.shift_left(s.add_int(whole, s.splat_int(127)), 23)))
}

#[inline(always)]
pub fn silu<S: Simd>(s: S, x: S::F) -> S::F {
    s.div(x, s.add(s.splat(1.0), exp2(s, s.mul(x, s.splat(-LOG2_E)))))
}

/// A bfloat16 is the upper half of a float, so a shift and a mask widen a pair of them.
#[inline(always)]
pub fn dot_widened_bf16<S: Simd>(s: S, sum: S::F, weights: S::I, x: &[f32; 2]) -> S::F {
    let sum = s.mul_add(cast(s.shift_left(weights, 16)), s.splat(x[0]), sum);
    s.mul_add(cast(s.and(weights, s.splat_int(!0xffff))), s.splat(x[1]), sum)
}

/// The first 16 of `values`, with `fill` for any that are missing.
#[inline(always)]
pub fn padded(values: &[f32], fill: f32) -> [f32; LANES] {
    match values.first_chunk() {
        Some(whole) => *whole,
        None => {
            let mut lanes = [fill; LANES];
            lanes[..values.len()].copy_from_slice(values);
            lanes
        }
    }
}
