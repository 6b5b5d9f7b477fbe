//! Gemma 4: sliding and global layers with heads of their own sizes, last layers that reuse earlier keys
//! and values, an embedding for each layer, and experts beside the dense block.

use crate::{
    ModelError,
    model::{
        Attention, Experts, Op, Stacking, Value, Vector,
        parts::{Built, Heads, Kind, Parts},
    },
};

pub const DEFAULTS: &str = r#"{"vocab_size": 262144, "num_attention_heads": 8, "num_key_value_heads": 4,
    "head_dim": 256, "global_head_dim": 512, "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131072, "tie_word_embeddings": true, "sliding_window": 512,
    "sliding_window_pattern": 6, "hidden_size_per_layer_input": 256, "rope_parameters": {
        "sliding_attention": {"rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25}}}"#;

pub fn build(p: &mut Parts<'_>) -> Built {
    let config = p.config;
    let first_sharing = p.layers.saturating_sub(config.get("num_kv_shared_layers")?.unwrap_or(0));
    let kinds = p.kinds(None, p.full_every("sliding_window_pattern", Kind::Sliding)?)?;
    let embedded = p.embed("embed_tokens", p.hidden)?;
    let mut x = p.g.scale(embedded, (p.hidden as f64).sqrt());
    let layer_inputs = layer_inputs(p, x)?;

    // The latest global layer and the latest sliding one that have keys and values of their own.
    let mut owners = [None; 2];
    for (layer, kind) in kinds.into_iter().enumerate() {
        let (scope, shares) = (format!("model.layers.{layer}"), layer >= first_sharing);
        let (own, heads) = (format!("{scope}.self_attn"), heads(p, layer, kind)?);
        let owner = &mut owners[usize::from(kind == Kind::Sliding)];
        let h = p.norm(&scope, "input_layernorm", x);
        let h = match *owner {
            _ if !shares => {
                let (attention, qkv) = own_attention(p, &own, heads, kind, h)?;
                *owner = Some((attention, heads.size));
                p.attend(attention, &qkv)
            }
            Some((attention, size)) if size == heads.size => {
                let norms = [Some(p.norm_weight(&own, "q_norm", size)), None, None];
                let queries = p.linear(&own, &[("q_proj", heads.query * size)], false, h);
                p.attend(Attention { norms, ..attention }, &[queries])
            }
            _ => return Err(config.damaged(format!("layer {layer} has no earlier keys to share"))),
        };
        let h = p.linear(&own, &[("o_proj", p.hidden)], false, h);
        let h = p.norm(&scope, "post_attention_layernorm", h);
        x = p.g.add(x, h);

        let h = feed_forward(p, &scope, shares && config.is_on("use_double_wide_mlp")?, x)?;
        let h = p.norm(&scope, "post_feedforward_layernorm", h);
        x = p.g.add(x, h);

        if let Some(all) = layer_inputs {
            let width = all.width / p.layers;
            let gates = p.linear(&scope, &[("per_layer_input_gate", width)], false, x);
            let h = p.g.gate(p.gating, gates, all.split([layer * width, width])[1]);
            let h = p.linear(&scope, &[("per_layer_projection", p.hidden)], false, h);
            let h = p.norm(&scope, "post_per_layer_input_norm", h);
            x = p.g.add(x, h);
        }
        let factor = p.g.tensor(format!("{scope}.layer_scalar"), 1);
        x = p.g.node(Op::Scale { factor }, &[x], p.hidden);
    }
    let x = p.norm("model", "norm", x);
    p.head(x)
}

/// Each layer's own embedding of the token, side by side.
fn layer_inputs(p: &mut Parts<'_>, x: Value) -> Result<Option<Value>, ModelError> {
    let config = p.config;
    if config.get("hidden_size_per_layer_input")?.unwrap_or(0) == 0 {
        return Ok(None);
    }
    if config
        .get("vocab_size_per_layer_input")?
        .is_some_and(|own| Some(own) != config.large("vocab_size").ok())
    {
        return Err(config.unsupported("a `vocab_size_per_layer_input` of its own".to_owned()));
    }
    let width = config.width("hidden_size_per_layer_input")?;
    let embedded = p.embed("embed_tokens_per_layer", p.layers * width)?;
    let embedded = p.g.scale(embedded, (width as f64).sqrt());
    let h = p.linear("model", &[("per_layer_model_projection", embedded.width)], false, x);
    let h = p.g.scale(h, (p.hidden as f64).sqrt().recip());
    let weight = p.norm_weight("model", "per_layer_projection_norm", width);
    let h = p.g.node(Op::Norm { weight }, &[h], h.width);
    let both = p.g.add(embedded, h);
    Ok(Some(p.g.scale(both, 0.5f64.sqrt())))
}

fn heads(p: &Parts<'_>, layer: usize, kind: Kind) -> Result<Heads, ModelError> {
    let (config, mut heads) = (p.config, p.heads()?);
    // Newer configs list what differs by layer.
    if let Some(all) = config.section("per_layer_config")? {
        let key = all.values.keys().find(|key| key.parse() == Ok(layer));
        if let Some(own) = key.map(|key| all.section(key)).transpose()?.flatten() {
            if let Some(key) = own
                .values
                .keys()
                .find(|key| !["head_dim", "num_key_value_heads"].contains(&key.as_str()))
            {
                return Err(config.unsupported(format!("`{key}` in `per_layer_config`")));
            }
            heads.size = own.head_size("head_dim", Some(heads.size))?;
            heads.kv = own.shared_heads("num_key_value_heads", heads.kv, heads.query)?;
        }
    } else if kind == Kind::Full {
        heads.size = config.head_size("global_head_dim", Some(heads.size))?;
        if config.is_on("attention_k_eq_v")? {
            heads.kv = config.shared_heads("num_global_key_value_heads", heads.kv, heads.query)?;
        }
    }
    Ok(heads)
}

fn own_attention(
    p: &mut Parts<'_>,
    scope: &str,
    heads: Heads,
    kind: Kind,
    x: Value,
) -> Result<(Attention, [Value; 3]), ModelError> {
    if p.config.is_on("attention_bias")? {
        return Err(p.config.unsupported("`attention_bias`".to_owned()));
    }
    let qkv = if kind == Kind::Full && p.config.is_on("attention_k_eq_v")? {
        let [queries, keys, _] = heads.widths();
        let both = p.linear(scope, &[("q_proj", queries), ("k_proj", keys)], false, x);
        let [queries, keys] = both.split([queries, keys]);
        [queries, keys, keys]
    } else {
        p.qkv(scope, heads.widths(), false, x)
    };
    let mut norms = p.head_norms(scope, ["q_norm", "k_norm"], heads.size);
    norms[2] = Some(p.g.vector(Vector::Constant { value: 1.0, len: heads.size }));
    Ok((Attention { norms, scale: 1.0, ..p.attention(heads, kind)? }, qkv))
}

fn feed_forward(p: &mut Parts<'_>, scope: &str, double_wide: bool, x: Value) -> Built {
    let config = p.config;
    let width = config.width("intermediate_size")? << usize::from(double_wide);
    let h = p.norm(scope, "pre_feedforward_layernorm", x);
    let dense = p.mlp(&format!("{scope}.mlp"), width, false, h);
    if !config.is_on("enable_moe_block")? {
        return Ok(dense);
    }
    let (count, router) = (config.count("num_experts", None)?, format!("{scope}.router"));
    let weight = p.g.tensor(format!("{router}.scale"), p.hidden);
    let h = p.g.node(Op::Norm { weight }, &[x], p.hidden);
    let scores = p.router(&router, "proj", count, false, h);
    let scores = p.g.scale(scores, (p.hidden as f64).sqrt().recip());

    let stacking = Stacking { count, makers_scope: format!("{scope}.experts"), interleaved: false };
    let (stacked, width) =
        (format!("{scope}.experts.switch_glu"), config.width("moe_intermediate_size")?);
    let gains = Some(p.g.tensor(format!("{router}.per_expert_scale"), count));
    let experts =
        Experts { gains, ..p.experts(&stacked, stacking, width, false, "top_k_experts")? };
    let h = p.norm(scope, "pre_feedforward_layernorm_2", x);
    let sparse = p.g.node(Op::Experts(experts), &[h, scores], p.hidden);
    let dense = p.norm(scope, "post_feedforward_layernorm_1", dense);
    let sparse = p.norm(scope, "post_feedforward_layernorm_2", sparse);
    Ok(p.g.add(dense, sparse))
}
