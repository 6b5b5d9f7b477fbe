//! gpt-oss: attention sinks, every second layer sliding, and experts with biases.

use crate::model::{
    Attention, Gating, Op, Stacking,
    parts::{Built, Kind, Parts},
};

pub const DEFAULTS: &str = r#"{"max_position_embeddings": 131072, "head_dim": 64, "rms_norm_eps": 1e-5,
    "attention_bias": true, "sliding_window": 128, "sliding_window_pattern": 2, "rope_theta": 150000,
    "num_experts_per_tok": 4, "swiglu_alpha": 1.702, "swiglu_limit": 7}"#;

pub fn build(p: &mut Parts<'_>) -> Built {
    let (config, heads) = (p.config, p.heads()?);
    p.gating = Gating::Clamped {
        steepness: config.positive("swiglu_alpha", None)? as f32,
        limit: config.positive("swiglu_limit", None)? as f32,
    };
    let (count, width) =
        (config.count("num_local_experts", None)?, config.width("intermediate_size")?);
    let has_bias = config.is_on("attention_bias")?;

    let mut x = p.embed("embed_tokens", p.hidden)?;
    let kinds = p.kinds(None, p.full_every("sliding_window_pattern", Kind::Sliding)?)?;
    for (layer, kind) in kinds.into_iter().enumerate() {
        let scope = format!("model.layers.{layer}");
        let (own, mlp) = (format!("{scope}.self_attn"), format!("{scope}.mlp"));

        let h = p.norm(&scope, "input_layernorm", x);
        let qkv = p.qkv(&own, heads.widths(), has_bias, h);
        let sinks = Some(p.g.tensor(format!("{own}.sinks"), heads.query));
        let attention = Attention { sinks, ..p.attention(heads, kind)? };
        let h = p.attend(attention, &qkv);
        let h = p.linear(&own, &[("o_proj", p.hidden)], has_bias, h);
        x = p.g.add(x, h);

        let h = p.norm(&scope, "post_attention_layernorm", x);
        let scores = p.router(&mlp, "router", count, true, h);
        let stacked = format!("{mlp}.experts");
        let stacking = Stacking { count, makers_scope: stacked.clone(), interleaved: true };
        let experts = p.experts(&stacked, stacking, width, true, "num_experts_per_tok")?;
        let h = p.g.node(Op::Experts(experts), &[h, scores], p.hidden);
        x = p.g.add(x, h);
    }
    let x = p.norm("model", "norm", x);
    p.head(x)
}
