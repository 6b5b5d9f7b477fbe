//! Plain loops over the lanes, which the compiler vectorizes for whatever the target always has.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;

use super::{LANES, Simd};

#[derive(Clone, Copy, Debug)]
pub struct Portable;

type F = [f32; LANES];
type I = [i32; LANES];

/// Defines methods of [`Simd`] by what they do to lane `i`.
macro_rules! lanewise {
    ($i:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $lane:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            from_fn(|$i| $lane)
        }
    )*};
}

/// Adding it leaves a float no bits for a fraction, so the addition rounds.
const ROUNDER: f32 = (3 << 22) as f32;

impl Simd for Portable {
    type F = F;
    type I = I;
    type Plain = Self;

    const ROOMY: bool = false;
    // As on AVX2: sums of 16 bits are twice as many to a register.
    const NARROW_PAIRS: bool = true;

    fn plain(self) -> Self {
        self
    }

    #[inline(always)]
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> F {
        [value; LANES]
    }

    #[inline(always)]
    fn splat_int(self, value: i32) -> I {
        [value; LANES]
    }

    lanewise! { i;
        fn add(a: F, b: F) -> F = a[i] + b[i];
        fn sub(a: F, b: F) -> F = a[i] - b[i];
        fn mul(a: F, b: F) -> F = a[i] * b[i];
        fn div(a: F, b: F) -> F = a[i] / b[i];
        fn mul_add(a: F, b: F, c: F) -> F = a[i] * b[i] + c[i];
        fn max(a: F, b: F) -> F = if a[i] > b[i] { a[i] } else { b[i] };
        fn min(a: F, b: F) -> F = if a[i] < b[i] { a[i] } else { b[i] };
        fn swap(a: F, distance: usize) -> F = a[(i ^ distance) % LANES];

        fn add_int(a: I, b: I) -> I = a[i].wrapping_add(b[i]);
        fn max_int(a: I, b: I) -> I = a[i].max(b[i]);
        fn and(a: I, b: I) -> I = a[i] & b[i];
        fn shift_left(a: I, bits: i32) -> I = a[i] << bits;
        fn shift_right(a: I, bits: i32) -> I = (a[i] as u32 >> bits) as i32;

        fn round(a: F) -> I = (a[i] + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
        fn to_bytes(a: I) -> [i8; LANES] = a[i] as i8;
        fn to_float(a: I) -> F = a[i] as f32;
        fn widen_u16(values: [u16; LANES]) -> I = values[i].into();
        fn widen_f16(values: [u16; LANES]) -> F = f16::from_bits(values[i]).to_f32_const();

        fn dot2(sum: I, weights: I, x: i32) -> I =
            sum[i].wrapping_add(low(weights[i]) * low(x)).wrapping_add(high(weights[i]) * high(x));
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], bytes: I) -> I {
        cast(cast::<I, [u8; 4 * LANES]>(bytes).map(|byte| table[usize::from(byte & 15)]))
    }

    #[inline(always)]
    fn dot4(self, sum: I, weights: I, x: i32) -> I {
        let [sum, weights, x]: [[i16; 2 * LANES]; 3] = cast([sum, weights, [x; LANES]]);
        let pairs = |i: usize| {
            (weights[i] & 0xff) * (x[i] << 8 >> 8) + (weights[i] >> 8 & 0xff) * (x[i] >> 8)
        };
        cast(from_fn::<i16, { 2 * LANES }, _>(|i| sum[i].wrapping_add(pairs(i))))
    }
}

#[inline(always)]
fn low(pair: i32) -> i32 {
    (pair as i16).into()
}

#[inline(always)]
fn high(pair: i32) -> i32 {
    pair >> 16
}
