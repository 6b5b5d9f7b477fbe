//! A model is a short list of fused operations over a checkpoint's tensors. Building that list checks
//! every name and shape without reading a weight; a backend then loads it and runs it.

mod checkpoint;
mod graph;
mod llama;

use std::path::Path;

pub use checkpoint::{Checkpoint, Tensor, Weight};
pub use graph::{Graph, Matrix, Op, Value};
use prompt::ModelConfig;

use crate::Result;

/// A model that is ready to be loaded.
pub struct Blueprint {
    pub graph: Graph,
    pub matrices: Vec<Matrix>,
    pub checkpoint: Checkpoint,
}

impl Blueprint {
    /// A float checkpoint will be quantized to `bits` if that is 4 or 8.
    pub fn read(folder: &Path, config: &ModelConfig, bits: u8) -> Result<Self> {
        let checkpoint = Checkpoint::open(folder, config.quantization.clone())?;
        let quantize_to = (config.quantization.is_none() && bits < 16).then_some(bits);
        let mut builder = graph::Builder::new(checkpoint, config, quantize_to);
        llama::build(config, &mut builder)?;
        Ok(builder.finish())
    }
}
