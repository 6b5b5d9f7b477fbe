//! A linear layer's input, normed and put in the form that its tiles read.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast, cast_slice, cast_slice_mut};

use super::{
    layout::{Float, Format, Layout},
    micro::{E2M1_OFFSET, Micro},
};
use crate::{
    Norm,
    simd::{LANES, Simd, math, unrolled},
};

/// A little under `i16::MAX`, so that rounding cannot take a step past it.
const MOST_UNITS: f32 = 32_000.0;

/// Those inputs of one token whose products are summed in integers, as signed bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Run<const FOURS: usize> {
    pub fours: [i32; FOURS],
    /// What a byte counts in the token's units: a float, or where sums are two `i16` (see
    /// [`Simd::dot4`]) an `i16` for each, so that one instruction widens, scales and adds them.
    pub steps: i32,
    /// For affine weights, the sum of the inputs from the start of the group to the end of this run, which
    /// the group's bias is multiplied by. For E2M1, what cancels the table's offset.
    pub offset: f32,
}

// SAFETY: it is `repr(C)` and all its fields are four bytes of any value.
unsafe impl<const FOURS: usize> Zeroable for Run<FOURS> {}
// SAFETY: as above.
unsafe impl<const FOURS: usize> Pod for Run<FOURS> {}

/// The inputs in a [`Run`], or 0 if the format takes floats. No more than 32 share a step.
pub fn run_inputs<S: Simd>(format: Format) -> usize {
    match format {
        Format::Float(_) | Format::Micro(Micro::Mxfp8) => 0,
        Format::Affine { bits: 4, group, .. } if S::NARROW_PAIRS && group.is_multiple_of(64) => 64,
        Format::Affine { bits: 8, .. } if S::NARROW_PAIRS => 16,
        Format::Affine { .. } => 32,
        Format::Micro(micro) => micro.group(),
    }
}

/// A quantized tile: each token's unit, then the runs.
#[inline(always)]
pub fn split<const FOURS: usize, const T: usize>(tile: &[u32]) -> (&[f32], &[[Run<FOURS>; T]]) {
    let (units, runs) = tile.split_at(T);
    let whole = runs.len() - runs.len() % (FOURS + 2);
    (cast_slice(units), cast_slice(&runs[..whole]).as_chunks().0)
}

/// Tokens are multiplied several at a time. Within a tile they are interleaved, run by run or, as
/// floats, pair by pair.
pub fn tile_capacity<S: Simd>() -> usize {
    if S::ROOMY { 8 } else { 4 }
}

/// Splits tokens into as few tiles as can hold them.
pub fn tiles<S: Simd>(tokens: usize) -> impl Iterator<Item = Range<usize>> {
    let most = tile_capacity::<S>();
    (0..tokens).step_by(most).map(move |start| start..tokens.min(start + most))
}

/// Enough for every instruction set.
pub fn words_per_token(layout: &Layout) -> usize {
    match layout.format {
        Format::Float(_) | Format::Micro(Micro::Mxfp8) => layout.inputs,
        _ => 2 + layout.inputs / LANES * size_of::<Run<4>>() / size_of::<u32>(),
    }
}

/// Fills `tile` from the tokens in `x`.
#[inline(always)]
pub fn prepare<S: Simd>(
    s: S,
    layout: &Layout,
    norm: Option<Norm<'_>>,
    x: &[f32],
    tile: &mut [u32],
) {
    let tokens = x.len() / layout.inputs;
    for (index, row) in x.chunks_exact(layout.inputs).enumerate() {
        let values = row.as_chunks::<LANES>().0;
        let mut token = Token { values, gains: None, factor: 1.0, index, tokens };
        if let Some(Norm { weight, eps }) = norm {
            let mean_square = math::sum_of_squares(s, values) / layout.inputs as f32;
            token.gains = Some(weight.as_chunks().0);
            token.factor = 1.0 / (mean_square + eps).sqrt();
        }
        match run_inputs::<S>(layout.format) {
            0 => token.write_floats(s, layout.format, cast_slice_mut(tile)),
            16 => token.write_runs::<S, 4>(s, layout.format, tile),
            32 => token.write_runs::<S, 8>(s, layout.format, tile),
            _ => token.write_runs::<S, 16>(s, layout.format, tile),
        }
    }
}

/// The `index`th of a tile's `tokens`. Its inputs are `values × gains × factor`.
struct Token<'a> {
    values: &'a [[f32; LANES]],
    gains: Option<&'a [[f32; LANES]]>,
    factor: f32,
    index: usize,
    tokens: usize,
}

impl Token<'_> {
    /// Without the factor.
    #[inline(always)]
    fn vector<S: Simd>(&self, s: S, at: usize) -> S::F {
        match self.gains {
            Some(gains) => s.mul(s.load(&self.values[at]), s.load(&gains[at])),
            None => s.load(&self.values[at]),
        }
    }

    #[inline(always)]
    fn write_floats<S: Simd>(&self, s: S, format: Format, pairs: &mut [[f32; 2]]) {
        for vector in 0..self.values.len() {
            let values = s.lanes(s.mul(self.vector(s, vector), s.splat(self.factor)));
            for (at, &pair) in values.as_chunks::<2>().0.iter().enumerate() {
                pairs[(vector * LANES / 2 + at) * self.tokens + self.index] =
                    if format == Format::Float(Float::Bf16) { s.bf16_operand(pair) } else { pair };
            }
        }
    }

    /// Two passes, since the token's unit follows from the largest of its steps.
    #[inline(always)]
    fn write_runs<S: Simd, const FOURS: usize>(&self, s: S, format: Format, tile: &mut [u32]) {
        let (top, group, offset_factor) = match format {
            Format::Affine { bits, group, .. } => (u8::MAX >> (8 - bits), group, 1.0),
            _ => (2 * E2M1_OFFSET, 4 * FOURS, -f32::from(E2M1_OFFSET)),
        };

        // What a half's bytes of one sign may add up to, before each is rounded up by as much as ½. It is a
        // multiple of their number, so that equal inputs are not all rounded the same way.
        let room = (i16::MAX / i16::from(top)) as usize - FOURS;
        let most_sum = (room - room % (2 * FOURS)) as f32;
        let (units, runs) = tile.split_at_mut(self.tokens);
        let count = self.values.len() * 4 / FOURS;
        let runs: &mut [Run<FOURS>] =
            cast_slice_mut(&mut runs[..count * self.tokens * (FOURS + 2)]);

        let mut largest = s.zero_int();
        for (run, out) in runs.chunks_exact_mut(self.tokens).enumerate() {
            let values = &self.run::<S, FOURS>(s, run)[..FOURS / 4];
            let steps = if S::NARROW_PAIRS {
                steps_of_halves(s, values, most_sum)
            } else {
                step(s, values)
            };
            largest = s.max_int(largest, math::sizes(s, steps));
            // Every four lanes are alike, and wait where the bytes will go.
            out[self.index].fours[..4].copy_from_slice(&s.int_lanes(cast(steps))[..4]);
        }
        // A NaN among the inputs ends up here, and so in every output.
        let unit = math::largest_size(s, largest) / MOST_UNITS;
        units[self.index] = cast(unit * self.factor);
        let per_unit = s.splat(math::per_step(unit));

        let (mut offset, mut in_group) = (0.0, 0);
        for (run, out) in runs.chunks_exact_mut(self.tokens).enumerate() {
            let out = &mut out[self.index];
            let least = s.mul(cast([out.fours.as_chunks::<4>().0[0]; 4]), per_unit);
            let steps = if S::NARROW_PAIRS {
                let whole = s.round(s.add(least, s.splat(0.51)));
                out.steps = s.int_lanes(whole)[0] | s.int_lanes(whole)[2] << 16;
                s.to_float(whole)
            } else {
                let step = s.max(least, s.splat(1.0));
                out.steps = cast(s.lanes(step)[0]);
                step
            };
            let (per_step, mut sums) = (s.div(per_unit, steps), s.zero_int());
            let values = self.run::<S, FOURS>(s, run);
            for (vector, fours) in values.into_iter().zip(out.fours.as_chunks_mut::<4>().0) {
                let rounded = s.round(s.mul(vector, per_step));
                sums = s.add_int(sums, rounded);
                *fours = cast(s.to_bytes(rounded));
            }
            if in_group == group {
                (offset, in_group) = (0.0, 0);
            }
            // Summing the rounded values makes the bias cancel the codes' offset exactly.
            let sum = across(s, s.mul(s.to_float(sums), steps), [8, 4, 2, 1], S::add);
            offset += offset_factor * s.lanes(sum)[0];
            (out.offset, in_group) = (offset, in_group + 4 * FOURS);
        }
    }

    /// The first `FOURS / 4` vectors are the run's.
    #[inline(always)]
    fn run<S: Simd, const FOURS: usize>(&self, s: S, run: usize) -> [S::F; 4] {
        let mut values = [s.zero(); 4];
        unrolled!(at in FOURS / 4 => values[at] = self.vector(s, run * FOURS / 4 + at));
        values
    }
}

/// The finest step for a run whose sums have 32 bits, in every lane.
#[inline(always)]
fn step<S: Simd>(s: S, values: &[S::F]) -> S::F {
    let mut most = s.zero_int();
    for &vector in values {
        most = s.max_int(most, math::sizes(s, vector));
    }
    s.mul(across(s, cast(most), [8, 4, 2, 1], larger), s.splat(1.0 / 127.0))
}

/// The finest step for each lane's sum of 16 bits. At 4 bits, only inputs that are nearly all alike come
/// up against `most_sum`.
#[inline(always)]
fn steps_of_halves<S: Simd>(s: S, values: &[S::F], most_sum: f32) -> S::F {
    const HALF: [usize; 3] = [8, 4, 1];
    let (mut most, mut sizes, mut sums) = (size(s, values[0]), size(s, values[0]), values[0]);
    for &vector in &values[1..] {
        most = larger(s, most, size(s, vector));
        (sizes, sums) = (s.add(sizes, size(s, vector)), s.add(sums, vector));
    }
    let twice_one_sign =
        s.add(across(s, sizes, HALF, S::add), size(s, across(s, sums, HALF, S::add)));
    let for_bytes = s.mul(across(s, most, HALF, larger), s.splat(1.0 / 127.0));
    larger(s, for_bytes, s.mul(twice_one_sign, s.splat(0.5 / most_sum)))
}

/// Of two sizes. A NaN wins.
#[inline(always)]
fn larger<S: Simd>(s: S, a: S::F, b: S::F) -> S::F {
    cast(s.max_int(cast(a), cast(b)))
}

/// Combines each lane with those at these distances.
#[inline(always)]
fn across<S: Simd, const N: usize>(
    s: S,
    mut lanes: S::F,
    distances: [usize; N],
    combine: impl Fn(S, S::F, S::F) -> S::F,
) -> S::F {
    unrolled!(at in N => lanes = combine(s, lanes, s.swap(lanes, distances[at])));
    lanes
}

#[inline(always)]
fn size<S: Simd>(s: S, a: S::F) -> S::F {
    cast(math::sizes(s, a))
}
