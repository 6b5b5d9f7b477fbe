//! Evaluation, the calling thread's streams, memory and knobs.

pub use crate::ffi::{Limit, Memory};
use crate::{Array, Error, Result, array::list, ffi};

pub fn try_eval(arrays: &[&Array]) -> Result<()> {
    Ok(ffi::eval(&*list(arrays.iter().copied())?)?)
}

/// Schedules `arrays` without waiting for them. A failure on the stream comes out of a later call,
/// once, after which the failed array reads as garbage.
pub fn try_async_eval(arrays: &[&Array]) -> Result<()> {
    Ok(ffi::async_eval(&*list(arrays.iter().copied())?)?)
}

/// Makes the array contiguous, evaluates it and copies it out, all in one guarded call.
pub fn try_array_to_raw_bytes(array: &Array) -> Result<Vec<u8>> {
    Ok(ffi::to_bytes(array.raw())?)
}

/// Waits for everything that this thread has scheduled, and yields any failure still pending.
pub fn try_synchronize() -> Result<()> {
    Ok(ffi::synchronize()?)
}

/// A thread's last call, after it has synchronized and dropped its arrays.
pub fn try_clear_streams() -> Result<()> {
    Ok(ffi::clear_streams()?)
}

/// The loaded library's version, which is an error unless it is the one that the bridge was built for.
pub fn try_version() -> Result<String> {
    let (found, wanted) = (ffi::version()?, mlx_library::VERSION);
    let rest = found.strip_prefix(wanted);
    if rest.is_none_or(|rest| rest.starts_with(|next: char| next.is_ascii_digit())) {
        return Err(Error::new(format!(
            "the MLX library is version {found}, and this build needs {wanted}"
        )));
    }
    Ok(found)
}

pub fn try_has_gpu() -> Result<bool> {
    Ok(ffi::has_gpu()?)
}

/// On CUDA, the bytes that are free. On Metal, the most that the system recommends a process to use.
pub fn try_gpu_memory() -> Result<usize> {
    Ok(ffi::gpu_memory()?)
}

/// Chooses the device of later operations, on every thread.
pub fn try_use_gpu(gpu: bool) -> Result<()> {
    Ok(ffi::use_gpu(gpu)?)
}

/// Overrides an integer `MLX_…` variable, on every thread. MLX does not check the value.
pub fn try_set_knob(name: &str, value: i32) -> Result<()> {
    Ok(ffi::set_knob(name, value)?)
}

/// Returns the previous limit. It may synchronize, and so consume a pending failure.
pub fn try_set_limit(limit: Limit, bytes: usize) -> Result<usize> {
    Ok(ffi::set_limit(limit, bytes)?)
}

pub fn try_memory() -> Result<Memory> {
    Ok(ffi::memory()?)
}

/// Frees the buffers that MLX keeps for reuse. It may synchronize, and so consume a pending failure.
pub fn try_clear_cache() -> Result<()> {
    Ok(ffi::clear_cache()?)
}
