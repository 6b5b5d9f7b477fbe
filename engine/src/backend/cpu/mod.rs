//! The fused operations on our own kernels, run as MLX primitives on its CPU stream.
//!
//! A whole forward pass is one primitive, and sampling another. With a node for each operation,
//! `async_eval` would block for most of a step and keep taking a core from the kernels.

mod disk;
mod kv_file;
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
    kv_file::KvFile,
    packed::PackedWeights,
    pages::{Pages, SharedPages},
    pass::{Pass, Sequence},
};
use super::{Backend, Batch, Cache, Draw, Feed, LoadOptions, LoadWatcher, StepOptions, unpoisoned};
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
    options: LoadOptions,
    spare_buffers: Mutex<Vec<Buffer>>,
    /// Of all that decides the values in a KV cache.
    fingerprint: u64,
}

impl Backend for CpuBackend {
    type Kv = SharedPages;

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
        (weights.fingerprint, options.isa.name(), env!("CARGO_PKG_VERSION"), graph.heads)
            .hash(&mut hasher);
        graph
            .inverse_frequencies
            .iter()
            .chain([&graph.norm_eps])
            .for_each(|value| value.to_bits().hash(&mut hasher));
        let (options, spare_buffers, fingerprint) =
            (options.clone(), Mutex::default(), hasher.finish());
        Ok(Self(Arc::new(Shared { graph, weights, options, spare_buffers, fingerprint })))
    }

    fn graph(&self) -> &Graph {
        &self.0.graph
    }

    fn new_cache(&self) -> Cache<Self::Kv> {
        Cache::new(self.graph().layers, SharedPages::default())
    }

    fn bytes_outside_mlx(&self, positions: usize) -> usize {
        self.0.weights.bytes() + Pages::bytes(self.graph(), positions)
    }

    fn forward(
        &self,
        feeds: &mut [Feed<'_, Self>],
        options: &StepOptions<'_>,
    ) -> mlx_bridge::Result<Array> {
        let Batch { tokens, rows, wanted } = Batch::of(feeds)?;
        let sequence = |(feed, rows): (&Feed<'_, Self>, _)| Sequence {
            rows,
            position: feed.cache.checkpoint().position(),
            pages: feed.cache.kv.clone(),
        };
        let sequences = feeds.iter().zip(rows).map(sequence).collect();
        for layer in 0..self.graph().layers {
            for feed in &mut *feeds {
                feed.cache.append(layer, feed.tokens.rows());
            }
            options.layer_built(layer)?;
        }
        let shape = [wanted.len(), self.graph().vocabulary];
        let pass = Pass { sequences, wanted, interrupt: options.interrupt.clone() };
        self.primitive(&[&tokens], &shape, Dtype::Float32, move |shared, inputs, logits| {
            pass.run(
                &shared.graph,
                &shared.weights,
                &mut shared.options.cpu(),
                &mut unpoisoned(&shared.spare_buffers),
                cast_slice(inputs[0]),
                cast_slice_mut(logits),
            )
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
        let held = cache.checkpoint().position();
        let file = KvFile::new(file, self.graph(), self.0.fingerprint, tokens);
        let restored = file.restore(&mut cache.kv.lock(), held, interrupt) - held;
        for layer in 0..self.graph().layers {
            cache.append(layer, restored);
        }
    }

    fn save(&self, cache: &Cache<Self::Kv>, tokens: &[u32], file: &Path) -> io::Result<()> {
        let held = &tokens[..cache.checkpoint().position()];
        KvFile::new(file, self.graph(), self.0.fingerprint, held).save(&mut cache.kv.lock())
    }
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
