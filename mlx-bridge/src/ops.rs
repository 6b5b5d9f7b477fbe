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

    /// Rotates `[batch, heads, tokens, size]`, pairing each half of a head with the other.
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

/// The queries stand at the last positions of the keys.
pub fn try_causal_attention(
    queries: &Array,
    keys: &Array,
    values: &Array,
    scale: f32,
) -> Result<Array> {
    Array::wrap(ffi::causal_attention(queries.raw(), keys.raw(), values.raw(), scale))
}
