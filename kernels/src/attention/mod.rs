//! Fused attention: normalize, rotate, append to the cache, attend.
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
    Buffer, Cpu, Gating, Norm, Rows,
    pool::Disjoint,
    rowwise,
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
    /// A multiple of 16, up to 512.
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

#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub heads: Heads,
    /// Of the products of queries and keys.
    pub scale: f32,
    /// How many positions a query sees, its own included.
    pub window: usize,
    /// With a length, every query sees that many positions from the first, wherever it stands itself.
    pub fixed_length: Option<usize>,
    pub rotation: Option<&'a Rotation>,
    /// Of each query, key and value head, before the rotation.
    pub norms: [Option<Norm<'a>>; 3],
    /// For each query head, a logit that takes part in the softmax and has no value.
    pub sinks: Option<&'a [f32]>,
    /// Whether each query head is followed by gates, whose sigmoid multiplies its result.
    pub gated: bool,
}

impl Attention<'_> {
    /// Causal, and nothing else.
    pub fn new(heads: Heads) -> Self {
        Self {
            heads,
            scale: (heads.size as f32).sqrt().recip(),
            window: usize::MAX,
            fixed_length: None,
            rotation: None,
            norms: [None; 3],
            sinks: None,
            gated: false,
        }
    }

    fn seen_from(&self, position: usize) -> Range<usize> {
        let causal = (position + 1).saturating_sub(self.window)..position + 1;
        self.fixed_length.map_or(causal, |length| 0..length)
    }

    /// The `index`th query head of `row`, and then its gates.
    fn query<'q>(&self, row: &'q [f32], index: usize) -> (&'q [f32], &'q [f32]) {
        let stride = self.heads.size << usize::from(self.gated);
        row[index * stride..][..stride].split_at(self.heads.size)
    }
}

/// Consecutive rows of a step that belong to one sequence.
pub struct Span<'a> {
    /// The layer's cache, up to the last position that is seen. Each page is aligned to 64 bytes. What
    /// lies in them beyond that is never used.
    pub pages: Vec<&'a mut [u8]>,
    /// The pages before `pages`, which no row sees any more.
    pub dropped_pages: usize,
    pub rows: Range<usize>,
    /// Of the first row. The pages hold the positions before it.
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
    /// Appends the span's rows of `keys_and_values`, if any, to its pages. Then gives each of its rows of
    /// `queries`, if any, a result for each query head in `out`. Other rows are not touched.
    pub fn attention(
        &mut self,
        layer: &Attention<'_>,
        span: &mut Span<'_>,
        queries: Option<Rows<'_>>,
        keys_and_values: Option<[Rows<'_>; 2]>,
        out: &mut [f32],
    ) {
        let heads = layer.heads;
        assert!(
            heads.size.is_multiple_of(LANES)
                && heads.size <= MAX_HEAD
                && heads.query.is_multiple_of(heads.kv)
        );
        let pages = layer.seen_from(span.position + span.rows.len()).len().div_ceil(PAGE);
        let wave_tokens = (WAVE_FLOATS
            / (heads.query * pages * (heads.size + PARTIAL_EXTRA)).max(1))
        .max(TASK_QUERIES);
        let mut wave = Wave { rows: span.rows.start..span.rows.start, position: span.position };
        while wave.rows.end < span.rows.end {
            let position = wave.position + wave.rows.len();
            let tokens = wave_tokens.min(span.rows.end - wave.rows.end).min(PAGE - position % PAGE);
            wave = Wave { rows: wave.rows.end..wave.rows.end + tokens, position };
            let appended = keys_and_values.map(|rows| {
                (rows, Disjoint::new(span.pages[position / PAGE - span.dropped_pages]))
            });
            dispatch!(self.isa, s => self.prepare(s, layer, &wave, queries, appended));
            if let Some(queries) = queries {
                let width = heads.query * heads.size;
                let out = &mut out[wave.rows.start * width..wave.rows.end * width];
                dispatch!(self.isa, s => self.attend(s, layer, &wave, span, queries, out));
            }
        }
    }

    /// Writes the keys and values to their page, and the queries to the scratch.
    fn prepare<S: Simd>(
        &mut self,
        s: S,
        layer: &Attention<'_>,
        wave: &Wave,
        queries: Option<Rows<'_>>,
        appended: Option<([Rows<'_>; 2], Disjoint<'_, u8>)>,
    ) {
        let Attention { heads, rotation, norms: [query_norm, key_norm, value_norm], .. } = *layer;
        let (per_head, head_bytes) =
            (wave.rows.len() * heads.group(), store::head_bytes(heads.size));
        let prepared = self.attention.queries.reuse::<Query>(heads.kv * per_head);
        self.pool.for_chunks(prepared, per_head, |kv_head, prepared| {
            let mut scratch = [0.0; 2 * MAX_HEAD];
            let (head, value) = scratch[..2 * heads.size].split_at_mut(heads.size);
            let columns = kv_head * heads.size..(kv_head + 1) * heads.size;
            vectorized!(s, {
                for (token, prepared) in prepared.chunks_exact_mut(heads.group()).enumerate() {
                    let (row, position) = (wave.rows.start + token, wave.position + token);
                    let turn = rotation.map(|rotation| (rotation, row));
                    if let Some(([keys, values], page)) = &appended {
                        shape_head(s, &keys.row(row)[columns.clone()], key_norm, turn, head);
                        shape_head(s, &values.row(row)[columns.clone()], value_norm, None, value);
                        // SAFETY: each head is one task, and has its own part of the page.
                        let page =
                            unsafe { page.part(kv_head * head_bytes..(kv_head + 1) * head_bytes) };
                        store::write(s, page, position % PAGE, head, value);
                    }
                    let Some(queries) = queries else { continue };
                    let gain = rotation.map_or(1.0, |rotation| rotation.query_gain(row));
                    let seen = layer.seen_from(position);
                    for (index, query) in prepared.iter_mut().enumerate() {
                        let (source, _) =
                            layer.query(queries.row(row), kv_head * heads.group() + index);
                        shape_head(s, source, query_norm, turn, head);
                        let step =
                            store::quantize_by_length(s, head, cast_slice_mut(&mut query.pairs));
                        query.scale = LOG2_E * layer.scale * gain * step;
                        (query.from, query.until) = (seen.start as u32, seen.end as u32);
                    }
                }
            });
        });
    }

    fn attend<S: Simd>(
        &mut self,
        s: S,
        layer: &Attention<'_>,
        wave: &Wave,
        span: &Span<'_>,
        sources: Rows<'_>,
        out: &mut [f32],
    ) {
        let heads = layer.heads;
        let per_head = wave.rows.len() * heads.group();
        let per_task = per_head.min(TASK_QUERIES);
        let batches = per_head.div_ceil(per_task);
        let pages_of = |token: usize| {
            let seen = layer.seen_from(wave.position + token);
            seen.start / PAGE..seen.end.div_ceil(PAGE)
        };
        let pages = pages_of(0);
        let (head_bytes, partial) = (store::head_bytes(heads.size), heads.size + PARTIAL_EXTRA);
        let queries = self.attention.queries.values::<Query>();
        let partials =
            self.attention.partials.reuse(heads.kv * pages.len() * batches * per_task * partial);

        self.pool.for_chunks(partials, per_task * partial, |task, mut partials| {
            let (index, kv_head, batch) = (
                pages.start + task / batches / heads.kv,
                task / batches % heads.kv,
                task % batches,
            );
            let page = &span.pages[index - span.dropped_pages];
            let page = &Page::new(&page[kv_head * head_bytes..][..head_bytes]);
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
                    let (query, head) =
                        (token * heads.group() + index, kv_head * heads.group() + index);
                    let of_page = |page: usize| {
                        let tasks_before = ((page - pages.start) * heads.kv + kv_head) * batches;
                        &partials[(tasks_before * per_task + query) * partial..]
                    };
                    let sink = layer.sinks.map(|sinks| sinks[head] * LOG2_E);
                    page::merge(s, pages_of(token).map(of_page), sink, out);
                    if layer.gated {
                        let (_, gates) = layer.query(sources.row(wave.rows.start + token), head);
                        rowwise::gate(s, Gating::Sigmoid, gates, out);
                    }
                }
            });
        });
    }
}

#[inline(always)]
fn shape_head<S: Simd>(
    s: S,
    source: &[f32],
    norm: Option<Norm<'_>>,
    turn: Option<(&Rotation, usize)>,
    head: &mut [f32],
) {
    head.copy_from_slice(source);
    if let Some(norm) = norm {
        norm.apply(s, head);
    }
    if let Some((rotation, row)) = turn {
        rotation.apply(row, head);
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
