//! One layer's keys and values, as 16-bit integers with a scale for each position. That is as small as
//! bfloat16 and more exact, has float32's range, and multiplies twice as fast as floats.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytemuck::{Pod, Zeroable};

use crate::simd::{LANES, Simd, math};

/// Positions to a page. Growing the cache adds pages and never moves one.
pub const PAGE: usize = 256;
pub const MAX_HEAD: usize = 256;

/// The length that queries and keys are scaled to, so that their product fits in 32 bits.
const LENGTH: f32 = 32_000.0;
pub const VALUE_LIMIT: f32 = 8191.0;

/// A pair of integers for each lane.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line([[i16; 2]; LANES]);

/// One head's share of a page.
pub struct Page {
    /// `[position / 16][dimension / 2]`: a lane is a position, with a pair of its dimensions.
    pub keys: Vec<Line>,
    /// `[dimension / 16][position / 2]`: a lane is a dimension, at a pair of positions.
    pub values: Vec<Line>,
    pub key_scales: [f32; PAGE],
    pub value_scales: [f32; PAGE],
}

impl Page {
    pub fn new(head_size: usize) -> Self {
        let lines = || vec![Line::zeroed(); PAGE * head_size / (2 * LANES)];
        Self { keys: lines(), values: lines(), key_scales: [0.0; PAGE], value_scales: [0.0; PAGE] }
    }

    #[inline(always)]
    pub fn write<S: Simd>(&mut self, s: S, at: usize, key: &[f32], value: &[f32]) {
        let mut codes = [0; MAX_HEAD];
        self.key_scales[at] = quantize_by_length(s, key, &mut codes);
        let pairs = key.len() / 2;
        for (line, pair) in
            self.keys[at / LANES * pairs..][..pairs].iter_mut().zip(codes.as_chunks().0)
        {
            line.0[at % LANES] = *pair;
        }

        let scale = math::magnitude(s, value.as_chunks().0) / VALUE_LIMIT;
        self.value_scales[at] = scale;
        quantize(s, value, scale, &mut codes);
        for (column, codes) in
            self.values.chunks_exact_mut(PAGE / 2).zip(codes.as_chunks::<LANES>().0)
        {
            for lane in 0..LANES {
                column[at / 2].0[lane][at % 2] = codes[lane];
            }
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

/// It has no length of its own: each call says where it writes, and reads nothing beyond that.
pub struct KvStore(Vec<RwLock<Vec<Page>>>);

impl KvStore {
    pub fn new(kv_heads: usize) -> Self {
        Self((0..kv_heads).map(|_| RwLock::default()).collect())
    }

    /// What one head of `head_size` takes for `positions`.
    pub fn bytes(head_size: usize, positions: usize) -> usize {
        positions.next_multiple_of(PAGE) * 2 * (head_size * size_of::<i16>() + size_of::<f32>())
    }

    pub(super) fn read(&self, head: usize) -> RwLockReadGuard<'_, Vec<Page>> {
        self.0[head].read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn write(&self, head: usize) -> RwLockWriteGuard<'_, Vec<Page>> {
        self.0[head].write().unwrap_or_else(PoisonError::into_inner)
    }
}
