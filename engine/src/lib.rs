//! Models, their caches, the decode loop, and the thread and process that host them.
//!
//! Invariant: one thread owns the model and every MLX object; others send it messages.
//! Invariant: host token ids are the truth, and a KV cache is only ever a cache of them.
//! Invariant: `engine` knows nothing of terminals or SQLite.

pub mod backend;
mod decode;
mod draft;
mod error;
mod host;
mod load;
pub mod model;
mod panics;
mod platform;
mod recovery;
mod report;
mod speech;
#[cfg(test)]
mod testing;
mod thread;
mod tuning;

pub use backend::cpu::forget_packed_weights;
pub use error::{Error, Result};
pub use host::{MOST_AT_ONCE, RUNNER_ARGUMENT, run_runner, start, start_with_runner};
