//! Graph building. A bad shape or type is an error here, before anything has run.

use std::ops::Range;

use crate::{
    Array, Binary, Dtype, Element, Result, RowOp, Unary,
    array::{dims, int, list},
    ffi,
};

impl Array {
    pub fn try_astype(&self, dtype: Dtype) -> Result<Self> {
        Self::wrap(ffi::astype(self.raw(), dtype))
    }

    pub fn try_reshape(&self, shape: &[usize]) -> Result<Self> {
        Self::wrap(ffi::reshape(self.raw(), &dims(shape)?))
    }

    pub fn try_swap_axes(&self, first: usize, second: usize) -> Result<Self> {
        Self::wrap(ffi::swap_axes(self.raw(), int(first)?, int(second)?))
    }

    pub fn try_slice(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        Self::wrap(ffi::slice(self.raw(), axis, int(range.start)?, int(range.end)?))
    }

    /// This array with `update` in place of what stands from `start` on along `axis`.
    pub fn try_slice_update(&self, update: &Self, axis: usize, start: usize) -> Result<Self> {
        Self::wrap(ffi::slice_update(self.raw(), update.raw(), axis, int(start)?))
    }

    /// Rows by index. An index out of range reads the last row.
    pub fn try_take(&self, indices: &Self) -> Result<Self> {
        Self::wrap(ffi::take(self.raw(), indices.raw()))
    }

    /// From each row, the elements that the same row of `indices` names. One out of range reads the last.
    pub fn try_take_from_rows(&self, indices: &Self) -> Result<Self> {
        Self::wrap(ffi::take_from_rows(self.raw(), indices.raw()))
    }

    /// This vector with `values` at `indices`. An index out of range writes the last element.
    pub fn try_put(&self, indices: &Self, values: &Self) -> Result<Self> {
        Self::wrap(ffi::put(self.raw(), indices.raw(), values.raw()))
    }

    pub fn try_unary(&self, op: Unary) -> Result<Self> {
        Self::wrap(ffi::unary(op, self.raw()))
    }

    pub fn try_binary(&self, op: Binary, other: &Self) -> Result<Self> {
        Self::wrap(ffi::binary(op, self.raw(), other.raw()))
    }

    pub fn try_with_scalar<T: Element>(&self, op: Binary, value: T) -> Result<Self> {
        self.try_binary(op, &Self::try_scalar(value)?)
    }

    pub fn try_row_op(&self, op: RowOp) -> Result<Self> {
        Self::wrap(ffi::row_op(op, self.raw()))
    }

    /// `yes` where this array is true, else `no`.
    pub fn try_select(&self, yes: &Self, no: &Self) -> Result<Self> {
        Self::wrap(ffi::select(self.raw(), yes.raw(), no.raw()))
    }

    pub fn try_rms_norm(&self, weight: &Self, eps: f32) -> Result<Self> {
        Self::wrap(ffi::rms_norm(self.raw(), weight.raw(), eps))
    }

    /// Rotates `[batch, heads, tokens, size]`, pairing a head's first dimensions with as many after them.
    /// `periods` holds the positions per radian of each pair.
    pub fn try_rope(&self, periods: &Self, first_position: usize) -> Result<Self> {
        Self::wrap(ffi::rope(self.raw(), periods.raw(), int(first_position)?))
    }
}

pub fn try_matmul(a: &Array, b: &Array) -> Result<Array> {
    Array::wrap(ffi::matmul(a.raw(), b.raw()))
}

pub fn try_concatenate(parts: &[Array], axis: usize) -> Result<Array> {
    Array::wrap(ffi::concatenate(&*list(parts)?, int(axis)?))
}

/// Of queries, keys and values, each `[1, heads, tokens, size]`. `mask` says which keys each query sees;
/// without one, the queries stand at the last positions of the keys and see those before them. `sinks` has
/// a logit for each head that takes part in its softmax.
pub fn try_attention(
    qkv: [&Array; 3],
    scale: f32,
    mask: Option<&Array>,
    sinks: Option<&Array>,
) -> Result<Array> {
    Array::wrap(ffi::attention(&*list(qkv)?, scale, &*list(mask)?, &*list(sinks)?))
}

/// The gated delta rule's results and its new state. Queries, keys and values are `[1, tokens, heads,
/// size]`, decays and strengths `[1, tokens, heads]`, and a state `[1, heads, value size, key size]`.
pub fn try_delta_rule(
    qkv: [&Array; 3],
    decays: &Array,
    strengths: &Array,
    state: &Array,
) -> Result<[Array; 2]> {
    let outputs = ffi::delta_rule(&*list(qkv.into_iter().chain([decays, strengths, state]))?)?;
    Ok([Array::wrap(ffi::item(&outputs, 0))?, Array::wrap(ffi::item(&outputs, 1))?])
}
