use std::ops::Range;

use kernels::Heads;
use mlx_bridge::{Array, Result, try_causal_attention, try_concatenate};

/// Growing copies the cache, so it grows by this many positions at a time.
const GROWTH: usize = 256;
const POSITION_AXIS: usize = 2;

/// One layer's keys and values, each `[1, heads, capacity, size]`.
#[derive(Default)]
pub struct Kv {
    keys: Option<Array>,
    values: Option<Array>,
}

impl Kv {
    /// From one sequence's rows of queries, keys and values to its rows of results.
    pub fn attend(
        &mut self,
        heads: Heads,
        periods: &Array,
        qkv: &Array,
        position: usize,
    ) -> Result<Array> {
        let tokens = qkv.rows();
        let by_head = qkv
            .try_reshape(&[1, tokens, heads.query + 2 * heads.kv, heads.size])?
            .try_swap_axes(1, 2)?;
        let part = |heads: Range<usize>| by_head.try_slice(1, heads);
        let (first_key, first_value) = (heads.query, heads.query + heads.kv);

        let queries = part(0..first_key)?.try_rope(periods, position)?;
        let keys = append(
            &mut self.keys,
            &part(first_key..first_value)?.try_rope(periods, position)?,
            position,
        )?;
        let values =
            append(&mut self.values, &part(first_value..first_value + heads.kv)?, position)?;
        let attended =
            try_causal_attention(&queries, &keys, &values, (heads.size as f32).sqrt().recip())?;
        attended.try_swap_axes(1, 2)?.try_reshape(&[tokens, heads.query * heads.size])
    }
}

/// Writes `new` at `position`, and returns everything up to its end.
fn append(held: &mut Option<Array>, new: &Array, position: usize) -> Result<Array> {
    let mut shape = new.shape();
    let end = position + shape[POSITION_AXIS];
    let buffer = match held.as_ref() {
        Some(buffer) if buffer.shape()[POSITION_AXIS] >= end => buffer.clone(),
        small => {
            shape[POSITION_AXIS] = end.next_multiple_of(GROWTH) - position;
            let room = Array::try_zeros(&shape, new.try_dtype()?)?;
            match small {
                Some(old) => try_concatenate(
                    &[old.try_slice(POSITION_AXIS, 0..position)?, room],
                    POSITION_AXIS,
                )?,
                None => room,
            }
        }
    };
    // With the old handle gone, MLX can write in place.
    held.insert(buffer.try_slice_update(new, POSITION_AXIS, position)?)
        .try_slice(POSITION_AXIS, 0..end)
}
