//! Qwen3.5: the gated delta rule in most layers and gated attention in the rest, dense or with experts.

use crate::model::{
    Attention, DeltaRule, Gating, Layer, Op, Stored, Value,
    parts::{Built, Kind, Parts},
};

pub const DEFAULTS: &str = r#"{"max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25,
    "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_num_value_heads": 32, "norm_topk_prob": true}"#;

pub fn build(p: &mut Parts<'_>, sparse: bool) -> Built {
    if p.config.get("attn_output_gate")? == Some(false) {
        return Err(p.config.unsupported("attention without `attn_output_gate`".to_owned()));
    }
    if let Some(other) =
        p.config.get("output_gate_type")?.filter(|name| !["swish", "silu"].contains(name))
    {
        return Err(p.config.unsupported(format!("the `{other}` output gate")));
    }
    p.norms = Stored::LessOneByMakers;
    let kinds = p.kinds(
        Some("linear_attention"),
        p.full_every("full_attention_interval", Kind::Recurrent)?,
    )?;

    let mut x = p.embed("embed_tokens", p.hidden)?;
    for (layer, kind) in kinds.into_iter().enumerate() {
        let scope = format!("model.layers.{layer}");
        let h = p.norm(&scope, "input_layernorm", x);
        let h = match kind {
            Kind::Recurrent => delta_net(p, &format!("{scope}.linear_attn"), h)?,
            _ => attention(p, &format!("{scope}.self_attn"), kind, h)?,
        };
        x = p.g.add(x, h);

        let (h, mlp) = (p.norm(&scope, "post_attention_layernorm", x), format!("{scope}.mlp"));
        let h = if sparse {
            let width = p.config.width("shared_expert_intermediate_size")?;
            let shared = p.mlp(&format!("{mlp}.shared_expert"), width, false, h);
            let share = p.router(&mlp, "shared_expert_gate", 1, false, h);
            let shared = p.g.gate(Gating::Sigmoid, share, shared);
            x = p.g.add(x, shared);
            p.sparse_mlp(&mlp, h)?
        } else {
            p.mlp(&mlp, p.config.width("intermediate_size")?, false, h)
        };
        x = p.g.add(x, h);
    }
    let x = p.norm("model", "norm", x);
    p.head(x)
}

fn attention(p: &mut Parts<'_>, scope: &str, kind: Kind, x: Value) -> Built {
    let (heads, has_bias) = (p.heads()?, p.config.is_on("attention_bias")?);
    let [queries, keys, values] = heads.widths();
    let qkv = p.qkv(scope, [2 * queries, keys, values], has_bias, x);
    let norms = p.head_norms(scope, ["q_norm", "k_norm"], heads.size);
    let attention = Attention { norms, gated: true, ..p.attention(heads, kind)? };
    let h = p.attend(attention, &qkv);
    Ok(p.linear(scope, &[("o_proj", p.hidden)], has_bias, h))
}

fn delta_net(p: &mut Parts<'_>, scope: &str, x: Value) -> Built {
    let config = p.config;
    let heads = config.count("linear_num_value_heads", None)?;
    let key_heads = config.shared_heads("linear_num_key_heads", 16, heads)?;
    let key_size = config.head_size("linear_key_head_dim", None)?;
    let value_size = config.head_size("linear_value_head_dim", None)?;
    let (values, mixed) = (heads * value_size, 2 * key_heads * key_size + heads * value_size);

    let parts =
        [("in_proj_qkv", mixed), ("in_proj_z", values), ("in_proj_b", heads), ("in_proj_a", heads)];
    let [qkv, gates, controls] =
        p.linear(scope, &parts, false, x).split([mixed, values, 2 * heads]);
    let taps = config.count("linear_conv_kernel_dim", None)?;
    let qkv = p.g.convolution(&format!("{scope}.conv1d"), taps, false, true, qkv);
    let rule = DeltaRule {
        layer: p.g.layer(Layer::Recurrent { floats: values * key_size }),
        key_heads,
        key_size,
        value_size,
        log_decay_rates: p.g.tensor(format!("{scope}.A_log"), heads),
        step_biases: p.g.tensor(format!("{scope}.dt_bias"), heads),
    };
    let h = p.g.node(Op::DeltaRule(rule), &[qkv, controls], values);
    let weight = p.g.tensor(format!("{scope}.norm.weight"), value_size);
    let h = p.g.node(Op::Norm { weight }, &[h], values);
    let h = p.g.gate(Gating::Silu, gates, h);
    Ok(p.linear(scope, &[("out_proj", p.hidden)], false, h))
}
