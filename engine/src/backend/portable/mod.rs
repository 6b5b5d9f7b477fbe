//! The fused operations in ordinary MLX operations: the path on Metal, and the reference in tests.

mod attention;
mod linear;
mod sample;

use mlx_bridge::{Array, Binary, Dtype, Unary, runtime, try_concatenate};

use self::{attention::Kv, linear::Stack};
use super::{Backend, Batch, Cache, Draw, Feed, LoadOptions, LoadWatcher, StepOptions};
use crate::{
    Result,
    model::{Blueprint, Graph, Op},
};

pub struct PortableBackend {
    graph: Graph,
    matrices: Vec<Stack>,
    gated: Vec<bool>,
    norms: Vec<Array>,
    /// Positions per radian of each rotated pair.
    periods: Array,
}

impl Backend for PortableBackend {
    type Kv = Vec<Kv>;

    const PREFILL_CHUNK: usize = 512;
    // Each update makes a new array out of the old one's buffer.
    const FAILURE_SPARES_CACHE: bool = false;

    fn load(
        blueprint: Blueprint,
        options: &LoadOptions,
        watcher: &mut dyn LoadWatcher,
    ) -> Result<Self> {
        let Blueprint { graph, matrices: sources, .. } = blueprint;
        // A GPU computes in the embedding's type. On a CPU this form is the reference, so it is exact.
        let dtype = match sources.first() {
            Some(embedding) if runtime::try_has_gpu()? => {
                linear::float_type(embedding.layout.format)
            }
            _ => Dtype::Float32,
        };
        let mut cpu = options.cpu();
        let mut matrices = Vec::new();
        for matrix in &sources {
            watcher.progress(matrices.len() as f32 / sources.len() as f32)?;
            matrices.push(Stack::load(matrix, &mut cpu, dtype)?);
        }
        let norms = graph
            .norms
            .iter()
            .map(|norm| vector(norm, dtype))
            .collect::<mlx_bridge::Result<_>>()?;
        let periods: Vec<f32> =
            graph.inverse_frequencies.iter().map(|frequency| frequency.recip()).collect();
        let gated = sources.iter().map(|matrix| matrix.layout.gated).collect();
        Ok(Self { gated, periods: vector(&periods, Dtype::Float32)?, graph, matrices, norms })
    }

    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn new_cache(&self) -> Cache<Self::Kv> {
        Cache::new(self.graph.layers, (0..self.graph.layers).map(|_| Kv::default()).collect())
    }

    fn bytes_outside_mlx(&self, _: usize) -> usize {
        0
    }

    fn forward(
        &self,
        feeds: &mut [Feed<'_, Self>],
        options: &StepOptions<'_>,
    ) -> mlx_bridge::Result<Array> {
        let batch = Batch::of(feeds)?;
        let wanted = Array::try_from_slice(&batch.wanted, &[batch.wanted.len()])?;
        let mut values: Vec<Array> = Vec::with_capacity(self.graph.ops.len());
        for &op in &self.graph.ops {
            values.push(match op {
                Op::Embed { matrix } => self.matrices[matrix].rows(&batch.tokens)?,
                Op::Linear { matrix, norm, input, residual } => {
                    let mut x = values[input].clone();
                    if let Some(norm) = norm {
                        x = x.try_rms_norm(&self.norms[norm], self.graph.norm_eps)?;
                    }
                    x = self.matrices[matrix].apply(&x)?;
                    if self.gated[matrix] {
                        let half = x.shape()[1] / 2;
                        let (gate, up) =
                            (x.try_slice(1, 0..half)?, x.try_slice(1, half..2 * half)?);
                        x = gate
                            .try_binary(Binary::Multiply, &gate.try_unary(Unary::Sigmoid)?)?
                            .try_binary(Binary::Multiply, &up)?;
                    }
                    match residual {
                        Some(residual) => x.try_binary(Binary::Add, &values[residual])?,
                        None => x,
                    }
                }
                Op::Attention { layer, qkv } => {
                    let mut attended = Vec::new();
                    for (feed, rows) in feeds.iter_mut().zip(&batch.rows) {
                        let position = feed.cache.append(layer, rows.len());
                        let kv = &mut feed.cache.kv[layer];
                        let qkv = values[qkv].try_slice(0, rows.clone())?;
                        attended.push(kv.attend(
                            self.graph.heads,
                            &self.periods,
                            &qkv,
                            position,
                        )?);
                    }
                    options.layer_built(layer)?;
                    try_concatenate(&attended, 0)?
                }
                Op::WantedRows { input } => values[input].try_take(&wanted)?,
            });
        }
        values[values.len() - 1].try_astype(Dtype::Float32)
    }

    fn sample(&self, logits: &Array, draws: &[Draw]) -> mlx_bridge::Result<Array> {
        let row =
            |row: usize| logits.try_slice(0, row..row + 1)?.try_reshape(&[self.graph.vocabulary]);
        let tokens = draws.iter().enumerate().map(|(index, draw)| sample::token(row(index)?, draw));
        try_concatenate(&tokens.collect::<mlx_bridge::Result<Vec<_>>>()?, 0)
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
