//! Llama, and every family that differs from it only in options.

use half::bf16;

use crate::{
    ModelError,
    model::{
        Stored, Value,
        parts::{Built, Kind, Parts},
    },
};

/// What a family has that its config does not state.
#[derive(Clone, Copy)]
pub struct Options {
    pub norms: Norms,
    pub qk_norm: QkNorm,
    /// On the queries, keys and values, and not on the output.
    pub qkv_bias: bool,
    /// Whether the checkpoint has one module for q, k and v, and one for gate and up.
    pub joined: bool,
    pub sparse: bool,
}

pub const PLAIN: Options = Options {
    norms: Norms::Before,
    qk_norm: QkNorm::None,
    qkv_bias: false,
    joined: false,
    sparse: false,
};

/// Where a block's norm stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Norms {
    Before,
    After,
    /// On both sides and stored less 1, with the embedding scaled by the root of its width.
    Gemma,
}

#[derive(Clone, Copy, PartialEq)]
pub enum QkNorm {
    None,
    EachHead,
    AllHeads,
}

pub fn build(p: &mut Parts<'_>, options: Options) -> Built {
    let config = p.config;
    let mut embedding_scale = config.positive("embedding_multiplier", Some(1.0))?;
    if options.norms == Norms::Gemma {
        p.norms = Stored::LessOne;
        // It was trained with the factor rounded so.
        embedding_scale = bf16::from_f64((p.hidden as f64).sqrt()).to_f64();
    }
    let (input, attended) = (Some("input_layernorm"), Some("post_attention_layernorm"));
    let (unfed, fed) = (Some("pre_feedforward_layernorm"), Some("post_feedforward_layernorm"));
    let norms = match options.norms {
        Norms::Before => [(input, None), (attended, None)],
        Norms::After => [(None, attended), (None, fed)],
        Norms::Gemma => [(input, attended), (unfed, fed)],
    };
    let residual_scale = config.positive("residual_multiplier", Some(1.0))?;
    let rotated = rotated_layers(p)?;

    let embedded = p.embed("embed_tokens", p.hidden)?;
    let mut x = p.g.scale(embedded, embedding_scale);
    for (layer, kind) in kinds(p, &rotated)?.into_iter().enumerate() {
        let scope = format!("model.layers.{layer}");
        for (block, (before, after)) in norms.into_iter().enumerate() {
            let mut h = before.map_or(x, |norm| p.norm(&scope, norm, x));
            h = match block {
                0 => attention(p, options, &format!("{scope}.self_attn"), kind, rotated[layer], h)?,
                _ => feed_forward(p, options, &format!("{scope}.mlp"), layer, h)?,
            };
            h = after.map_or(h, |norm| p.norm(&scope, norm, h));
            h = p.g.scale(h, residual_scale);
            x = p.g.add(x, h);
        }
    }
    let x = p.norm("model", "norm", x);
    let logits = p.head(x)?;
    Ok(p.g.scale(logits, config.positive("logits_scaling", Some(1.0))?.recip()))
}

fn rotated_layers(p: &Parts<'_>) -> Result<Vec<bool>, ModelError> {
    // Despite its name, the list has a 1 for each layer that rotates.
    if let Some(list) = p.config.by_layer::<u8>("no_rope_layers", p.layers)? {
        return Ok(list.into_iter().map(|entry| entry != 0).collect());
    }
    let period = p.config.count("no_rope_layer_interval", Some(p.layers + 1))?;
    Ok((1..=p.layers).map(|ordinal| !ordinal.is_multiple_of(period)).collect())
}

fn kinds(p: &mut Parts<'_>, rotated: &[bool]) -> Result<Vec<Kind>, ModelError> {
    if p.config.get::<usize>("sliding_window_pattern")?.is_some() {
        return p.kinds(None, p.full_every("sliding_window_pattern", Kind::Sliding)?);
    }
    let slides =
        p.config.is_on("use_sliding_window")? && p.config.get::<usize>("sliding_window")?.is_some();
    let first: usize = p.config.get("max_window_layers")?.unwrap_or(0);
    // Where some layers do not rotate, those are the ones that slide.
    let all_rotate = !rotated.contains(&false);
    p.kinds(None, |layer| {
        if slides && layer >= first && (all_rotate || !rotated[layer]) {
            Kind::Sliding
        } else {
            Kind::Full
        }
    })
}

fn attention(
    p: &mut Parts<'_>,
    options: Options,
    scope: &str,
    kind: Kind,
    rotated: bool,
    x: Value,
) -> Built {
    let (config, heads) = (p.config, p.heads()?);
    let (widths, has_bias) = (heads.widths(), config.is_on("attention_bias")?);
    let [mut queries, mut keys, values] = match options.joined {
        true => p.linear(scope, &[("qkv_proj", widths.iter().sum())], false, x).split(widths),
        false => p.qkv(scope, widths, has_bias || options.qkv_bias, x),
    };
    let mut attention = p.attention(heads, kind)?;
    match options.qk_norm {
        QkNorm::None => {}
        QkNorm::EachHead => attention.norms = p.head_norms(scope, ["q_norm", "k_norm"], heads.size),
        QkNorm::AllHeads => {
            (queries, keys) = (p.norm(scope, "q_norm", queries), p.norm(scope, "k_norm", keys))
        }
    }
    let size = config.positive("query_pre_attn_scalar", Some(heads.size as f64))?;
    attention.scale = config.positive("attention_multiplier", Some(size.sqrt().recip()))? as f32;
    attention.rope = attention.rope.filter(|_| rotated);
    let attended = p.attend(attention, &[queries, keys, values]);
    Ok(p.linear(scope, &[("o_proj", p.hidden)], has_bias && !options.qkv_bias, attended))
}

fn feed_forward(p: &mut Parts<'_>, options: Options, scope: &str, layer: usize, x: Value) -> Built {
    let config = p.config;
    if options.sparse
        && (layer + 1).is_multiple_of(config.count("decoder_sparse_step", Some(1))?)
        && !config.get::<Vec<usize>>("mlp_only_layers")?.is_some_and(|dense| dense.contains(&layer))
    {
        return p.sparse_mlp(scope, x);
    }
    let width = config.width("intermediate_size")?;
    Ok(match options.joined {
        true => p.gated(scope, &[("gate_up_proj", 2 * width)], "down_proj", false, x),
        false => p.mlp(scope, width, config.is_on("mlp_bias")?, x),
    })
}
