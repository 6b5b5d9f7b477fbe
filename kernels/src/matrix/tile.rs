//! The inner product of one unit of weights with one tile of tokens. The same routine serves decode
//! and prefill, and each token's arithmetic is the same whatever the tile's size.

use std::{array, hint::black_box};

use bytemuck::{cast, cast_slice, pod_read_unaligned};

use super::{
    activations::{self, Run},
    layout::{Float, Format, Groups, PANELS, VECTOR_BYTES},
    micro::{self, Micro},
};
use crate::simd::{LANES, Simd, unrolled, vectorized};

/// Far enough ahead to hide the latency of memory, and across page boundaries, where the CPU's own
/// prefetcher stops.
const PREFETCH_BYTES: usize = 4096;

type Vector = [u8; VECTOR_BYTES];
pub type Sums<S, const T: usize> = [<S as Simd>::F; T];

/// Keeps memory busy evenly while a tile works through its panels.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    /// From the start of each panel.
    offset: usize,
    /// What is fetched for each vector that is read, in bytes.
    pace: usize,
}

impl Prefetcher {
    /// For the `tile`th of `tiles` passes over a panel. Together they fetch the panel after it.
    pub fn new<S: Simd, const T: usize>(panel_bytes: usize, tile: usize, tiles: usize) -> Self {
        if tiles == 1 && both_panels_fit::<S, T>() {
            return Self { offset: PREFETCH_BYTES, pace: VECTOR_BYTES };
        }
        let pace = VECTOR_BYTES.div_ceil(tiles);
        Self { offset: panel_bytes + panel_bytes / VECTOR_BYTES * pace * tile, pace }
    }

    /// A tile of more than two tokens is bound by its instructions, so it fetches in bursts, which take the
    /// fewest. `bytes` are about to be read.
    #[inline(always)]
    fn burst<S: Simd, const P: usize, const T: usize>(
        &mut self,
        s: S,
        panels: [&[u8]; P],
        bytes: usize,
    ) {
        if T > 2 {
            let end = self.offset + bytes * self.pace / VECTOR_BYTES;
            while self.offset < end {
                panels
                    .iter()
                    .for_each(|panel| s.prefetch(panel.as_ptr().wrapping_add(self.offset)));
                self.offset += VECTOR_BYTES;
            }
            self.offset = end;
        }
    }
}

/// A smaller tile is bound by memory, so it fetches a line with each that it reads.
#[inline(always)]
fn fetch_beyond<S: Simd, const T: usize>(s: S, read: &[u8]) {
    if T <= 2 {
        s.prefetch(read.as_ptr().wrapping_add(PREFETCH_BYTES));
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
    if format == Format::Float(Float::Bf16) {
        vectorized!(s, *sums = floats(s, Float::Bf16, panels, cast_slice(x), ahead));
    } else {
        plain_products(s.plain(), format, panels, x, ahead, sums);
    }
}

#[inline(never)]
fn plain_products<S: Simd, const P: usize, const T: usize>(
    s: S,
    format: Format,
    panels: [&[u8]; P],
    x: &[u32],
    ahead: Prefetcher,
    sums: &mut [Sums<S, T>; P],
) {
    // Each arm is compiled on its own, with what it knows as constants.
    match format {
        _ if S::NARROW_PAIRS && activations::run_inputs::<S>(format) == 64 => {
            vectorized!(s, *sums = integers::<S, NIBBLES, 16, P, T>(s, format, panels, x, ahead))
        }
        Format::Affine { bits: 4, .. } => {
            vectorized!(s, *sums = integers::<S, NIBBLES, 8, P, T>(s, format, panels, x, ahead))
        }
        Format::Affine { .. } if S::NARROW_PAIRS => {
            vectorized!(s, *sums = integers::<S, BYTES, 4, P, T>(s, format, panels, x, ahead))
        }
        Format::Affine { .. } => {
            vectorized!(s, *sums = integers::<S, BYTES, 8, P, T>(s, format, panels, x, ahead))
        }
        Format::Micro(Micro::Mxfp4) => {
            vectorized!(s, *sums = integers::<S, TABLE, 8, P, T>(s, format, panels, x, ahead))
        }
        Format::Micro(Micro::Nvfp4) => {
            vectorized!(s, *sums = integers::<S, TABLE, 4, P, T>(s, format, panels, x, ahead))
        }
        Format::Micro(Micro::Mxfp8) => {
            vectorized!(s, *sums = small_floats(s, panels, cast_slice(x), ahead))
        }
        Format::Float(Float::F16) => {
            vectorized!(s, *sums = floats(s, Float::F16, panels, cast_slice(x), ahead))
        }
        Format::Float(_) => {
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
    let (pairs, eight_bytes) =
        (&x.as_chunks::<T>().0[..panels[0].len() / pair_bytes], 8 * pair_bytes);
    for (eight, x) in pairs.as_chunks::<8>().0.iter().enumerate() {
        ahead.burst::<S, P, T>(s, panels, eight_bytes);
        let mut packed = panels;
        packed.iter_mut().for_each(|panel| *panel = &panel[eight * eight_bytes..][..eight_bytes]);
        for (pair, x) in x.iter().enumerate() {
            for p in 0..P {
                let weights = &packed[p][pair * pair_bytes..][..pair_bytes];
                weights.chunks(VECTOR_BYTES).for_each(|vector| fetch_beyond::<S, T>(s, vector));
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
    }
    sums
}

/// mxfp8, whose weights are widened to floats as they are read.
#[inline(always)]
fn small_floats<S: Simd, const P: usize, const T: usize>(
    s: S,
    panels: [&[u8]; P],
    x: &[[f32; 2]],
    mut ahead: Prefetcher,
) -> [Sums<S, T>; P] {
    let groups = Groups::micro(Micro::Mxfp8);
    let mut sums = [[s.zero(); T]; P];
    let count = (panels[0].len() - groups.start) / groups.bytes;
    for (group, x) in x.as_chunks::<T>().0.chunks_exact(groups.inputs / 2).take(count).enumerate() {
        let mut packed: [&[[u8; LANES]]; P] = [&[]; P];
        for p in 0..P {
            packed[p] =
                panels[p][groups.start + group * groups.bytes..][..groups.bytes].as_chunks().0;
        }
        ahead.burst::<S, P, T>(s, panels, groups.bytes);
        let mut dots = [[s.zero(); T]; P];
        for (four, x) in x.as_chunks::<2>().0.iter().enumerate() {
            packed.iter().for_each(|packed| fetch_beyond::<S, T>(s, &packed[4 * four]));
            unrolled!(input in 4 => for p in 0..P {
                let column = micro::widen_e4m3(s, packed[p][1 + 4 * four + input]);
                unrolled!(t in T => dots[p][t] = s.mul_add(column, s.splat(x[input / 2][t][input % 2]), dots[p][t]));
            });
        }
        for p in 0..P {
            let scales = Micro::Mxfp8.widen_scales(s, packed[p][0]);
            unrolled!(t in T => sums[p][t] = s.mul_add(dots[p][t], scales, sums[p][t]));
        }
    }
    for p in 0..P {
        let factors =
            s.mul(widen(s, Float::F32, panels[p], 0), s.splat(Micro::Mxfp8.widening_loss()));
        unrolled!(t in T => sums[p][t] = s.mul(sums[p][t], factors));
    }
    sums
}

// How codes become the unsigned bytes that are multiplied.
const BYTES: u8 = 0;
const NIBBLES: u8 = 1;
/// Nibbles that stand for entries of [`micro::E2M1_TABLE`].
const TABLE: u8 = 2;

/// Multiplies in integers, which is exact, for a run of `FOURS` times four inputs at a time.
#[inline(always)]
fn integers<S: Simd, const CODES: u8, const FOURS: usize, const P: usize, const T: usize>(
    s: S,
    format: Format,
    panels: [&[u8]; P],
    x: &[u32],
    mut ahead: Prefetcher,
) -> [Sums<S, T>; P] {
    let micro = if FOURS == 4 { Micro::Nvfp4 } else { Micro::Mxfp4 };
    let (groups, float) = match format {
        Format::Affine { bits, group, scales } if CODES != TABLE => {
            (Groups::affine(bits, group, scales), scales)
        }
        _ => (Groups::micro(micro), Float::F32),
    };
    let runs = groups.inputs / 4 / FOURS;
    let run_bytes = VECTOR_BYTES * if CODES == BYTES { FOURS } else { FOURS / 2 };
    let (units, x) = activations::split::<FOURS, T>(x);
    let x = &x[..(panels[0].len() - groups.start) / groups.bytes * runs];
    let mut sums = [[s.zero(); T]; P];
    let (mut header, mut at, mut left) = (0, groups.start, 0);
    let paced_bytes = groups.bytes.div_ceil(runs);
    assert_eq!(groups.bytes, groups.header + runs * run_bytes);
    assert!(panels.iter().all(|panel| panel.len() == panels[0].len()));
    for x in x {
        // SAFETY: `x` has a run for each of those in the panels' whole groups, whose sizes are checked above.
        let bytes =
            |p: usize, at: usize, len: usize| unsafe { panels[p].get_unchecked(at..at + len) };
        if CODES == TABLE || left == 0 {
            (header, at, left) = (at, at + groups.header, runs);
            for p in 0..P {
                if CODES != TABLE {
                    fetch_beyond::<S, T>(s, bytes(p, header, 0));
                }
            }
        }
        ahead.burst::<S, P, T>(s, panels, paced_bytes);
        let mut codes = panels;
        for p in 0..P {
            codes[p] = bytes(p, at, run_bytes);
        }
        let dots = dots::<S, CODES, FOURS, P, T>(s, codes, x);
        (at, left) = (at + run_bytes, left - 1);
        for p in 0..P {
            let header = bytes(p, header, groups.header);
            let scales = match CODES {
                TABLE => micro.widen_scales(s, pod_read_unaligned(header)),
                _ => widen(s, float, header, 0),
            };
            let mut new = sums[p];
            unrolled!(t in T => {
                let mut dot = if S::NARROW_PAIRS {
                    s.to_float(s.product2(dots[p][t], x[t].steps))
                } else {
                    s.mul(s.to_float(dots[p][t]), s.splat(cast(x[t].steps)))
                };
                if CODES == TABLE {
                    dot = s.add(dot, s.splat(x[t].offset));
                }
                new[t] = s.mul_add(dot, scales, new[t]);
            });
            if CODES != TABLE && left == 0 {
                let biases = widen(s, float, header, 1);
                unrolled!(t in T => new[t] = s.mul_add(biases, s.splat(x[t].offset), new[t]));
            }
            sums[p] = new;
        }
        if !S::ROOMY && P * T > 2 {
            // The dots need the registers. Left to itself, the compiler moves the sums in and out of them.
            black_box(&mut sums);
        }
    }
    for p in 0..P {
        let factors = match CODES {
            TABLE => s.mul(widen(s, Float::F32, panels[p], 0), s.splat(micro.widening_loss())),
            _ => s.splat(1.0),
        };
        unrolled!(t in T => sums[p][t] = s.mul(s.mul(sums[p][t], s.splat(units[t])), factors));
    }
    sums
}

#[inline(always)]
fn dots<S: Simd, const CODES: u8, const FOURS: usize, const P: usize, const T: usize>(
    s: S,
    codes: [&[u8]; P],
    x: &[Run<FOURS>; T],
) -> [[S::I; T]; P] {
    let mut dots = [[s.zero_int(); T]; P];
    unrolled!(eight in FOURS / 2 => {
        unrolled!(half in 2 => {
            let four = 2 * eight + half;
            let mut weights = [s.zero_int(); P];
            for p in 0..P {
                let vector: &Vector = &codes[p].as_chunks().0[if CODES == BYTES { four } else { eight }];
                if CODES == BYTES || half == 0 {
                    fetch_beyond::<S, T>(s, vector);
                }
                weights[p] = cast(*vector);
                if CODES != BYTES {
                    let nibbles = s.shift_right(weights[p], 4 * half as i32);
                    weights[p] = s.and(nibbles, s.splat_int(0x0f0f_0f0f));
                }
                if CODES == TABLE {
                    weights[p] = s.look_up(micro::E2M1_TABLE, weights[p]);
                }
            }
            unrolled!(t in T => for p in 0..P {
                dots[p][t] = s.dot4(dots[p][t], weights[p], x[t].fours[four]);
            });
        });
    });
    dots
}
