//! The fused operations on our own kernels, run as MLX primitives on its CPU stream.
//!
//! A whole forward pass is one primitive, and sampling another. With a node for each operation,
//! `async_eval` would block for most of a step and keep taking a core from the kernels.

mod disk;
mod kv_file;
mod memory;
mod packed;
mod packed_cache;
mod pages;
mod pass;
mod sample;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::Path,
    sync::{Arc, Mutex, atomic::AtomicBool},
};

use bytemuck::{cast_slice, cast_slice_mut};

use kernels::Buffer;
use mlx_bridge::{Array, Dtype, try_kernel};
pub use packed_cache::forget_packed_weights;

use self::{
    kv_file::KvFile, memory::MemoryLayout, packed::PackedWeights, pages::Pages, pass::Pass,
};
use super::{Backend, Batch, Cache, Draw, Feed, LoadOptions, LoadWatcher, Mark, StepOptions};
use crate::{
    Result,
    model::{Blueprint, Graph},
    panics,
};

pub struct CpuBackend(Arc<Shared>);

/// What the primitives take with them to MLX's worker.
struct Shared {
    graph: Graph,
    weights: PackedWeights,
    memory: MemoryLayout,
    options: LoadOptions,
    spare_buffers: Mutex<Vec<Buffer>>,
    /// Of all that decides the values in a KV cache.
    fingerprint: u64,
}

impl Backend for CpuBackend {
    type Kv = Pages;

    const PREFILL_CHUNK: usize = 128;
    const FAILURE_SPARES_CACHE: bool = true;

    fn load(
        blueprint: Blueprint,
        options: &LoadOptions,
        watcher: &mut dyn LoadWatcher,
    ) -> Result<Self> {
        let cache = options.weight_cache.as_deref();
        let weights = PackedWeights::load(&blueprint, &mut options.cpu(), cache, watcher)?;
        let (graph, mut hasher) = (blueprint.graph, DefaultHasher::new());
        // The graph holds floats, which have no hash.
        let model = format!("{:?}", graph.model);
        (
            weights.fingerprint,
            options.isa.name(),
            kernels::ARITHMETIC,
            env!("CARGO_PKG_VERSION"),
            model,
        )
            .hash(&mut hasher);
        Ok(Self(Arc::new(Shared {
            memory: MemoryLayout::of(&graph.model.layers),
            options: options.clone(),
            spare_buffers: Mutex::default(),
            fingerprint: hasher.finish(),
            graph,
            weights,
        })))
    }

    fn graph(&self) -> &Graph {
        &self.0.graph
    }

    fn share(&self, cache: &Cache<Self::Kv>, mark: Mark) -> mlx_bridge::Result<Cache<Self::Kv>> {
        let mut branch = cache.branch(mark);
        self.0.memory.detach(&mut branch).map_err(no_memory)?;
        Ok(branch)
    }

    fn bytes_outside_mlx(&self, positions: usize) -> usize {
        self.0.weights.bytes() + self.cache_bytes(positions)
    }

    fn forward(
        &self,
        feeds: &mut [Feed<'_, Self>],
        options: &StepOptions<'_>,
    ) -> mlx_bridge::Result<Array> {
        let (batch, tokens) = Batch::begin(feeds, |rows| rows)?;
        self.0.memory.keep_spares_for(feeds.len());
        let access = |(feed, span): (usize, super::Span)| {
            self.0.memory.access(feeds[feed].cache, span.positions())
        };
        let memory =
            batch.spans(false).map(access).collect::<io::Result<_>>().map_err(no_memory)?;
        for layer in 0..self.graph().layers {
            for feed in &mut *feeds {
                feed.cache.append(layer, feed.tokens.rows());
            }
            options.layer_built(layer)?;
        }
        let shape = [batch.wanted.len(), self.graph().vocabulary];
        let pass = Pass { batch, memory, interrupt: options.interrupt.clone() };
        self.primitive(&[&tokens], &shape, Dtype::Float32, move |shared, inputs, logits| {
            pass.run(shared, cast_slice(inputs[0]), cast_slice_mut(logits));
            Ok(())
        })
    }

    fn sample(&self, logits: &Array, draws: &[Draw]) -> mlx_bridge::Result<Array> {
        self.draw(logits, draws)
    }

    fn restore(
        &self,
        cache: &mut Cache<Self::Kv>,
        tokens: &[u32],
        file: &Path,
        interrupt: &AtomicBool,
    ) {
        KvFile::new(file, &self.0, tokens).restore(cache, interrupt);
    }

    fn save(&self, cache: &Cache<Self::Kv>, tokens: &[u32], file: &Path) -> io::Result<()> {
        let held = &tokens[..cache.checkpoint().position()];
        KvFile::new(file, &self.0, held).save(cache)
    }
}

fn no_memory(error: io::Error) -> mlx_bridge::Error {
    mlx_bridge::Error::new(format!("out of memory for the KV cache: {error}"))
}

impl CpuBackend {
    fn primitive(
        &self,
        inputs: &[&Array],
        shape: &[usize],
        dtype: Dtype,
        work: impl FnOnce(&Shared, &[&[u8]], &mut [u8]) -> mlx_bridge::Result<()> + Send + 'static,
    ) -> mlx_bridge::Result<Array> {
        let shared = Arc::clone(&self.0);
        try_kernel(inputs, shape, dtype, move |inputs, output| {
            panics::quietly(|| work(&shared, inputs, output))
        })
    }
}
