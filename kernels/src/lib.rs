//! CPU kernels on plain slices, and the threads that run them.
//!
//! Invariant: `kernels` knows nothing of MLX.
//! Invariant: a token's result does not depend on the thread count or on the tokens beside it,
//! because every sum runs over fixed blocks in a fixed order.

// An index that walks several small arrays at once is clearer here than zipped iterators.
#![allow(clippy::needless_range_loop)]

mod attention;
mod bandwidth;
mod buffer;
mod experts;
mod matrix;
mod pool;
mod recurrent;
mod rows;
mod rowwise;
mod sample;
mod signal;
mod simd;

pub use attention::{Attention, Heads, KV_BLOCK, PAGE, Rotation, Span};
pub use buffer::Buffer;
pub use experts::Experts;
pub use matrix::{Float, Floats, Format, Layout, Linear, Micro, Quantized, Source, Stored};
pub use pool::THREAD_NAME;
pub use recurrent::{Convolution, DeltaRule, State};
pub use rows::Rows;
pub use rowwise::{Gating, Norm, Rowwise};
pub use sample::{Logits, NOISE_MULTIPLIERS, PENALTY_WINDOW, Pick, Sampler};
pub use signal::{Curve, Filter, FilterShape, Filtering, Scaling, Sweep, Transform, Write};
pub use simd::Isa;

/// Changes whenever the same inputs would round to other results, which makes stored ones stale.
pub const ARITHMETIC: u32 = 1;

/// An instruction set, a thread pool and work buffers that are reused from call to call.
pub struct Cpu {
    isa: Isa,
    pool: pool::Pool,
    following: pool::Upcoming,
    activations: Buffer,
    bands: [Buffer; 2],
    attention: attention::Scratch,
    experts: experts::Scratch,
}

impl Cpu {
    /// The calling thread is one of the `threads`.
    pub fn new(isa: Isa, threads: usize) -> std::io::Result<Self> {
        Ok(Self {
            isa,
            pool: pool::Pool::new(threads)?,
            following: Default::default(),
            activations: Buffer::default(),
            bands: Default::default(),
            attention: Default::default(),
            experts: Default::default(),
        })
    }
}
