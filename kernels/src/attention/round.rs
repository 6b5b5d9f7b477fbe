//! Divides attention into tasks. A *wave* is some rows of a span, all in one page, and a *round* has at most
//! one wave of each span.

use std::{f32::consts::LOG2_E, ops::Range};

use bytemuck::cast_slice_mut;

use super::{
    Attention, Rotation, Span,
    page::{self, PARTIAL_EXTRA, Query},
    store::{self, MAX_HEAD, PAGE, Page},
};
use crate::{
    Buffer, Gating, Norm, Rows,
    pool::{Disjoint, Pool},
    rowwise,
    simd::{Simd, vectorized},
};

/// Queries to a task, which read its page while that is in the core's own cache.
const TASK_QUERIES: usize = 24;
/// Bounds the pages' results that are held at once.
const ROUND_FLOATS: usize = 1 << 18;
/// With this many tasks for each thread, none waits long for the last.
const TASKS_A_THREAD: usize = 4;
/// Products of a key's dimension with a query's that take about as long as two hand-offs between threads.
const SMALL_TASK: usize = 1 << 16;

#[derive(Default)]
pub struct Scratch {
    /// For each wave, `[kv head][token][query head of the group]`.
    queries: Buffer,
    /// For each wave, `[page][kv head][query]`.
    partials: Buffer,
}

/// What is left of a [`Span`].
pub struct Sequence<'a> {
    pages: Vec<Disjoint<'a, u8>>,
    dropped_pages: usize,
    rows: Range<usize>,
    position: usize,
}

impl<'a> From<Span<'a>> for Sequence<'a> {
    fn from(Span { pages, dropped_pages, rows, position }: Span<'a>) -> Self {
        Self {
            pages: pages.into_iter().map(Disjoint::new).collect(),
            dropped_pages,
            rows,
            position,
        }
    }
}

struct Wave {
    sequence: usize,
    rows: Range<usize>,
    position: usize,
    /// Those that its rows see.
    pages: Range<usize>,
    /// Its queries for each KV head.
    per_head: usize,
    /// Where its parts of the scratch start.
    first_query: usize,
    first_partial: usize,
}

impl Wave {
    fn batches(&self) -> usize {
        self.per_head.div_ceil(TASK_QUERIES)
    }
}

pub struct Round<'a> {
    sources: Option<Rows<'a>>,
    appended: Option<[Rows<'a>; 2]>,
    layer: &'a Attention<'a>,
    sequences: &'a [Sequence<'a>],
    waves: Vec<Wave>,
    queries: Disjoint<'a, Query>,
    partials: Disjoint<'a, f32>,
    out: Disjoint<'a, f32>,
}

impl<'a> Round<'a> {
    /// Takes its rows from `sequences`. None once they have no more.
    pub fn next(
        layer: &'a Attention<'a>,
        sequences: &'a mut [Sequence<'_>],
        sources: Option<Rows<'a>>,
        appended: Option<[Rows<'a>; 2]>,
        scratch: &'a mut Scratch,
        out: &'a mut [f32],
    ) -> Option<Self> {
        let (heads, mut waves, mut queries, mut floats) = (layer.heads, Vec::new(), 0, 0);
        let floats_a_page = heads.query * (heads.size + PARTIAL_EXTRA);
        for (sequence, Sequence { rows, position, .. }) in sequences.iter_mut().enumerate() {
            if rows.start == rows.end || floats >= ROUND_FLOATS {
                continue;
            }
            let pages = layer.pages_seen_from(*position);
            let fitting = (ROUND_FLOATS / (floats_a_page * pages.len()).max(1)).max(TASK_QUERIES);
            let tokens = fitting.min(rows.len()).min(PAGE - *position % PAGE);
            let (first_query, first_partial) = (queries, floats);
            queries += tokens * heads.query;
            floats += tokens * floats_a_page * pages.len();
            waves.push(Wave {
                sequence,
                rows: rows.start..rows.start + tokens,
                position: *position,
                pages,
                per_head: tokens * heads.group(),
                first_query,
                first_partial,
            });
            (rows.start, *position) = (rows.start + tokens, *position + tokens);
        }
        if waves.is_empty() {
            return None;
        }
        Some(Self {
            sources,
            appended,
            layer,
            sequences,
            waves,
            queries: Disjoint::new(scratch.queries.reuse(queries)),
            partials: Disjoint::new(scratch.partials.reuse(floats)),
            out: Disjoint::new(out),
        })
    }

    /// Each stage of a wave's KV head needs the stage before it, and nothing of other heads. That is also what
    /// keeps a part of the pages or the scratch from being read while it is written.
    pub fn run<S: Simd>(&self, s: S, pool: &mut Pool) {
        let kv = self.layer.heads.kv;
        if self.sources.is_none() {
            self.spread(pool, |_| kv, |wave, head| self.prepare(s, wave, head));
        } else if self.heads_make_good_tasks(pool.threads()) {
            self.spread(
                pool,
                |_| kv,
                |wave, head| {
                    self.prepare(s, wave, head);
                    for page in wave.pages.clone() {
                        (0..wave.batches())
                            .for_each(|batch| self.attend(s, wave, head, page, batch));
                    }
                    (0..wave.rows.len()).for_each(|token| self.merge(s, wave, head, token));
                },
            );
        } else {
            self.spread(pool, |_| kv, |wave, head| self.prepare(s, wave, head));
            self.spread(
                pool,
                |wave| wave.pages.len() * kv * wave.batches(),
                |wave, task| {
                    let (index, batch) = (task / wave.batches(), task % wave.batches());
                    self.attend(s, wave, index % kv, wave.pages.start + index / kv, batch);
                },
            );
            self.spread(
                pool,
                |wave| wave.rows.len() * kv,
                |wave, task| self.merge(s, wave, task % kv, task / kv),
            );
        }
    }

    fn heads_make_good_tasks(&self, threads: usize) -> bool {
        let heads = self.layer.heads;
        let seen = |wave: &Wave| self.layer.seen_from(wave.position + wave.rows.len() - 1).len();
        let work = self.waves.iter().map(|wave| seen(wave) * wave.per_head * heads.size);
        let fair = heads.kv * work.clone().sum::<usize>() / (TASKS_A_THREAD * threads);
        work.max() <= Some(fair.max(SMALL_TASK))
    }

    /// One job, with `count` tasks for each wave.
    fn spread(
        &self,
        pool: &mut Pool,
        count: impl Fn(&Wave) -> usize,
        task: impl Fn(&Wave, usize) + Sync,
    ) {
        let mut starts = vec![0];
        for wave in &self.waves {
            starts.push(starts[starts.len() - 1] + count(wave));
        }
        pool.for_each(starts[self.waves.len()], |index| {
            let wave = starts.partition_point(|&start| start <= index) - 1;
            task(&self.waves[wave], index - starts[wave]);
        });
    }

    /// A page, and a head's part of it.
    fn place(&self, wave: &Wave, kv_head: usize, page: usize) -> (&Disjoint<'a, u8>, Range<usize>) {
        let (sequence, bytes) =
            (&self.sequences[wave.sequence], store::head_bytes(self.layer.heads.size));
        (&sequence.pages[page - sequence.dropped_pages], kv_head * bytes..(kv_head + 1) * bytes)
    }

    fn query_place(&self, wave: &Wave, kv_head: usize, queries: Range<usize>) -> Range<usize> {
        let first = wave.first_query + kv_head * wave.per_head;
        first + queries.start..first + queries.end
    }

    #[inline(always)]
    fn partial_place(
        &self,
        wave: &Wave,
        kv_head: usize,
        page: usize,
        queries: Range<usize>,
    ) -> Range<usize> {
        let heads = self.layer.heads;
        let before = ((page - wave.pages.start) * heads.kv + kv_head) * wave.per_head;
        let at = |query| wave.first_partial + (before + query) * (heads.size + PARTIAL_EXTRA);
        at(queries.start)..at(queries.end)
    }

    /// Writes a head's keys and values to their page, and its queries to the scratch.
    fn prepare<S: Simd>(&self, s: S, wave: &Wave, kv_head: usize) {
        let layer = self.layer;
        let Attention { heads, rotation, norms: [query_norm, key_norm, value_norm], .. } = *layer;
        // SAFETY: each head of each wave is prepared by one task, and has parts of its own.
        let prepared =
            unsafe { self.queries.part(self.query_place(wave, kv_head, 0..wave.per_head)) };
        let mut scratch = [0.0; 2 * MAX_HEAD];
        let (head, value) = scratch[..2 * heads.size].split_at_mut(heads.size);
        let columns = kv_head * heads.size..(kv_head + 1) * heads.size;
        vectorized!(s, {
            for (token, prepared) in prepared.chunks_exact_mut(heads.group()).enumerate() {
                let (row, position) = (wave.rows.start + token, wave.position + token);
                let turn = rotation.map(|rotation| (rotation, row));
                let seen = layer.seen_from(position);
                if let Some([keys, values]) = self.appended {
                    let (page, place) = self.place(wave, kv_head, position / PAGE);
                    // SAFETY: as above.
                    let page = unsafe { page.part(place) };

                    shape_head(s, &keys.row(row)[columns.clone()], key_norm, turn, head);
                    shape_head(s, &values.row(row)[columns.clone()], value_norm, None, value);
                    store::write(s, page, position % PAGE, head, value);
                }
                let Some(sources) = self.sources else { continue };
                let gain = rotation.map_or(1.0, |rotation| rotation.query_gain(row));
                for (index, query) in prepared.iter_mut().enumerate() {
                    let (source, _) =
                        layer.query(sources.row(row), kv_head * heads.group() + index);
                    shape_head(s, source, query_norm, turn, head);
                    let step = store::quantize_by_length(s, head, cast_slice_mut(&mut query.pairs));
                    query.scale = LOG2_E * layer.scale * gain * step;
                    (query.from, query.until) = (seen.start as u32, seen.end as u32);
                }
            }
        });
    }

    /// Gives one batch of a head's queries their results from one page.
    fn attend<S: Simd>(&self, s: S, wave: &Wave, kv_head: usize, index: usize, batch: usize) {
        let own = batch * TASK_QUERIES..wave.per_head.min((batch + 1) * TASK_QUERIES);
        let (page, place) = self.place(wave, kv_head, index);
        // SAFETY: the head is prepared, and the results of each batch on each page have a part of their own.
        let (page, mut queries, mut partials) = unsafe {
            (
                &Page::new(page.view(place)),
                self.queries.view(self.query_place(wave, kv_head, own.clone())),
                self.partials.part(self.partial_place(wave, kv_head, index, own)),
            )
        };
        let partial = self.layer.heads.size + PARTIAL_EXTRA;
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
    }

    /// Combines the pages' results for a token's queries of one KV head.
    fn merge<S: Simd>(&self, s: S, wave: &Wave, kv_head: usize, token: usize) {
        let (layer, heads, row) = (self.layer, self.layer.heads, wave.rows.start + token);
        let pages = layer.pages_seen_from(wave.position + token);
        vectorized!(
            s,
            for index in 0..heads.group() {
                let (query, head) =
                    (token * heads.group() + index, kv_head * heads.group() + index);
                let start = (row * heads.query + head) * heads.size;
                // SAFETY: spans have rows of their own, and each head of a row is merged once.
                let out = unsafe { self.out.part(start..start + heads.size) };
                // SAFETY: the head has attended to all its pages.
                let of_page = |page| unsafe {
                    self.partials.view(self.partial_place(wave, kv_head, page, query..query + 1))
                };
                let sink = layer.sinks.map(|sinks| sinks[head] * LOG2_E);
                page::merge(s, pages.clone().map(of_page), sink, out);
                if let Some(sources) = self.sources.filter(|_| layer.gated) {
                    rowwise::gate(s, Gating::Sigmoid, layer.query(sources.row(row), head).1, out);
                }
            }
        );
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
