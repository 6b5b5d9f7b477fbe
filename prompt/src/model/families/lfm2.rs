//! LFM2: short gated convolutions, with attention in a few layers.

use crate::{
    ModelError,
    files::Settings,
    model::{
        Attention, Gating, Value,
        parts::{Built, Kind, Parts},
    },
};

pub const DEFAULTS: &str = r#"{"max_position_embeddings": 128000, "num_key_value_heads": 8, "norm_eps": 1e-5,
    "rope_theta": 1e6, "tie_word_embeddings": true, "conv_L_cache": 3, "block_multiple_of": 256,
    "block_ffn_dim_multiplier": 1, "block_auto_adjust_ff_dim": true}"#;

pub fn build(p: &mut Parts<'_>) -> Built {
    let width = feed_forward_width(p.config)?;
    let attending: Option<Vec<usize>> = p.config.get("full_attn_idxs")?;
    let kinds = p.kinds(Some("conv"), |layer| {
        if attending.as_ref().is_none_or(|layers| layers.contains(&layer)) {
            Kind::Full
        } else {
            Kind::Recurrent
        }
    })?;

    let mut x = p.embed("embed_tokens", p.hidden)?;
    for (layer, kind) in kinds.into_iter().enumerate() {
        let scope = format!("model.layers.{layer}");
        let h = p.norm(&scope, "operator_norm", x);
        let h = match kind {
            Kind::Recurrent => convolution(p, &format!("{scope}.conv"), h)?,
            _ => attention(p, &format!("{scope}.self_attn"), kind, h)?,
        };
        x = p.g.add(x, h);
        let h = p.norm(&scope, "ffn_norm", x);
        let h = p.gated(
            &format!("{scope}.feed_forward"),
            &[("w1", width), ("w3", width)],
            "w2",
            false,
            h,
        );
        x = p.g.add(x, h);
    }
    let x = p.norm("model", "embedding_norm", x);
    p.head(x)
}

fn convolution(p: &mut Parts<'_>, scope: &str, x: Value) -> Built {
    let (taps, has_bias) = (p.config.count("conv_L_cache", None)?, p.config.is_on("conv_bias")?);
    let [before, after, h] =
        p.linear(scope, &[("in_proj", 3 * p.hidden)], has_bias, x).split([p.hidden; 3]);
    let h = p.g.gate(Gating::Plain, before, h);
    let h = p.g.convolution(&format!("{scope}.conv"), taps, has_bias, false, h);
    let h = p.g.gate(Gating::Plain, after, h);
    Ok(p.linear(scope, &[("out_proj", p.hidden)], has_bias, h))
}

fn attention(p: &mut Parts<'_>, scope: &str, kind: Kind, x: Value) -> Built {
    let heads = p.heads()?;
    let qkv = p.qkv(scope, heads.widths(), false, x);
    let norms = p.head_norms(scope, ["q_layernorm", "k_layernorm"], heads.size);
    let attention = Attention { norms, ..p.attention(heads, kind)? };
    let h = p.attend(attention, &qkv);
    Ok(p.linear(scope, &[("out_proj", p.hidden)], false, h))
}

fn feed_forward_width(config: &Settings) -> Result<usize, ModelError> {
    let older = config.get::<usize>("block_ff_dim")?.is_some();
    let stated = config.large(if older { "block_ff_dim" } else { "intermediate_size" })?;
    if !config.is_on("block_auto_adjust_ff_dim")? {
        return Ok(stated);
    }
    let scaled =
        (2 * stated / 3) as f64 * config.positive("block_ffn_dim_multiplier", Some(1.0))?;
    Ok((scaled as u32 as usize).next_multiple_of(config.large("block_multiple_of")?))
}
