//! Real C++ exceptions on demand, at each place where MLX can raise one.

use crate::{Array, Error, Result, ffi, try_kernel};

/// Throws at once, as a bad shape does.
pub fn try_throw(message: &str) -> Result<()> {
    Ok(ffi::throw_now(message)?)
}

/// Stands in for `array`, and throws from the call that schedules it, with `array` already under way.
pub fn try_throw_when_scheduled(array: &Array, message: &str) -> Result<Array> {
    Array::wrap(ffi::throw_when_scheduled(array.raw(), message, true))
}

/// The same, but what it throws is not a `std::exception`.
pub fn try_throw_foreign_when_scheduled(array: &Array) -> Result<Array> {
    Array::wrap(ffi::throw_when_scheduled(array.raw(), "", false))
}

/// Stands in for `array`, and throws on MLX's worker once `array` is computed.
pub fn try_throw_when_run(array: &Array, message: &str) -> Result<Array> {
    let message = message.to_owned();
    try_kernel(&[array], &array.shape(), array.try_dtype()?, move |_, _| Err(Error::new(message)))
}
