//! The fused operations on our own kernels, run as MLX primitives on its CPU stream.
//!
//! A whole forward pass is one primitive, and sampling another. With a node for each operation,
//! `async_eval` would block for most of a step and keep taking a core from the kernels.

mod packed;
mod packed_cache;
mod pages;
mod pass;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use kernels::Cpu;
use mlx_bridge::{Array, Dtype, try_kernel};
pub use packed_cache::forget_packed_weights;

use self::{
    packed::PackedWeights,
    pages::{Pages, SharedPages},
    pass::{Pass, Sequence, Workspace},
};
use super::{Backend, Batch, Cache, Draw, Feed, LoadOptions, LoadWatcher, NO_TOKEN, StepOptions};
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
    workspace: Mutex<Workspace>,
}

impl Shared {
    fn workspace(&self) -> MutexGuard<'_, Workspace> {
        // It holds only scratch, which a panic cannot leave in a state that matters.
        self.workspace.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backend for CpuBackend {
    type Kv = SharedPages;

    const PREFILL_CHUNK: usize = 128;
    const FAILURE_SPARES_CACHE: bool = true;

    fn load(
        blueprint: Blueprint,
        options: &LoadOptions<'_>,
        watcher: &mut dyn LoadWatcher,
    ) -> Result<Self> {
        let mut cpu = options.start_cpu()?;
        let weights = PackedWeights::load(&blueprint, &mut cpu, options.weight_cache, watcher)?;
        Ok(Self(Arc::new(Shared {
            graph: blueprint.graph,
            weights,
            workspace: Mutex::new(Workspace::new(cpu)),
        })))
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
                &mut shared.workspace(),
                cast_slice(inputs[0]),
                cast_slice_mut(logits),
            )
        })
    }

    fn sample(&self, logits: &Array, draws: &[Draw]) -> mlx_bridge::Result<Array> {
        let inputs: Vec<&Array> =
            [logits].into_iter().chain(draws.iter().flat_map(|draw| &draw.recent)).collect();
        let draws: Vec<_> =
            draws.iter().map(|draw| (draw.sampler, draw.position, draw.recent.is_some())).collect();
        self.primitive(&inputs, &[draws.len()], Dtype::Uint32, move |shared, inputs, tokens| {
            let cpu: &Cpu = &shared.workspace().cpu;
            let mut recents = inputs[1..].iter();
            let rows = cast_slice(inputs[0])
                .chunks_exact(shared.graph.vocabulary)
                .zip(cast_slice_mut(tokens));
            for ((logits, token), (sampler, position, penalized)) in rows.zip(draws) {
                let recent = penalized
                    .then(|| recents.next())
                    .flatten()
                    .map_or(&[][..], |ids| cast_slice(ids));
                *token = cpu.sample(&sampler, position, recent, logits).unwrap_or(NO_TOKEN);
            }
            Ok(())
        })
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
