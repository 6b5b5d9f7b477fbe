//! Fused causal attention: rotate, append to the cache, attend.
//!
//! Each page of the cache is attended to on its own, and the results are merged in order. That spreads
//! one token's work over all threads, and gives the same sums in decode as in prefill.

mod page;
mod rotation;
mod store;

use std::{f32::consts::LOG2_E, ops::Range};

use bytemuck::cast_slice_mut;
pub use rotation::Rotation;
pub use store::{KV_BLOCK, PAGE};

use self::{
    page::{PARTIAL_EXTRA, Query},
    store::{MAX_HEAD, Page},
};
use crate::{
    Buffer, Cpu,
    pool::Disjoint,
    simd::{LANES, Simd, dispatch, vectorized},
};

/// Queries to a task, which read its page while that is in the core's own cache.
const TASK_QUERIES: usize = 24;
/// Bounds the pages' results that are held at once, by taking a long span's tokens in several waves.
const WAVE_FLOATS: usize = 1 << 18;

#[derive(Clone, Copy, Debug, Hash)]
pub struct Heads {
    /// A multiple of `kv`.
    pub query: usize,
    pub kv: usize,
    /// A multiple of 16, up to 256.
    pub size: usize,
}

impl Heads {
    /// What one layer's keys and values take for [`PAGE`] positions: a multiple of 64.
    pub fn page_bytes(self) -> usize {
        self.kv * store::head_bytes(self.size)
    }

    /// Where in a page the `block`th [`KV_BLOCK`] positions lie.
    pub fn block_ranges(self, block: usize) -> impl Iterator<Item = Range<usize>> {
        let starts = (0..self.page_bytes()).step_by(store::head_bytes(self.size));
        starts.flat_map(move |head| {
            store::block_ranges(self.size, block).map(move |at| head + at.start..head + at.end)
        })
    }

    fn group(self) -> usize {
        self.query / self.kv
    }
}

/// Consecutive rows of a step that belong to one sequence.
pub struct Span<'a> {
    /// The layer's cache, up to the last row. Each page is aligned to 64 bytes. What lies in them beyond
    /// the last row is never used.
    pub pages: Vec<&'a mut [u8]>,
    pub rows: Range<usize>,
    /// Of the first row. The pages hold all positions before it.
    pub position: usize,
}

/// Some rows of a span, all in one page.
struct Wave {
    rows: Range<usize>,
    position: usize,
}

#[derive(Default)]
pub struct Scratch {
    /// `[kv head][token][query head of the group]`
    queries: Buffer,
    /// `[page][kv head][query]`
    partials: Buffer,
}

impl Cpu {
    /// A row of `qkv` has the query, key and value heads; a row of `out`, a result for each query head.
    /// Only the span's rows are touched.
    pub fn attention(
        &mut self,
        heads: Heads,
        rotation: &Rotation,
        span: &mut Span<'_>,
        qkv: &[f32],
        out: &mut [f32],
    ) {
        assert!(
            heads.size.is_multiple_of(LANES)
                && heads.size <= MAX_HEAD
                && heads.query.is_multiple_of(heads.kv)
        );
        let pages = (span.position + span.rows.len()).div_ceil(PAGE);
        let wave_tokens = (WAVE_FLOATS
            / (heads.query * pages * (heads.size + PARTIAL_EXTRA)).max(1))
        .max(TASK_QUERIES);
        let mut wave = Wave { rows: span.rows.start..span.rows.start, position: span.position };
        while wave.rows.end < span.rows.end {
            let position = wave.position + wave.rows.len();
            let tokens = wave_tokens.min(span.rows.end - wave.rows.end).min(PAGE - position % PAGE);
            wave = Wave { rows: wave.rows.end..wave.rows.end + tokens, position };
            let width = heads.query * heads.size;
            let out = &mut out[wave.rows.start * width..wave.rows.end * width];
            dispatch!(self.isa, s => {
                self.append(s, heads, rotation, &wave, span.pages[position / PAGE], qkv);
                self.attend(s, heads, &wave, &span.pages[..=position / PAGE], out);
            });
        }
    }

    /// Writes the keys and values to the page, and the queries to the scratch.
    fn append<S: Simd>(
        &mut self,
        s: S,
        heads: Heads,
        rotation: &Rotation,
        wave: &Wave,
        page: &mut [u8],
        qkv: &[f32],
    ) {
        let (page, head_bytes) = (Disjoint::new(page), store::head_bytes(heads.size));
        let per_head = wave.rows.len() * heads.group();
        let queries = self.attention.queries.reuse::<Query>(heads.kv * per_head);
        let temper = LOG2_E / (heads.size as f32).sqrt();
        self.pool.for_chunks(queries, per_head, |kv_head, queries| {
            // SAFETY: each head is one task, and has its own part of the page.
            let page = unsafe { page.part(kv_head * head_bytes..(kv_head + 1) * head_bytes) };
            let mut rotated = [0.0; MAX_HEAD];
            vectorized!(s, {
                for (token, queries) in queries.chunks_exact_mut(heads.group()).enumerate() {
                    let (row, position) = (wave.rows.start + token, wave.position + token);
                    let head = |index| {
                        &qkv[(row * (heads.query + 2 * heads.kv) + index) * heads.size..]
                            [..heads.size]
                    };
                    let key = rotation.apply(row, head(heads.query + kv_head), &mut rotated);
                    store::write(
                        s,
                        page,
                        position % PAGE,
                        key,
                        head(heads.query + heads.kv + kv_head),
                    );
                    for (index, query) in queries.iter_mut().enumerate() {
                        let values = rotation.apply(
                            row,
                            head(kv_head * heads.group() + index),
                            &mut rotated,
                        );
                        query.scale = temper
                            * store::quantize_by_length(
                                s,
                                values,
                                cast_slice_mut(&mut query.pairs),
                            );
                        query.position = position as u32;
                    }
                }
            });
        });
    }

    fn attend<S: Simd>(
        &mut self,
        s: S,
        heads: Heads,
        wave: &Wave,
        cache: &[&mut [u8]],
        out: &mut [f32],
    ) {
        let per_head = wave.rows.len() * heads.group();
        let per_task = per_head.min(TASK_QUERIES);
        let batches = per_head.div_ceil(per_task);
        let (pages, head_bytes) = (cache.len(), store::head_bytes(heads.size));
        let partial = heads.size + PARTIAL_EXTRA;
        let queries = self.attention.queries.values::<Query>();
        let partials =
            self.attention.partials.reuse(heads.kv * pages * batches * per_task * partial);

        self.pool.for_chunks(partials, per_task * partial, |task, mut partials| {
            let (index, kv_head, batch) =
                (task / batches / heads.kv, task / batches % heads.kv, task % batches);
            let page = &Page::new(&cache[index][kv_head * head_bytes..][..head_bytes]);
            let mut queries = &queries[kv_head * per_head..]
                [batch * per_task..per_head.min((batch + 1) * per_task)];
            while !queries.is_empty() {
                let attend = match queries.len() {
                    8.. if S::ROOMY => tile::<S, 8>,
                    4.. => tile::<S, 4>,
                    3 => tile::<S, 3>,
                    2 => tile::<S, 2>,
                    _ => tile::<S, 1>,
                };
                let done = attend(s, queries, page, index * PAGE, partial, partials);
                (queries, partials) = (&queries[done..], &mut partials[done * partial..]);
            }
        });

        let partials = &*partials;
        self.pool.for_chunks(out, heads.group() * heads.size, |task, out| {
            let (token, kv_head) = (task / heads.kv, task % heads.kv);
            vectorized!(s, {
                for (index, out) in out.chunks_exact_mut(heads.size).enumerate() {
                    let query = token * heads.group() + index;
                    let of_page = |page| {
                        &partials
                            [((page * heads.kv + kv_head) * batches * per_task + query) * partial..]
                    };
                    page::merge(s, (0..pages).map(of_page), out);
                }
            });
        });
    }
}

/// Attends with the first `R` queries, and returns `R`.
fn tile<S: Simd, const R: usize>(
    s: S,
    queries: &[Query],
    page: &Page<'_>,
    first_position: usize,
    partial: usize,
    partials: &mut [f32],
) -> usize {
    vectorized!(
        s,
        page::attend::<S, R>(s, &queries[..R], page, first_position, &mut partials[..R * partial])
    );
    R
}
