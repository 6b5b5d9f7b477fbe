//! One layer's keys and values, as 16-bit integers with a scale for each position. That is as small as
//! bfloat16 and more exact, has float32's range, and multiplies twice as fast as floats.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::simd::{LANES, Simd, math};

/// Positions to a page. Growing the cache adds pages and never moves one.
pub const PAGE: usize = 256;
/// Positions that can be copied out of a page, or into one, on their own.
pub const KV_BLOCK: usize = LANES;
pub const MAX_HEAD: usize = 512;

/// The length that queries and keys are scaled to, so that their product fits in 32 bits.
const LENGTH: f32 = 32_000.0;
pub const VALUE_LIMIT: f32 = 8191.0;

/// A pair of integers for each lane.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line([[i16; 2]; LANES]);

/// One head's share of a page, in the order in which it lies in memory and is read.
pub struct Page<'a> {
    /// `[position / 16][dimension / 2]`: a lane is a position, with a pair of its dimensions.
    pub keys: &'a [Line],
    pub key_scales: &'a [f32],
    pub value_scales: &'a [f32],
    /// `[dimension / 16][position / 2]`: a lane is a dimension, at a pair of positions.
    pub values: &'a [Line],
}

const SCALES_BYTES: usize = 2 * PAGE * size_of::<f32>();

pub fn head_bytes(head_size: usize) -> usize {
    2 * PAGE * head_size * size_of::<i16>() + SCALES_BYTES
}

/// Where in a head's share of a page the `block`th block of positions lies.
pub fn block_ranges(head_size: usize, block: usize) -> impl Iterator<Item = Range<usize>> {
    // The keys, each row of scales and each column of values are in order of position.
    let keys = PAGE * head_size * size_of::<i16>();
    let column = PAGE / 2 * size_of::<Line>();
    let sections = [keys, SCALES_BYTES / 2, SCALES_BYTES / 2]
        .into_iter()
        .chain(std::iter::repeat_n(column, head_size / LANES));
    sections.scan(0, move |start, bytes| {
        let (first, len) = (*start, bytes / (PAGE / KV_BLOCK));
        *start += bytes;
        Some(first + block * len..first + (block + 1) * len)
    })
}

impl<'a> Page<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let (keys, rest) = bytes.split_at((bytes.len() - SCALES_BYTES) / 2);
        let (scales, values) = rest.split_at(SCALES_BYTES);
        let (key_scales, value_scales) = cast_slice(scales).split_at(PAGE);
        Self { keys: cast_slice(keys), key_scales, value_scales, values: cast_slice(values) }
    }
}

/// Writes position `at` of the [`Page`] in `bytes`.
#[inline(always)]
pub fn write<S: Simd>(s: S, bytes: &mut [u8], at: usize, key: &[f32], value: &[f32]) {
    let (keys, rest) = bytes.split_at_mut((bytes.len() - SCALES_BYTES) / 2);
    let (scales, values) = rest.split_at_mut(SCALES_BYTES);
    let [keys, values]: [&mut [Line]; 2] = [cast_slice_mut(keys), cast_slice_mut(values)];
    let (key_scales, value_scales) = cast_slice_mut(scales).split_at_mut(PAGE);

    let mut codes = [0; MAX_HEAD];
    key_scales[at] = quantize_by_length(s, key, &mut codes);
    let pairs = key.len() / 2;
    for (line, pair) in keys[at / LANES * pairs..][..pairs].iter_mut().zip(codes.as_chunks().0) {
        line.0[at % LANES] = *pair;
    }

    let scale = math::magnitude(s, value.as_chunks().0) / VALUE_LIMIT;
    value_scales[at] = scale;
    quantize(s, value, scale, &mut codes);
    for (column, codes) in values.chunks_exact_mut(PAGE / 2).zip(codes.as_chunks::<LANES>().0) {
        for lane in 0..LANES {
            column[at / 2].0[lane][at % 2] = codes[lane];
        }
    }
}

/// Returns the scale of `codes`.
#[inline(always)]
pub fn quantize_by_length<S: Simd>(s: S, values: &[f32], codes: &mut [i16]) -> f32 {
    let scale = math::sum_of_squares(s, values.as_chunks().0).sqrt() / LENGTH;
    quantize(s, values, scale, codes);
    scale
}

#[inline(always)]
pub fn quantize<S: Simd>(s: S, values: &[f32], scale: f32, codes: &mut [i16]) {
    let per_step = s.splat(math::per_step(scale));
    for (vector, codes) in values.as_chunks().0.iter().zip(codes.as_chunks_mut().0) {
        *codes = math::round_to_i16(s, s.mul(s.load(vector), per_step));
    }
}
