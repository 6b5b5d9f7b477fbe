//! The fused operations that model files compose. They know nothing of backends or weight formats.

use super::Rope;

/// A model: what to compute from which tensors. Indices point into its own lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// In order. The last one gives the logits.
    pub nodes: Vec<Node>,
    pub matrices: Vec<Matrix>,
    pub vectors: Vec<Vector>,
    pub ropes: Vec<Rope>,
    /// What each layer that remembers anything keeps for a sequence.
    pub layers: Vec<Layer>,
    /// The positions that a sliding layer sees, its own included.
    pub window: Option<usize>,
    pub norm_eps: f32,
}

/// Some columns of a node's output, which has a row for each token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub node: usize,
    pub start: usize,
    pub width: usize,
}

impl Value {
    /// Consecutive columns of these widths.
    pub fn split<const N: usize>(self, widths: [usize; N]) -> [Self; N] {
        let mut end = self.start;
        widths.map(|width| {
            end += width;
            Self { start: end - width, width, ..self }
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    /// Added last. It is all of a node's output.
    pub residual: Option<Value>,
    pub width: usize,
    /// Whether it has only the rows whose logits the step was asked for.
    pub wanted_only: bool,
}

impl Node {
    pub fn reads(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().chain(&self.residual).map(|value| value.node)
    }

    /// The layer whose memory it adds to.
    pub fn writes(&self) -> Option<usize> {
        match self.op {
            Op::Attention(Attention { layer, .. }) if self.inputs.len() > 1 => Some(layer),
            Op::Convolution { layer, .. } | Op::DeltaRule(DeltaRule { layer, .. }) => Some(layer),
            _ => None,
        }
    }
}

/// Each takes one input unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    /// The tokens' rows of a matrix. It has no input.
    Embed {
        matrix: usize,
    },
    /// Of all of a node's output. The norm comes before the product.
    Linear {
        matrix: usize,
        norm: Option<usize>,
    },
    /// RMS normalization of each run of as many columns as there are weights.
    Norm {
        weight: usize,
    },
    /// By a vector of one.
    Scale {
        factor: usize,
    },
    /// `cap × tanh(x / cap)`.
    SoftCap {
        cap: f32,
    },
    /// Of values and their gates, which may be one to a row.
    Gate(Gating),
    /// Of queries, then keys and values, unless an earlier node has put those in the layer.
    Attention(Attention),
    /// Of an input and the router's scores.
    Experts(Experts),
    /// Causal, and of each channel with itself. If `activated`, SiLU follows.
    Convolution {
        layer: usize,
        weight: usize,
        bias: Option<usize>,
        activated: bool,
    },
    /// Of queries, keys and values side by side, and of each value head's write logit and then its step.
    DeltaRule(DeltaRule),
    WantedRows,
}

/// What a gate goes through before it multiplies a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gating {
    Plain,
    Sigmoid,
    Silu,
    /// In its tanh form.
    Gelu,
    /// gpt-oss's: both are clamped, and 1 is added to the value.
    Clamped {
        steepness: f32,
        limit: f32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    pub layer: usize,
    pub query_heads: usize,
    pub scale: f32,
    pub rope: Option<usize>,
    /// Of each query, key and value head.
    pub norms: [Option<usize>; 3],
    /// For each query head, a logit that takes part in the softmax and has no value.
    pub sinks: Option<usize>,
    /// Whether each query head is followed by gates, whose sigmoid multiplies its result.
    pub gated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Experts {
    /// The gated one, and the one after it.
    pub matrices: [usize; 2],
    pub chosen: usize,
    /// Whether the softmax of the scores runs over the chosen experts alone.
    pub renormalized: bool,
    /// A factor for each expert.
    pub gains: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeltaRule {
    pub layer: usize,
    pub key_heads: usize,
    pub key_size: usize,
    pub value_size: usize,
    pub log_decay_rates: usize,
    pub step_biases: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layer {
    Attention {
        kv_heads: usize,
        head_size: usize,
        sliding: bool,
    },
    /// A state of so many floats, whatever the length.
    Recurrent {
        floats: usize,
    },
}

/// Modules that read the same input, stacked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matrix {
    /// Each one's path and number of outputs.
    pub parts: Vec<(String, usize)>,
    pub inputs: usize,
    pub has_bias: bool,
    /// With one, the first half of the outputs are gates for the second.
    pub gating: Option<Gating>,
    /// A router's: small, and too decisive to be quantized at load.
    pub delicate: bool,
    pub experts: Option<Stacking>,
}

/// A matrix for each of `count` experts. Its parts name MLX's tensors, which hold all experts.
#[derive(Clone, Debug, PartialEq)]
pub struct Stacking {
    pub count: usize,
    /// The module under which the model's makers keep them.
    pub makers_scope: String,
    /// Whether the makers' gate and up rows alternate, and do not stand in two halves.
    pub interleaved: bool,
}

impl Matrix {
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.1).sum()
    }

    pub fn outputs(&self) -> usize {
        self.rows() >> usize::from(self.gating.is_some())
    }

    pub fn copies(&self) -> usize {
        self.experts.as_ref().map_or(1, |experts| experts.count)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Vector {
    Constant {
        value: f32,
        len: usize,
    },
    Tensor {
        name: String,
        len: usize,
        stored: Stored,
    },
    /// A convolution's weights. MLX stores `[channels, taps, 1]`, and the makers `[channels, 1, taps]`.
    Taps {
        name: String,
        channels: usize,
        taps: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    AsItIs,
    LessOne,
    /// MLX's conversion adds the 1 when it turns the convolutions' weights.
    LessOneByMakers,
}
