//! MLX's own binary library, which this crate's build script installs and links, and its CUDA form.
//!
//! Invariant: no dependencies, so that a missing tool is reported before other crates trip over it.
#![forbid(unsafe_code)]

mod cuda;
mod pip;

pub use cuda::Cuda;

/// The version that the bridge is written for. The library has no stable ABI.
pub const VERSION: &str = env!("MLX_VERSION");
