use std::ops::Range;

use mlx_bridge::{Array, Binary, Dtype, Result, try_attention, try_concatenate};
use prompt::model::{Attention, Gating, Rope};

use super::{
    PADS, PortableBackend,
    rowwise::{gate, like},
    vector,
};
use crate::backend::Span;

/// Growing copies the cache, so it grows by this many positions at a time.
const GROWTH: usize = 256;
const POSITION_AXIS: usize = 2;

/// One layer's keys and values, each `[1, heads, capacity, size]`.
#[derive(Clone)]
pub struct KeysAndValues {
    arrays: [Array; 2],
    /// The position of their first row.
    start: usize,
}

impl KeysAndValues {
    /// Writes `new` at `position`, and lets go of what lies before `start`.
    pub fn append(
        held: Option<&Self>,
        new: [Array; 2],
        start: usize,
        position: usize,
    ) -> Result<Self> {
        let grown = |index: usize| {
            let (new, old) = (&new[index], held.map(|held| (&held.arrays[index], held.start)));
            let mut shape = new.shape();
            let end = position + shape[POSITION_AXIS];
            let buffer = match old {
                Some((old, first))
                    if first == start && first + old.shape()[POSITION_AXIS] >= end =>
                {
                    old.clone()
                }
                _ => {
                    shape[POSITION_AXIS] = end.next_multiple_of(GROWTH) - position;
                    let kept = old.map(|(old, first)| {
                        old.try_slice(POSITION_AXIS, start - first..position - first)
                    });
                    let parts =
                        kept.into_iter().chain([Array::try_zeros(&shape, new.try_dtype()?)]);
                    try_concatenate(&parts.collect::<Result<Vec<_>>>()?, POSITION_AXIS)?
                }
            };
            // Once the old handle is gone, MLX can write in place.
            buffer.try_slice_update(new, POSITION_AXIS, position - start)
        };
        Ok(Self { arrays: [grown(0)?, grown(1)?], start })
    }
}

/// The positions that a span's queries are shown, and which of them each one sees.
pub struct View {
    positions: Range<usize>,
    /// Without one, each sees all up to its own.
    mask: Option<Array>,
}

impl View {
    pub fn of(span: &Span, window: Option<usize>) -> Result<Self> {
        let own = span.positions();
        let first = window.map_or(0, |window| (own.start + 1).saturating_sub(window));
        if own.len() == 1 || !PADS && window.is_none() {
            return Ok(Self { positions: first..own.end, mask: None });
        }
        // Whole blocks, so that there are few shapes.
        let positions = first / GROWTH * GROWTH..own.end.next_multiple_of(GROWTH);
        let counted = |range: &Range<usize>| {
            Array::try_arange(range.len(), Dtype::Uint32)?
                .try_with_scalar(Binary::Add, range.start as u32)
        };
        // A later key wraps around to a distance that no window has.
        let distances = counted(&own)?
            .try_reshape(&[own.len(), 1])?
            .try_binary(Binary::Subtract, &counted(&positions)?)?;
        let mask =
            distances.try_with_scalar(Binary::Less, window.unwrap_or(positions.end) as u32)?;
        Ok(Self { positions, mask: Some(mask) })
    }
}

/// A [`Rope`]'s arrays.
pub struct Turning {
    /// Positions per radian of each pair.
    periods: Array,
    /// For each dimension of a head, unless all are 1.
    magnitudes: Option<Array>,
}

impl Turning {
    pub fn load(rope: &Rope, head_size: usize, dtype: Dtype) -> Result<Self> {
        let periods: Vec<f32> =
            rope.inverse_frequencies.iter().map(|frequency| frequency.recip()).collect();
        let mut magnitudes = vec![1.0; head_size];
        magnitudes[..2 * periods.len()].fill(rope.magnitude);
        Ok(Self {
            periods: vector(&periods, Dtype::Float32)?,
            magnitudes: (rope.magnitude != 1.0).then(|| vector(&magnitudes, dtype)).transpose()?,
        })
    }
}

impl PortableBackend {
    /// From `[tokens, heads, size]` to `[1, heads, tokens, size]`, normed and, but for values, rotated.
    fn shaped_heads(
        &self,
        attention: &Attention,
        kind: usize,
        mut x: Array,
        position: usize,
    ) -> Result<Array> {
        if let Some(weight) = attention.norms[kind] {
            x = self.norm(&x, weight)?;
        }
        x = x.try_reshape(&[&[1], &x.shape()[..]].concat())?.try_swap_axes(1, 2)?;
        let Some(Some(turning)) =
            attention.rope.filter(|_| kind < 2).map(|rope| &self.turnings[rope])
        else {
            return Ok(x);
        };
        if let Some(magnitudes) = &turning.magnitudes {
            x = x.try_binary(Binary::Multiply, magnitudes)?;
        }
        x.try_rope(&turning.periods, position)
    }

    /// A span's rows of keys and values, as they are cached.
    pub(super) fn keys_and_values(
        &self,
        attention: &Attention,
        rows: [Array; 2],
        size: usize,
        span: &Span,
    ) -> Result<[Array; 2]> {
        let shaped = |kind: usize| {
            let x = &rows[kind - 1];
            let x = x.try_reshape(&[x.rows(), x.shape()[1] / size, size])?;
            self.shaped_heads(attention, kind, x, span.position)
        };
        Ok([shaped(1)?, shaped(2)?])
    }

    /// From a span's rows of queries to its rows of results.
    pub(super) fn attend(
        &self,
        attention: &Attention,
        held: &KeysAndValues,
        queries: &Array,
        span: &Span,
        view: &View,
    ) -> Result<Array> {
        let (tokens, heads, size) =
            (queries.rows(), attention.query_heads, held.arrays[0].shape()[3]);
        let by_head =
            queries.try_reshape(&[tokens, heads, size << usize::from(attention.gated)])?;
        let mut queries =
            self.shaped_heads(attention, 0, by_head.try_slice(2, 0..size)?, span.position)?;
        if let Some(rope) = attention
            .rope
            .map(|rope| &self.graph.model.ropes[rope])
            .filter(|rope| rope.grows_queries())
        {
            let gains: Vec<f32> =
                span.positions().map(|position| rope.query_gain(position)).collect();
            queries =
                queries.try_binary(Binary::Multiply, &like(&queries, &gains, &[tokens, 1])?)?;
        }
        let shown = view.positions.start - held.start..view.positions.end - held.start;
        let [keys, values] =
            held.arrays.each_ref().map(|all| all.try_slice(POSITION_AXIS, shown.clone()));

        let sinks = attention.sinks.map(|sinks| &self.vectors[sinks]);
        let results = try_attention(
            [&queries, &keys?, &values?],
            attention.scale,
            view.mask.as_ref(),
            sinks,
        )?;
        let mut results = results.try_swap_axes(1, 2)?;
        if attention.gated {
            results = gate(Gating::Sigmoid, &by_head.try_slice(2, size..2 * size)?, &results)?;
        }
        results.try_reshape(&[tokens, heads * size])
    }
}
