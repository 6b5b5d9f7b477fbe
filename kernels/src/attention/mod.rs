//! Fused attention: normalize, rotate, append to the cache, attend.
//!
//! Each page of the cache is attended to on its own, and the results are merged in order. That spreads
//! one token's work over all threads, and gives the same sums in decode as in prefill.

mod page;
mod rotation;
mod round;
mod store;

use std::ops::Range;

pub use rotation::Rotation;
pub use round::Scratch;
pub use store::{KV_BLOCK, PAGE};

use self::{
    round::{Round, Sequence},
    store::MAX_HEAD,
};
use crate::{
    Cpu, Norm, Rows,
    simd::{LANES, dispatch},
};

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

    fn pages_seen_from(&self, position: usize) -> Range<usize> {
        let seen = self.seen_from(position);
        seen.start / PAGE..seen.end.div_ceil(PAGE)
    }

    /// The `index`th query head of `row`, and then its gates.
    fn query<'q>(&self, row: &'q [f32], index: usize) -> (&'q [f32], &'q [f32]) {
        let stride = self.heads.size << usize::from(self.gated);
        row[index * stride..][..stride].split_at(self.heads.size)
    }
}

/// Consecutive rows of a step that belong to one sequence. Spans come in order of their rows.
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

impl Cpu {
    /// Appends the spans' rows of `keys_and_values`, if any, to their pages. Then gives each of their rows of
    /// `queries`, if any, a result for each query head in `out`. Other rows are not touched.
    pub fn attention(
        &mut self,
        layer: &Attention<'_>,
        spans: Vec<Span<'_>>,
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
        assert!(spans.is_sorted_by(|a, b| a.rows.end <= b.rows.start));
        let mut sequences: Vec<Sequence<'_>> = spans.into_iter().map(Sequence::from).collect();
        while let Some(round) =
            Round::next(layer, &mut sequences, queries, keys_and_values, &mut self.attention, out)
        {
            dispatch!(self.isa, s => round.run(s, &mut self.pool));
        }
    }
}
