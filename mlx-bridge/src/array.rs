use std::rc::Rc;

use cxx::UniquePtr;

use crate::{Dtype, Error, Result, ffi, try_array_to_raw_bytes};

/// A node of MLX's lazy graph. Clones share it.
#[derive(Clone)]
pub struct Array(Rc<UniquePtr<ffi::RawArray>>);

/// A host type that arrays can be made from and read into.
pub trait Element: bytemuck::Pod {
    const DTYPE: Dtype;
}

impl Element for f32 {
    const DTYPE: Dtype = Dtype::Float32;
}

impl Element for u32 {
    const DTYPE: Dtype = Dtype::Uint32;
}

impl Array {
    /// Copies `bytes`, which need no alignment.
    pub fn try_from_bytes(bytes: &[u8], shape: &[usize], dtype: Dtype) -> Result<Self> {
        Self::wrap(ffi::from_bytes(bytes, &dims(shape)?, dtype))
    }

    pub fn try_from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        Self::try_from_bytes(bytemuck::cast_slice(values), shape, T::DTYPE)
    }

    pub fn try_scalar<T: Element>(value: T) -> Result<Self> {
        Self::try_from_slice(&[value], &[])
    }

    pub fn try_zeros(shape: &[usize], dtype: Dtype) -> Result<Self> {
        Self::wrap(ffi::zeros(&dims(shape)?, dtype))
    }

    /// 0, 1, … up to but without `stop`.
    pub fn try_arange(stop: usize, dtype: Dtype) -> Result<Self> {
        Self::wrap(ffi::arange(int(stop)?, dtype))
    }

    pub fn shape(&self) -> Vec<usize> {
        ffi::shape(self.raw()).iter().map(|&length| length as usize).collect()
    }

    /// The length of the first axis; 1 for a scalar.
    pub fn rows(&self) -> usize {
        ffi::shape(self.raw()).first().map_or(1, |&length| length as usize)
    }

    pub fn try_dtype(&self) -> Result<Dtype> {
        Ok(ffi::dtype(self.raw())?)
    }

    /// Evaluates the array and copies it out, in row-major order.
    pub fn try_to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let dtype = self.try_dtype()?;
        if dtype != T::DTYPE {
            return Err(Error::new(format!("cannot read a {dtype:?} array as {:?}", T::DTYPE)));
        }
        Ok(try_array_to_raw_bytes(self)?
            .chunks_exact(size_of::<T>())
            .map(bytemuck::pod_read_unaligned)
            .collect())
    }

    pub(crate) fn wrap(
        made: std::result::Result<UniquePtr<ffi::RawArray>, cxx::Exception>,
    ) -> Result<Self> {
        Ok(Self(Rc::new(made?)))
    }

    pub(crate) fn raw(&self) -> &ffi::RawArray {
        &self.0
    }
}

pub(crate) fn int(value: usize) -> Result<i32> {
    i32::try_from(value).map_err(|_| Error::new(format!("{value} is more than MLX can count")))
}

pub(crate) fn dims(shape: &[usize]) -> Result<Vec<i32>> {
    shape.iter().copied().map(int).collect()
}

pub(crate) fn list<'a>(
    arrays: impl IntoIterator<Item = &'a Array>,
) -> Result<UniquePtr<ffi::ArrayList>> {
    let mut list = ffi::new_list()?;
    for array in arrays {
        ffi::push(list.pin_mut(), array.raw())?;
    }
    Ok(list)
}
