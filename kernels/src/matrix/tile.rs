//! The inner product of one unit of weights with one tile of tokens. The same routine serves decode
//! and prefill, and each token's arithmetic is the same whatever the tile's size.

use std::array;

use bytemuck::{cast, cast_slice, pod_read_unaligned};

use super::{
    activations::Block,
    layout::{BLOCK, Float, Format, PANELS, VECTOR_BYTES, group_bytes, header_bytes},
};
use crate::simd::{LANES, Simd, unrolled, vectorized};

/// Far enough ahead to hide the latency of memory, and across page boundaries, where the CPU's own
/// prefetcher stops.
const PREFETCH_BYTES: usize = 1024;

type Vector = [u8; VECTOR_BYTES];
pub type Sums<S, const T: usize> = [<S as Simd>::F; T];

/// Prefetches a little with each vector of weights, so that memory is kept busy evenly.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    /// From the start of each panel.
    offset: usize,
    stride: usize,
}

impl Prefetcher {
    /// For the `tile`th of `tiles` passes over a panel. Together they fetch the panel after it.
    pub fn new<S: Simd, const T: usize>(panel_bytes: usize, tile: usize, tiles: usize) -> Self {
        if tiles == 1 && both_panels_fit::<S, T>() {
            return Self { offset: PREFETCH_BYTES, stride: VECTOR_BYTES };
        }
        let stride = VECTOR_BYTES.div_ceil(tiles);
        Self { offset: panel_bytes + panel_bytes / VECTOR_BYTES * stride * tile, stride }
    }

    #[inline(always)]
    fn advance<S: Simd, const P: usize>(&mut self, s: S, panels: [&[u8]; P], vectors: usize) {
        for _ in 0..vectors {
            for panel in panels {
                s.prefetch(panel.as_ptr().wrapping_add(self.offset));
            }
            self.offset += self.stride;
        }
    }
}

/// Whether the sums of both panels fit in registers.
const fn both_panels_fit<S: Simd, const T: usize>() -> bool {
    S::ROOMY || T <= 2
}

#[inline(always)]
pub fn multiply<S: Simd, const T: usize>(
    s: S,
    format: Format,
    unit: [&[u8]; PANELS],
    x: &[u32],
    ahead: Prefetcher,
    sums: &mut [Sums<S, T>; PANELS],
) {
    if const { both_panels_fit::<S, T>() } {
        products(s, format, unit, x, ahead, sums);
    } else {
        for (panel, sums) in unit.into_iter().zip(sums) {
            products(s, format, [panel], x, ahead, array::from_mut(sums));
        }
    }
}

#[inline(never)]
fn products<S: Simd, const P: usize, const T: usize>(
    s: S,
    format: Format,
    panels: [&[u8]; P],
    x: &[u32],
    ahead: Prefetcher,
    sums: &mut [Sums<S, T>; P],
) {
    match format {
        Format::Affine { bits: 4, group, scales } => {
            vectorized!(
                s,
                *sums = affine::<S, 4, P, T>(s, group, scales, panels, cast_slice(x), ahead)
            )
        }
        Format::Affine { group, scales, .. } => {
            vectorized!(
                s,
                *sums = affine::<S, 8, P, T>(s, group, scales, panels, cast_slice(x), ahead)
            )
        }
        Format::Float(Float::Bf16) => {
            vectorized!(s, *sums = floats(s, Float::Bf16, panels, cast_slice(x), ahead))
        }
        Format::Float(Float::F16) => {
            vectorized!(s, *sums = floats(s, Float::F16, panels, cast_slice(x), ahead))
        }
        Format::Float(Float::F32) => {
            vectorized!(s, *sums = floats(s, Float::F32, panels, cast_slice(x), ahead))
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
    panels: [&[u8]; P],
    x: &[[f32; 2]],
    mut ahead: Prefetcher,
) -> [Sums<S, T>; P] {
    let pair_bytes = 2 * LANES * float.size();
    let mut sums = [[s.zero(); T]; P];
    for (pair, x) in x.as_chunks::<T>().0[..panels[0].len() / pair_bytes].iter().enumerate() {
        ahead.advance(s, panels, pair_bytes / VECTOR_BYTES);
        for p in 0..P {
            let weights = &panels[p][pair * pair_bytes..][..pair_bytes];
            if float == Float::Bf16 {
                let pairs = pod_read_unaligned(weights);
                unrolled!(t in T => sums[p][t] = s.dot_bf16(sums[p][t], pairs, &x[t]));
            } else {
                for input in 0..2 {
                    let column = widen(s, float, weights, input);
                    unrolled!(t in T => sums[p][t] = s.mul_add(column, s.splat(x[t][input]), sums[p][t]));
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
    panels: [&[u8]; P],
    x: &[Block],
    mut ahead: Prefetcher,
) -> [Sums<S, T>; P] {
    let mut sums = [[s.zero(); T]; P];
    let (mut rest, mut x) = (panels, x.as_chunks::<T>().0);
    let (blocks, bytes) = (group / BLOCK, group_bytes(BITS as u8, group, float));
    while !rest[0].is_empty() {
        let (mut scales, mut biases) = ([s.zero(); P], [s.zero(); P]);
        let mut codes: [&[[Vector; BITS]]; P] = [&[]; P];
        for p in 0..P {
            let (packed, later) = rest[p].split_at(bytes);
            let (header, vectors) = packed.split_at(header_bytes(float));
            (scales[p], biases[p]) = (widen(s, float, header, 0), widen(s, float, header, 1));
            (codes[p], rest[p]) = (&vectors.as_chunks().0.as_chunks().0[..blocks], later);
        }
        ahead.advance(s, panels, 1);
        if float == Float::F32 {
            ahead.advance(s, panels, 1);
        }
        let (inputs, later) = x.split_at(blocks);
        x = later;
        for (block, x) in inputs.iter().enumerate() {
            // The products of codes and inputs are exact.
            let mut dots = [[s.zero_int(); T]; P];
            unrolled!(four in BLOCK / 4 => {
                ahead.advance(s, panels, usize::from(BITS == 8 || four.is_multiple_of(2)));
                let mut weights = [s.zero_int(); P];
                for p in 0..P {
                    weights[p] = cast(codes[p][block][four * BITS / 8]);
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
            unrolled!(t in T => for p in 0..P {
                let dot = if BITS == 4 { s.nibble_total(dots[p][t]) } else { dots[p][t] };
                let scale = s.mul(scales[p], s.splat(x[t].scale));
                sums[p][t] = s.mul_add(s.to_float(dot), scale, sums[p][t]);
            });
        }
        unrolled!(t in T => for p in 0..P {
            sums[p][t] = s.mul_add(biases[p], s.splat(inputs[blocks - 1][t].running_sum), sums[p][t]);
        });
    }
    sums
}
