//! The fused operations in ordinary MLX operations: the path on a GPU, and the reference in tests.

mod attention;
mod linear;
mod pass;
mod recurrent;
mod rowwise;
mod sample;

use std::collections::HashMap;

use mlx_bridge::{Array, Dtype, runtime, try_concatenate};
use prompt::model::{Layer, Op};

use self::{
    attention::Turning,
    linear::{Experts, Stack},
    pass::{Pass, Plain},
};
use super::{Backend, Batch, Cache, Draw, Feed, LoadOptions, LoadWatcher, Mark, StepOptions};
use crate::{
    Result,
    model::{Blueprint, Graph},
};

/// CUDA compiles and caches a graph or a plan for each shape, so there a step has one of a few.
const PADS: bool = cfg!(target_os = "linux");
/// Decode and most drafts stay as they are.
const UNPADDED_ROWS: usize = 8;
/// Of a load that ends with compiling kernels.
const WEIGHTS_SHARE: f32 = 0.5;

fn padded(rows: usize) -> usize {
    if PADS && rows > UNPADDED_ROWS { rows.next_power_of_two() } else { rows }
}

pub struct PortableBackend {
    graph: Graph,
    /// Both by their index in the model.
    matrices: HashMap<usize, Stack>,
    experts: HashMap<usize, Experts>,
    vectors: Vec<Array>,
    /// For each rope that is used.
    turnings: Vec<Option<Turning>>,
}

impl Backend for PortableBackend {
    type Kv = Plain;

    const PREFILL_CHUNK: usize = 512;
    // Each update makes a new array out of the old one's buffer.
    const FAILURE_SPARES_CACHE: bool = false;

    fn load(
        blueprint: Blueprint,
        options: &LoadOptions,
        watcher: &mut dyn LoadWatcher,
    ) -> Result<Self> {
        let Blueprint { graph, matrices: sources, .. } = blueprint;
        let on_gpu = runtime::try_has_gpu()?;
        // A GPU computes in the embedding's type. On a CPU this form is the reference, so it is exact.
        let dtype =
            if on_gpu { linear::float_type(sources[0].layout.format) } else { Dtype::Float32 };
        let compiles = on_gpu && PADS;
        let (mut matrices, mut experts, cpu) = (HashMap::new(), HashMap::new(), &mut options.cpu());
        for (index, place) in graph.places.iter().enumerate() {
            watcher.progress(
                index as f32 / graph.places.len() as f32
                    * if compiles { WEIGHTS_SHARE } else { 1.0 },
            )?;
            if graph.model.matrices[index].experts.is_some() {
                experts.insert(index, Experts::load(&sources[place.clone()], cpu, dtype)?);
            } else {
                matrices.insert(index, Stack::load(&sources[place.start], cpu, dtype)?);
            }
        }
        let mut vectors = graph
            .vectors
            .iter()
            .map(|values| vector(values, dtype))
            .collect::<mlx_bridge::Result<Vec<_>>>()?;
        let mut turnings: Vec<_> = graph.model.ropes.iter().map(|_| None).collect();
        for node in &graph.model.nodes {
            match node.op {
                // A decay is too near 1 for 16 bits.
                Op::DeltaRule(rule) => {
                    for index in [rule.log_decay_rates, rule.step_biases] {
                        vectors[index] = vector(&graph.vectors[index], Dtype::Float32)?;
                    }
                }
                Op::Attention(attention) => {
                    if let (Some(rope), Layer::Attention { head_size, .. }) =
                        (attention.rope, graph.model.layers[attention.layer])
                    {
                        turnings[rope] =
                            Some(Turning::load(&graph.model.ropes[rope], head_size, dtype)?);
                    }
                }
                _ => {}
            }
        }
        let backend = Self { graph, matrices, experts, vectors, turnings };
        if compiles {
            backend.compile_kernels(watcher)?;
        }
        Ok(backend)
    }

    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn share(&self, cache: &Cache<Self::Kv>, mark: Mark) -> mlx_bridge::Result<Cache<Self::Kv>> {
        // An array is never changed while there is another handle on it.
        Ok(cache.branch(mark))
    }

    fn bytes_outside_mlx(&self, _: usize) -> usize {
        0
    }

    fn forward(
        &self,
        feeds: &mut [Feed<'_, Self>],
        options: &StepOptions<'_>,
    ) -> mlx_bridge::Result<Array> {
        let (batch, tokens) = Batch::begin(feeds, padded)?;
        let mut pass = Pass {
            backend: self,
            feeds,
            batch,
            tokens,
            outputs: Vec::new(),
            views: Default::default(),
        };
        for node in &self.graph.model.nodes {
            let output = pass.compute(node)?;
            pass.outputs.push(output);
            node.writes().map_or(Ok(()), |layer| options.layer_built(layer))?;
        }
        pass.outputs[pass.outputs.len() - 1].try_astype(Dtype::Float32)
    }

    fn sample(&self, logits: &Array, draws: &[Draw]) -> mlx_bridge::Result<Array> {
        let row =
            |row: usize| logits.try_slice(0, row..row + 1)?.try_reshape(&[self.graph.vocabulary]);
        let tokens = draws.iter().enumerate().map(|(index, draw)| sample::token(row(index)?, draw));
        try_concatenate(&tokens.collect::<mlx_bridge::Result<Vec<_>>>()?, 0)
    }
}

impl PortableBackend {
    /// Runs a step of each size, so that no reply waits for a compiler. MLX keeps its kernels on disk.
    pub(super) fn compile_kernels(&self, watcher: &mut dyn LoadWatcher) -> Result<()> {
        let mut sizes: Vec<usize> = (1..=Self::PREFILL_CHUNK).map(padded).collect();
        sizes.dedup();
        for (done, &rows) in sizes.iter().enumerate() {
            watcher.progress(
                WEIGHTS_SHARE + (1.0 - WEIGHTS_SHARE) * done as f32 / sizes.len() as f32,
            )?;
            let tokens = Array::try_zeros(&[rows], Dtype::Uint32)?;
            let feed = Feed { cache: &mut self.new_cache(), tokens, wanted: rows - 1..rows };
            mlx_bridge::try_eval(&[&self.forward(&mut [feed], &StepOptions::default())?])?;
        }
        Ok(())
    }
}

fn vector(values: &[f32], dtype: Dtype) -> mlx_bridge::Result<Array> {
    settled(&Array::try_from_slice(values, &[values.len()])?, dtype)
}

/// Converts a weight now, so that a step which fails later cannot leave it half computed.
fn settled(weight: &Array, dtype: Dtype) -> mlx_bridge::Result<Array> {
    let converted = weight.try_astype(dtype)?;
    mlx_bridge::try_eval(&[&converted])?;
    Ok(converted)
}
