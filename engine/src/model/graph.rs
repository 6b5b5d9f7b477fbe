//! The fused operations that model files compose. They know nothing of backends or weight formats.

use kernels::{Format, Heads, Layout};
use prompt::{ModelConfig, ModelError};

use super::{Blueprint, Checkpoint, Weight};

/// The output of the operation at this index: a row of activations for each token.
pub type Value = usize;

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Embed {
        matrix: usize,
    },
    /// The norm comes before the product, and the residual after it and any gate.
    Linear {
        matrix: usize,
        norm: Option<usize>,
        input: Value,
        residual: Option<Value>,
    },
    /// Rotates queries and keys, appends to the layer's cache, and attends.
    Attention {
        layer: usize,
        qkv: Value,
    },
    /// Only the rows whose logits the step was asked for.
    WantedRows {
        input: Value,
    },
}

impl Op {
    pub fn inputs(self) -> impl Iterator<Item = Value> {
        let inputs = match self {
            Self::Embed { .. } => [None, None],
            Self::Linear { input, residual, .. } => [Some(input), residual],
            Self::Attention { qkv: input, .. } | Self::WantedRows { input } => [Some(input), None],
        };
        inputs.into_iter().flatten()
    }
}

pub struct Graph {
    /// In order. The last one gives the logits.
    pub ops: Vec<Op>,
    pub norms: Vec<Vec<f32>>,
    pub norm_eps: f32,
    pub heads: Heads,
    pub inverse_frequencies: Vec<f32>,
    /// Attention layers, each with a cache of its own.
    pub layers: usize,
    pub vocabulary: usize,
    pub weight_bytes: usize,
}

/// Several of the checkpoint's matrices that read the same input, stacked.
pub struct Matrix {
    pub parts: Vec<Weight>,
    /// Its format holds every part without loss, unless `quantize_to` is set.
    pub layout: Layout,
    pub quantize_to: Option<u8>,
    /// Of all parts, in order.
    pub bias: Option<Vec<f32>>,
}

pub struct Builder {
    blueprint: Blueprint,
    hidden: usize,
    quantize_to: Option<u8>,
}

impl Builder {
    pub fn new(checkpoint: Checkpoint, config: &ModelConfig, quantize_to: Option<u8>) -> Self {
        let graph = Graph {
            ops: Vec::new(),
            norms: Vec::new(),
            norm_eps: config.norm_eps,
            heads: Heads { query: config.heads, kv: config.kv_heads, size: config.head_dim },
            inverse_frequencies: config.rope.inverse_frequencies(config.head_dim),
            layers: 0,
            vocabulary: config.vocabulary,
            weight_bytes: 0,
        };
        Self {
            blueprint: Blueprint { graph, matrices: Vec::new(), checkpoint },
            hidden: config.hidden,
            quantize_to,
        }
    }

    pub fn finish(mut self) -> Blueprint {
        self.blueprint.graph.weight_bytes =
            self.blueprint.matrices.iter().map(|matrix| matrix.layout.bytes()).sum();
        self.blueprint
    }

    /// Stacks the modules under `scope`, each given with its number of outputs.
    pub fn matrix(
        &mut self,
        scope: &str,
        modules: &[(&str, usize)],
        inputs: usize,
        has_bias: bool,
    ) -> Result<usize, ModelError> {
        let checkpoint = &self.blueprint.checkpoint;
        if !inputs.is_multiple_of(Layout::INPUT_MULTIPLE) {
            let what = format!(
                "a layer width of {inputs}, which is not a multiple of {},",
                Layout::INPUT_MULTIPLE
            );
            return Err(ModelError::unsupported(checkpoint.folder(), what));
        }
        let (mut parts, mut bias) = (Vec::new(), has_bias.then(Vec::new));
        for &(name, outputs) in modules {
            let module = if scope.is_empty() { name.to_owned() } else { format!("{scope}.{name}") };
            parts.push(checkpoint.weight(&module, outputs, inputs)?);
            if let Some(bias) = &mut bias {
                bias.extend(checkpoint.vector(&format!("{module}.bias"), outputs)?);
            }
        }
        let format = match self.quantize_to {
            Some(bits) => Format::quantized(bits, inputs),
            None => parts.iter().map(Weight::format).fold(parts[0].format(), Format::holding_both),
        };
        let layout = Layout {
            format,
            inputs,
            outputs: modules.iter().map(|module| module.1).sum(),
            gated: false,
        };
        self.blueprint.matrices.push(Matrix { parts, layout, quantize_to: self.quantize_to, bias });
        Ok(self.blueprint.matrices.len() - 1)
    }

    /// A matrix whose output is `silu(gate) × up`.
    pub fn gated_matrix(
        &mut self,
        scope: &str,
        gate_and_up: [&str; 2],
        outputs: usize,
        inputs: usize,
        has_bias: bool,
    ) -> Result<usize, ModelError> {
        let matrix =
            self.matrix(scope, &gate_and_up.map(|name| (name, outputs)), inputs, has_bias)?;
        let layout = &mut self.blueprint.matrices[matrix].layout;
        *layout = Layout { outputs, gated: true, ..*layout };
        Ok(matrix)
    }

    pub fn norm(&mut self, module: &str) -> Result<usize, ModelError> {
        let norms = &mut self.blueprint.graph.norms;
        norms.push(self.blueprint.checkpoint.vector(&format!("{module}.weight"), self.hidden)?);
        Ok(norms.len() - 1)
    }

    pub fn embed(&mut self, matrix: usize) -> Value {
        self.push(Op::Embed { matrix })
    }

    pub fn normed_linear(&mut self, norm: usize, matrix: usize, input: Value) -> Value {
        self.push(Op::Linear { matrix, norm: Some(norm), input, residual: None })
    }

    pub fn linear_onto(&mut self, residual: Value, matrix: usize, input: Value) -> Value {
        self.push(Op::Linear { matrix, norm: None, input, residual: Some(residual) })
    }

    pub fn attention(&mut self, qkv: Value) -> Value {
        self.blueprint.graph.layers += 1;
        self.push(Op::Attention { layer: self.blueprint.graph.layers - 1, qkv })
    }

    pub fn wanted_rows(&mut self, input: Value) -> Value {
        self.push(Op::WantedRows { input })
    }

    fn push(&mut self, op: Op) -> Value {
        self.blueprint.graph.ops.push(op);
        self.blueprint.graph.ops.len() - 1
    }
}
