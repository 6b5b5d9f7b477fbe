//! A safe, thin Rust face on MLX's C++ library.
//!
//! Invariant: every call that can throw returns `Result`, and none has an infallible twin.
//! Invariant: an [`Array`] stays on the thread that made it, as MLX demands.

mod array;
pub mod drill;
mod error;
mod ffi;
mod kernel;
mod ops;
mod quantized;
pub mod runtime;

pub use array::{Array, Element};
pub use error::{Error, Result};
pub use ffi::{Binary, Dtype, RowOp, Unary};
pub use kernel::{panic_text, take_kernel_failure, try_kernel};
pub use ops::{try_attention, try_concatenate, try_delta_rule, try_matmul};
pub use quantized::{Quantized, try_gather_matmul};
pub use runtime::{try_array_to_raw_bytes, try_async_eval, try_eval, try_synchronize};
