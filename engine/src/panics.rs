//! Turns panics on the engine's threads into errors that keep their backtrace and stay off the screen.

use std::{
    backtrace::Backtrace,
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::{Mutex, Once, PoisonError},
    thread,
};

use crate::{Error, Result};

thread_local! {
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Shared, because a panic in the kernels' pool is caught on another thread than it began on.
static TRACE: Mutex<Option<Backtrace>> = Mutex::new(None);

pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    quietly(|| panic::catch_unwind(AssertUnwindSafe(work))).unwrap_or_else(|payload| {
        Err(Error::Panicked {
            message: mlx_bridge::panic_text(&*payload).to_owned(),
            trace: take_trace(),
        })
    })
}

/// For work whose panics someone else catches.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if CONTAINED.get() || thread::current().name() == Some(kernels::THREAD_NAME) {
                *TRACE.lock().unwrap_or_else(PoisonError::into_inner) =
                    Some(Backtrace::force_capture());
            } else {
                previous(info);
            }
        }));
    });
    let before = CONTAINED.replace(true);
    let value = work();
    CONTAINED.set(before);
    value
}

fn take_trace() -> Option<Backtrace> {
    TRACE.lock().unwrap_or_else(PoisonError::into_inner).take()
}

/// The first failure among this thread's kernels, which MLX reports late, as bare text, or not at all.
pub fn kernel_failure() -> Option<Error> {
    let error = mlx_bridge::take_kernel_failure()?;
    Some(match error.is_panic() {
        true => Error::Panicked { message: error.to_string(), trace: take_trace() },
        false => Error::Thrown(error),
    })
}
