//! Products with quantized matrices, and with matrices that an index picks from a stack.

use cxx::UniquePtr;

use crate::{
    Array, Result,
    array::{int, list},
    ffi::ArrayList,
};

#[cxx::bridge(namespace = "mlx_bridge")]
mod bridge {
    struct Scheme<'a> {
        mode: &'a str,
        bits: i32,
        group: i32,
    }

    unsafe extern "C++" {
        include!("mlx-bridge/cpp/quantized.h");

        type RawArray = crate::ffi::RawArray;
        type ArrayList = crate::ffi::ArrayList;

        fn quantized_matmul(
            x: &RawArray,
            parts: &ArrayList,
            scheme: Scheme,
        ) -> Result<UniquePtr<RawArray>>;
        fn gather_qmm(
            x: &RawArray,
            parts: &ArrayList,
            scheme: Scheme,
            indices: &RawArray,
        ) -> Result<UniquePtr<RawArray>>;
        fn dequantize(parts: &ArrayList, scheme: Scheme) -> Result<UniquePtr<RawArray>>;
        fn gather_mm(
            x: &RawArray,
            matrices: &RawArray,
            indices: &RawArray,
        ) -> Result<UniquePtr<RawArray>>;
    }
}

/// An `[out, in]` matrix in one of MLX's quantized formats, or a `[count, out, in]` stack of them.
#[derive(Clone)]
pub struct Quantized {
    pub codes: Array,
    pub scales: Array,
    /// Only the affine mode has them.
    pub biases: Option<Array>,
    /// `affine`, `mxfp4`, `mxfp8` or `nvfp4`.
    pub mode: &'static str,
    pub group: usize,
    pub bits: u8,
}

impl Quantized {
    /// `x` times the transpose of this matrix.
    pub fn try_apply(&self, x: &Array) -> Result<Array> {
        Array::wrap(bridge::quantized_matmul(x.raw(), &*self.parts()?, self.scheme()?))
    }

    /// [`try_gather_matmul`] for a quantized stack.
    pub fn try_gather_apply(&self, x: &Array, indices: &Array) -> Result<Array> {
        Array::wrap(bridge::gather_qmm(x.raw(), &*self.parts()?, self.scheme()?, indices.raw()))
    }

    /// Rows by index, in float32.
    pub fn try_take(&self, indices: &Array) -> Result<Array> {
        let rows = Self {
            codes: self.codes.try_take(indices)?,
            scales: self.scales.try_take(indices)?,
            biases: self.biases.as_ref().map(|biases| biases.try_take(indices)).transpose()?,
            ..*self
        };
        Array::wrap(bridge::dequantize(&*rows.parts()?, self.scheme()?))
    }

    fn parts(&self) -> Result<UniquePtr<ArrayList>> {
        list([&self.codes, &self.scales].into_iter().chain(&self.biases))
    }

    fn scheme(&self) -> Result<bridge::Scheme<'_>> {
        Ok(bridge::Scheme { mode: self.mode, bits: self.bits.into(), group: int(self.group)? })
    }
}

/// `x`, `[..., rows, in]`, times the transposes of those `matrices`, `[count, out, in]`, that `indices` name.
/// The leading axes of `x` are broadcast with `indices`, and an index out of range reads the last matrix.
pub fn try_gather_matmul(x: &Array, matrices: &Array, indices: &Array) -> Result<Array> {
    Array::wrap(bridge::gather_mm(x.raw(), matrices.raw(), indices.raw()))
}
