//! A model's graph, bound to a checkpoint's tensors. Binding checks every name and shape without reading
//! a matrix; a backend then loads them and runs the graph.

mod bind;
mod checkpoint;

use std::{ops::Range, path::Path};

pub use checkpoint::{Checkpoint, Tensor, Weight};
use kernels::Layout;
use prompt::{Footprint, ModelConfig, model};

use self::bind::Binder;
use crate::Result;

/// A model that is ready to be loaded.
pub struct Blueprint {
    pub graph: Graph,
    /// Each expert has its own.
    pub matrices: Vec<Matrix>,
    pub checkpoint: Checkpoint,
}

pub struct Graph {
    pub model: model::Graph,
    /// The values of the model's vectors.
    pub vectors: Vec<Vec<f32>>,
    /// For each of the model's matrices, where it stands among the blueprint's.
    pub places: Vec<Range<usize>>,
    /// The layers that have a cache.
    pub layers: usize,
    pub vocabulary: usize,
    /// What a step of one token reads.
    pub weight_bytes: usize,
    pub footprint: Footprint,
}

/// Several of the checkpoint's matrices that read the same input, stacked.
pub struct Matrix {
    pub parts: Vec<Weight>,
    /// In the first part's format, unless `quantize_to` is set.
    pub layout: Layout,
    /// If the parts are not all in that format, one for each run of parts that are alike.
    pub bands: Vec<Layout>,
    pub quantize_to: Option<u8>,
    /// Of all parts, in order.
    pub bias: Option<Vec<f32>>,
}

impl Matrix {
    /// What it is packed as, one after another.
    pub fn packed_layouts(&self) -> &[Layout] {
        if self.bands.is_empty() { std::slice::from_ref(&self.layout) } else { &self.bands }
    }

    pub fn packed_bytes(&self) -> usize {
        self.packed_layouts().iter().map(Layout::bytes).sum()
    }
}

impl Blueprint {
    /// A float checkpoint will be quantized to `bits` if that is 4 or 8.
    pub fn read(folder: &Path, config: &ModelConfig, bits: u8) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder, config.quantization.clone())?;
        let model = config.graph.clone();
        let binder =
            Binder::new(&checkpoint, &model, config.quantization.is_none().then_some(bits));
        let (mut matrices, mut places) = (Vec::new(), Vec::new());
        for matrix in &model.matrices {
            places.push(matrices.len()..matrices.len() + matrix.copies());
            matrices.extend(binder.matrices(matrix)?);
        }
        let vectors =
            model.vectors.iter().map(|vector| Ok(binder.vector(vector)?)).collect::<Result<_>>()?;

        let footprint = Footprint::of(config, bits);
        let graph = Graph {
            weight_bytes: footprint.read_per_token as usize,
            layers: model.layers.len(),
            vocabulary: config.vocabulary,
            footprint,
            model,
            vectors,
            places,
        };
        Ok(Self { graph, matrices, checkpoint })
    }
}
