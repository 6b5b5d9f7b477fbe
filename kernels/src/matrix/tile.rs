//! The inner product of one unit of weights with one tile of tokens. The same routine serves decode
//! and prefill, and each token's arithmetic is the same whatever the tile's size.

use bytemuck::{cast, cast_slice, pod_read_unaligned};

use super::{
    activations::Block,
    layout::{BLOCK, Float, Format, PANELS, VECTOR_BYTES, group_bytes, header_bytes},
};
use crate::simd::{LANES, Simd, unrolled, vectorized};

/// Far enough ahead to hide the latency of memory, and across page boundaries, where the CPU's own
/// prefetcher stops.
const PREFETCH_BYTES: usize = 2048;

/// Prefetches a little with each piece of work, so that memory is kept busy evenly.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    next: *const u8,
    stride: usize,
}

impl Prefetcher {
    /// For the `tile`th of `tiles` passes over `unit`. Together they fetch the unit after it.
    pub fn new<S: Simd, const T: usize>(unit: &[u8], tile: usize, tiles: usize) -> Self {
        if tiles == 1 && both_panels_fit::<S, T>() {
            return Self { next: unit.as_ptr().wrapping_add(PREFETCH_BYTES), stride: VECTOR_BYTES };
        }
        let stride = VECTOR_BYTES.div_ceil(tiles);
        Self {
            next: unit
                .as_ptr()
                .wrapping_add(unit.len() + unit.len() / VECTOR_BYTES * stride * tile),
            stride,
        }
    }

    /// Keeps pace with the use of `bytes` of weights.
    #[inline(always)]
    fn advance<S: Simd>(&mut self, s: S, bytes: usize) {
        for _ in 0..bytes / VECTOR_BYTES {
            s.prefetch(self.next);
            self.next = self.next.wrapping_add(self.stride);
        }
    }
}

const fn both_panels_fit<S: Simd, const T: usize>() -> bool {
    S::ROOMY || T <= 2
}

type Vector = [u8; VECTOR_BYTES];
pub type Sums<S, const T: usize> = [<S as Simd>::F; T];

#[inline(always)]
pub fn multiply<S: Simd, const T: usize>(
    s: S,
    format: Format,
    unit: &[u8],
    x: &[u32],
    mut ahead: Prefetcher,
) -> [Sums<S, T>; PANELS] {
    if const { both_panels_fit::<S, T>() } {
        panels::<S, PANELS, T>(s, format, unit, 0, x, ahead)
    } else {
        let [first] = panels::<S, 1, T>(s, format, unit, 0, x, ahead);
        ahead.next = ahead.next.wrapping_add(unit.len() / PANELS / VECTOR_BYTES * ahead.stride);
        let [second] = panels::<S, 1, T>(s, format, unit, 1, x, ahead);
        [first, second]
    }
}

#[inline(never)]
fn panels<S: Simd, const P: usize, const T: usize>(
    s: S,
    format: Format,
    unit: &[u8],
    first: usize,
    x: &[u32],
    ahead: Prefetcher,
) -> [Sums<S, T>; P] {
    assert!(first + P <= PANELS);
    match format {
        Format::Affine { bits: 4, group, scales } => {
            vectorized!(
                s,
                affine::<S, 4, P, T>(s, group, scales, unit, first, cast_slice(x), ahead)
            )
        }
        Format::Affine { group, scales, .. } => {
            vectorized!(
                s,
                affine::<S, 8, P, T>(s, group, scales, unit, first, cast_slice(x), ahead)
            )
        }
        Format::Float(Float::Bf16) => {
            vectorized!(s, floats(s, Float::Bf16, unit, first, cast_slice(x), ahead))
        }
        Format::Float(Float::F16) => {
            vectorized!(s, floats(s, Float::F16, unit, first, cast_slice(x), ahead))
        }
        Format::Float(Float::F32) => {
            vectorized!(s, floats(s, Float::F32, unit, first, cast_slice(x), ahead))
        }
    }
}

/// The `index`th 16 floats of `bytes`.
#[inline(always)]
fn widen<S: Simd>(s: S, float: Float, bytes: &[u8], index: usize) -> S::F {
    match float {
        Float::Bf16 => cast(s.shift_left(s.widen_u16(cast(bytes.as_chunks::<32>().0[index])), 16)),
        Float::F16 => s.widen_f16(cast(bytes.as_chunks::<32>().0[index])),
        Float::F32 => cast(bytes.as_chunks::<VECTOR_BYTES>().0[index]),
    }
}

#[inline(always)]
fn floats<S: Simd, const P: usize, const T: usize>(
    s: S,
    float: Float,
    unit: &[u8],
    first: usize,
    x: &[[f32; 2]],
    mut ahead: Prefetcher,
) -> [Sums<S, T>; P] {
    let panel_bytes = 2 * LANES * float.size();
    let mut sums = [[s.zero(); T]; P];
    for (both, x) in unit.chunks_exact(PANELS * panel_bytes).zip(x.as_chunks::<T>().0) {
        for p in 0..P {
            let weights = &both[(first + p) * panel_bytes..][..panel_bytes];
            ahead.advance(s, panel_bytes);
            if float == Float::Bf16 {
                let pairs = pod_read_unaligned(weights);
                for t in 0..T {
                    sums[p][t] = s.dot_bf16(sums[p][t], pairs, &x[t]);
                }
            } else {
                for input in 0..2 {
                    let column = widen(s, float, weights, input);
                    for t in 0..T {
                        sums[p][t] = s.mul_add(column, s.splat(x[t][input]), sums[p][t]);
                    }
                }
            }
        }
    }
    sums
}

#[inline(always)]
fn affine<S: Simd, const BITS: usize, const P: usize, const T: usize>(
    s: S,
    group: usize,
    float: Float,
    unit: &[u8],
    first: usize,
    x: &[Block],
    mut ahead: Prefetcher,
) -> [Sums<S, T>; P] {
    let mut sums = [[s.zero(); T]; P];
    let blocks = group / BLOCK;
    let groups = unit.chunks_exact(group_bytes(BITS as u8, group, float));
    for (packed, x) in groups.zip(x.as_chunks::<T>().0.chunks_exact(blocks)) {
        let (header, codes) = packed.split_at(header_bytes(float));
        ahead.advance(s, P * VECTOR_BYTES);
        if float == Float::F32 {
            ahead.advance(s, P * VECTOR_BYTES);
        }
        let (mut scales, mut biases) = ([s.zero(); P], [s.zero(); P]);
        for p in 0..P {
            scales[p] = widen(s, float, header, 2 * (first + p));
            biases[p] = widen(s, float, header, 2 * (first + p) + 1);
        }
        let codes =
            codes.as_chunks::<VECTOR_BYTES>().0.as_chunks::<BITS>().0.as_chunks::<PANELS>().0;
        for (both, x) in codes.iter().zip(x) {
            let codes = &both[first..first + P];
            ahead.advance(s, P * BITS * VECTOR_BYTES);
            let dots = block_dots::<S, BITS, P, T>(s, codes, x);
            for t in 0..T {
                for p in 0..P {
                    let scale = s.mul(scales[p], s.splat(x[t].scale));
                    sums[p][t] = s.mul_add(s.to_float(dots[p][t]), scale, sums[p][t]);
                }
            }
        }
        for t in 0..T {
            for p in 0..P {
                sums[p][t] =
                    s.mul_add(biases[p], s.splat(x[blocks - 1][t].running_sum), sums[p][t]);
            }
        }
    }
    sums
}

/// The exact products of one block's codes with its inputs.
#[inline(always)]
fn block_dots<S: Simd, const BITS: usize, const P: usize, const T: usize>(
    s: S,
    codes: &[[Vector; BITS]],
    x: &[Block; T],
) -> [[S::I; T]; P] {
    let mut dots = [[s.zero_int(); T]; P];
    unrolled!(four in BLOCK / 4 => {
        let mut weights = [s.zero_int(); P];
        for p in 0..P {
            weights[p] = cast(codes[p][four * BITS / 8]);
            if BITS == 4 {
                let nibbles = s.shift_right(weights[p], four as i32 % 2 * 4);
                weights[p] = s.and(nibbles, s.splat_int(0x0f0f_0f0f));
            }
        }
        unrolled!(t in T => for p in 0..P {
            dots[p][t] = match BITS {
                4 => s.dot4_nibbles(dots[p][t], weights[p], x[t].fours[four]),
                _ => s.dot4(dots[p][t], weights[p], x[t].fours[four]),
            };
        });
    });
    if BITS == 4 {
        for p in 0..P {
            for t in 0..T {
                dots[p][t] = s.nibble_total(dots[p][t]);
            }
        }
    }
    dots
}
