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

type Vector = [u8; VECTOR_BYTES];
pub type Sums<S, const T: usize> = [<S as Simd>::F; T];

#[inline(always)]
pub fn multiply<S: Simd, const T: usize>(
    s: S,
    format: Format,
    unit: &[u8],
    x: &[u32],
) -> [Sums<S, T>; PANELS] {
    // Both panels at once if their sums fit in registers.
    if const { S::ROOMY || T <= 2 } {
        panels::<S, PANELS, T>(s, format, unit, 0, x)
    } else {
        let [first] = panels::<S, 1, T>(s, format, unit, 0, x);
        let [second] = panels::<S, 1, T>(s, format, unit, 1, x);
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
) -> [Sums<S, T>; P] {
    assert!(first + P <= PANELS);
    match format {
        Format::Affine { bits: 4, group, scales } => {
            vectorized!(s, affine::<S, 4, P, T>(s, group, scales, unit, first, cast_slice(x)))
        }
        Format::Affine { group, scales, .. } => {
            vectorized!(s, affine::<S, 8, P, T>(s, group, scales, unit, first, cast_slice(x)))
        }
        Format::Float(Float::Bf16) => {
            vectorized!(s, floats(s, Float::Bf16, unit, first, cast_slice(x)))
        }
        Format::Float(Float::F16) => {
            vectorized!(s, floats(s, Float::F16, unit, first, cast_slice(x)))
        }
        Format::Float(Float::F32) => {
            vectorized!(s, floats(s, Float::F32, unit, first, cast_slice(x)))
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
fn prefetch_beyond<S: Simd>(s: S, bytes: &[u8]) {
    for line in 0..bytes.len() / VECTOR_BYTES {
        s.prefetch(bytes.as_ptr().wrapping_add(PREFETCH_BYTES + line * VECTOR_BYTES));
    }
}

#[inline(always)]
fn floats<S: Simd, const P: usize, const T: usize>(
    s: S,
    float: Float,
    unit: &[u8],
    first: usize,
    x: &[[f32; 2]],
) -> [Sums<S, T>; P] {
    let panel_bytes = 2 * LANES * float.size();
    let mut sums = [[s.zero(); T]; P];
    for (both, x) in unit.chunks_exact(PANELS * panel_bytes).zip(x.as_chunks::<T>().0) {
        for p in 0..P {
            let weights = &both[(first + p) * panel_bytes..][..panel_bytes];
            prefetch_beyond(s, weights);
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
) -> [Sums<S, T>; P] {
    let mut sums = [[s.zero(); T]; P];
    let blocks = group / BLOCK;
    let groups = unit.chunks_exact(group_bytes(BITS as u8, group, float));
    for (packed, x) in groups.zip(x.as_chunks::<T>().0.chunks_exact(blocks)) {
        let (header, codes) = packed.split_at(header_bytes(float));
        prefetch_beyond(s, &header[..2 * VECTOR_BYTES]);
        let (mut scales, mut biases) = ([s.zero(); P], [s.zero(); P]);
        for p in 0..P {
            scales[p] = widen(s, float, header, 2 * (first + p));
            biases[p] = widen(s, float, header, 2 * (first + p) + 1);
        }
        let codes =
            codes.as_chunks::<VECTOR_BYTES>().0.as_chunks::<BITS>().0.as_chunks::<PANELS>().0;
        for (both, x) in codes.iter().zip(x) {
            let codes = &both[first..first + P];
            prefetch_beyond(s, codes.as_flattened().as_flattened());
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
