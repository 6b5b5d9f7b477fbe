//! The parts that decoders are made of, under the names and config keys that most families use.

use super::{
    Attention, Builder, Experts, Gating, Layer, Matrix, Op, Rope, Stacking, Stored, Value, Vector,
};
use crate::{ModelError, files::Settings};

pub type Built = Result<Value, ModelError>;

pub struct Parts<'a> {
    pub g: Builder,
    pub config: &'a Settings,
    pub hidden: usize,
    pub layers: usize,
    pub gating: Gating,
    /// How the family stores its norms' weights.
    pub norms: Stored,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Full,
    Sliding,
    Recurrent,
}

#[derive(Clone, Copy)]
pub struct Heads {
    pub query: usize,
    pub kv: usize,
    pub size: usize,
}

impl Heads {
    /// Of the queries, the keys and the values.
    pub fn widths(self) -> [usize; 3] {
        [self.query, self.kv, self.kv].map(|heads| heads * self.size)
    }
}

pub fn matrix(scope: &str, parts: &[(&str, usize)], inputs: usize, has_bias: bool) -> Matrix {
    let parts = parts.iter().map(|(name, outputs)| (format!("{scope}.{name}"), *outputs)).collect();
    Matrix { parts, inputs, has_bias, ..Matrix::default() }
}

impl<'a> Parts<'a> {
    pub fn new(config: &'a Settings) -> Result<Self, ModelError> {
        let gating = match config.get("hidden_activation")?.or(config.get("hidden_act")?) {
            None | Some("silu" | "swish") => Gating::Silu,
            Some("gelu_pytorch_tanh" | "gelu_new") => Gating::Gelu,
            Some(other) => return Err(config.unsupported(format!("the `{other}` activation"))),
        };
        let mut g = Builder::default();
        g.graph.norm_eps =
            config.positive("rms_norm_eps", config.get("norm_eps")?.or(Some(1e-6)))? as f32;
        let (hidden, layers) =
            (config.width("hidden_size")?, config.count("num_hidden_layers", None)?);
        Ok(Self { g, config, hidden, layers, gating, norms: Stored::AsItIs })
    }

    /// Each layer's kind, by `layer_types` or else by `rule`. `recurrent` is the family's name for those.
    pub fn kinds(
        &mut self,
        recurrent: Option<&str>,
        rule: impl Fn(usize) -> Kind,
    ) -> Result<Vec<Kind>, ModelError> {
        let config = self.config;
        let named = |name: &&str| match *name {
            "full_attention" => Ok(Kind::Full),
            "sliding_attention" => Ok(Kind::Sliding),
            name if Some(name) == recurrent => Ok(Kind::Recurrent),
            other => Err(config.unsupported(format!("the `{other}` layer type"))),
        };
        let kinds = match config.by_layer::<&str>("layer_types", self.layers)? {
            Some(names) => names[..self.layers].iter().map(named).collect::<Result<Vec<_>, _>>()?,
            None => (0..self.layers).map(rule).collect(),
        };
        if kinds.contains(&Kind::Sliding) {
            let (window, context) =
                (config.positions("sliding_window")?, config.positions("max_position_embeddings")?);
            self.g.graph.window = (window < context).then_some(window);
        }
        Ok(kinds)
    }

    /// Every so many layers attend to everything, and the `others` between them do not.
    pub fn full_every(
        &self,
        key: &str,
        others: Kind,
    ) -> Result<impl Fn(usize) -> Kind + use<>, ModelError> {
        let period = self.config.count(key, None)?;
        Ok(move |layer: usize| if (layer + 1).is_multiple_of(period) { Kind::Full } else { others })
    }

    pub fn heads(&self) -> Result<Heads, ModelError> {
        let query = self.config.count("num_attention_heads", None)?;
        let kv = self.config.shared_heads("num_key_value_heads", query, query)?;
        Ok(Heads { query, kv, size: self.config.head_size("head_dim", Some(self.hidden / query))? })
    }

    pub fn embed(&mut self, module: &str, width: usize) -> Built {
        let matrix = self.g.matrix(matrix(
            "model",
            &[(module, self.config.large("vocab_size")?)],
            width,
            false,
        ));
        Ok(self.g.node(Op::Embed { matrix }, &[], width))
    }

    /// The logits. The first matrix has to be the embedding.
    pub fn head(&mut self, x: Value) -> Built {
        let mut head = 0;
        if !self.config.is_on("tie_word_embeddings")? {
            let parts = vec![("lm_head".to_owned(), self.config.large("vocab_size")?)];
            head = self.g.matrix(Matrix { parts, inputs: self.hidden, ..Matrix::default() });
        }
        let logits = self.g.linear(head, x);
        if self.config.get::<f64>("final_logit_softcapping")?.is_none() {
            return Ok(logits);
        }
        let cap = self.config.positive("final_logit_softcapping", None)? as f32;
        Ok(self.g.node(Op::SoftCap { cap }, &[logits], logits.width))
    }

    pub fn norm_weight(&mut self, scope: &str, module: &str, len: usize) -> usize {
        self.g.vector(Vector::Tensor {
            name: format!("{scope}.{module}.weight"),
            len,
            stored: self.norms,
        })
    }

    pub fn norm(&mut self, scope: &str, module: &str, x: Value) -> Value {
        let weight = self.norm_weight(scope, module, x.width);
        self.g.node(Op::Norm { weight }, &[x], x.width)
    }

    /// The modules' outputs, side by side.
    pub fn linear(
        &mut self,
        scope: &str,
        parts: &[(&str, usize)],
        has_bias: bool,
        x: Value,
    ) -> Value {
        let matrix = self.g.matrix(matrix(scope, parts, x.width, has_bias));
        self.g.linear(matrix, x)
    }

    pub fn qkv(&mut self, scope: &str, widths: [usize; 3], has_bias: bool, x: Value) -> [Value; 3] {
        let parts = [("q_proj", widths[0]), ("k_proj", widths[1]), ("v_proj", widths[2])];
        self.linear(scope, &parts, has_bias, x).split(widths)
    }

    /// Plain rotary attention, with a layer of its own.
    pub fn attention(&mut self, heads: Heads, kind: Kind) -> Result<Attention, ModelError> {
        let rope = self.g.rope(Rope::read(self.config, kind == Kind::Sliding, heads.size)?);
        let sliding = kind == Kind::Sliding && self.g.graph.window.is_some();
        Ok(Attention {
            layer: self.g.layer(Layer::Attention {
                kv_heads: heads.kv,
                head_size: heads.size,
                sliding,
            }),
            query_heads: heads.query,
            scale: (heads.size as f32).sqrt().recip(),
            rope: Some(rope),
            norms: [None; 3],
            sinks: None,
            gated: false,
        })
    }

    pub fn head_norms(
        &mut self,
        scope: &str,
        query_and_key: [&str; 2],
        size: usize,
    ) -> [Option<usize>; 3] {
        let [query, key] = query_and_key.map(|module| self.norm_weight(scope, module, size));
        [Some(query), Some(key), None]
    }

    pub fn attend(&mut self, attention: Attention, inputs: &[Value]) -> Value {
        self.g.node(
            Op::Attention(attention),
            inputs,
            inputs[0].width >> usize::from(attention.gated),
        )
    }

    /// A gated layer, and the `down` after it.
    pub fn gated(
        &mut self,
        scope: &str,
        gate_and_up: &[(&str, usize)],
        down: &str,
        has_bias: bool,
        x: Value,
    ) -> Value {
        let gated =
            Matrix { gating: Some(self.gating), ..matrix(scope, gate_and_up, x.width, has_bias) };
        let gated = self.g.matrix(gated);
        let inner = self.g.linear(gated, x);
        self.linear(scope, &[(down, self.hidden)], has_bias, inner)
    }

    pub fn mlp(&mut self, scope: &str, width: usize, has_bias: bool, x: Value) -> Value {
        self.gated(scope, &[("gate_proj", width), ("up_proj", width)], "down_proj", has_bias, x)
    }

    pub fn router(
        &mut self,
        scope: &str,
        module: &str,
        experts: usize,
        has_bias: bool,
        x: Value,
    ) -> Value {
        let router =
            Matrix { delicate: true, ..matrix(scope, &[(module, experts)], x.width, has_bias) };
        let router = self.g.matrix(router);
        self.g.linear(router, x)
    }

    /// `scope` is where MLX keeps them, and `chosen_key` says how many a token takes.
    pub fn experts(
        &mut self,
        scope: &str,
        stacking: Stacking,
        width: usize,
        has_bias: bool,
        chosen_key: &str,
    ) -> Result<Experts, ModelError> {
        let chosen = self.config.count(chosen_key, None)?;
        if chosen > stacking.count {
            return Err(self
                .config
                .damaged(format!("`{chosen_key}` is more than there are experts")));
        }
        let gated =
            matrix(scope, &[("gate_proj", width), ("up_proj", width)], self.hidden, has_bias);
        let down = matrix(scope, &[("down_proj", self.hidden)], width, has_bias);
        let matrices = [Matrix { gating: Some(self.gating), ..gated }, down]
            .map(|matrix| self.g.matrix(Matrix { experts: Some(stacking.clone()), ..matrix }));
        Ok(Experts { matrices, chosen, renormalized: true, gains: None })
    }

    /// Qwen's mixture of experts.
    pub fn sparse_mlp(&mut self, scope: &str, x: Value) -> Built {
        let count = self.config.count("num_experts", self.config.get("num_local_experts")?)?;
        let stacking =
            Stacking { count, makers_scope: format!("{scope}.experts"), interleaved: false };
        let width = self.config.width("moe_intermediate_size")?;
        let mut experts = self.experts(
            &format!("{scope}.switch_mlp"),
            stacking,
            width,
            false,
            "num_experts_per_tok",
        )?;
        experts.renormalized = self.config.is_on("norm_topk_prob")?;
        let scores = self.router(scope, "gate", count, false, x);
        Ok(self.g.node(Op::Experts(experts), &[x, scores], x.width))
    }
}
