//! Rust closures as nodes of MLX's graph: lazy, in stream order, and failing like any other operation.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, PoisonError},
};

use crate::{
    Array, Dtype, Error, Result,
    array::{dims, list},
    ffi,
};

type Work = Box<dyn FnOnce(&[&[u8]], &mut [u8]) -> Result<()> + Send>;
type FailureSlot = Arc<Mutex<Option<Error>>>;

thread_local! {
    static FIRST_FAILURE: FailureSlot = FailureSlot::default();
}

pub struct Job {
    work: Option<Work>,
    first_failure: FailureSlot,
}

/// An array that `work` computes on MLX's CPU worker, from the row-major bytes of `inputs`.
///
/// An error or a panic in `work` becomes a C++ throw there, and leaves every bit of the output set:
/// NaN as a float, out of range as an index.
pub fn try_kernel(
    inputs: &[&Array],
    shape: &[usize],
    dtype: Dtype,
    work: impl FnOnce(&[&[u8]], &mut [u8]) -> Result<()> + Send + 'static,
) -> Result<Array> {
    let job = Job { work: Some(Box::new(work)), first_failure: FIRST_FAILURE.with(Arc::clone) };
    Array::wrap(ffi::kernel(Box::new(job), &*list(inputs.iter().copied())?, &dims(shape)?, dtype))
}

/// The first failure of this thread's kernels since the last call, with the backtrace of its origin.
/// MLX keeps only an error's text, and can lose even that when more work is scheduled behind it.
pub fn take_kernel_failure() -> Option<Error> {
    FIRST_FAILURE.with(|slot| slot.lock().unwrap_or_else(PoisonError::into_inner).take())
}

pub fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

pub fn run_job(job: &mut Job, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
    let outcome = match job.work.take() {
        Some(work) => catch_unwind(AssertUnwindSafe(|| work(inputs, output)))
            .unwrap_or_else(|payload| Err(Error::panicked(panic_text(&*payload)))),
        None => Err(Error::new("a kernel was evaluated twice")),
    };
    if let Err(error) = &outcome {
        output.fill(u8::MAX);
        job.first_failure
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert_with(|| error.clone());
    }
    outcome
}
