use prompt::{ModelConfig, ModelError};

use super::graph::Builder;

pub fn build(config: &ModelConfig, g: &mut Builder) -> Result<(), ModelError> {
    let ModelConfig { hidden, intermediate, vocabulary, attention_bias, mlp_bias, .. } = *config;
    let (queries, keys) = (config.heads * config.head_dim, config.kv_heads * config.head_dim);

    let embedding = g.matrix("model", &[("embed_tokens", vocabulary)], hidden, false)?;
    let mut x = g.embed(embedding);
    for layer in 0..config.layers {
        let scope = format!("model.layers.{layer}");
        let (attention, mlp) = (format!("{scope}.self_attn"), format!("{scope}.mlp"));

        let norm = g.norm(&format!("{scope}.input_layernorm"))?;
        let qkv = g.matrix(
            &attention,
            &[("q_proj", queries), ("k_proj", keys), ("v_proj", keys)],
            hidden,
            attention_bias,
        )?;
        let qkv = g.normed_linear(norm, qkv, x);
        let mut attended = g.attention(qkv);
        if layer + 1 == config.layers {
            // Nothing from here on reaches the cache, so only rows whose logits are wanted go on.
            (x, attended) = (g.wanted_rows(x), g.wanted_rows(attended));
        }
        let output = g.matrix(&attention, &[("o_proj", hidden)], queries, attention_bias)?;
        x = g.linear_onto(x, output, attended);

        let norm = g.norm(&format!("{scope}.post_attention_layernorm"))?;
        let gate_and_up =
            g.gated_matrix(&mlp, ["gate_proj", "up_proj"], intermediate, hidden, mlp_bias)?;
        let activated = g.normed_linear(norm, gate_and_up, x);
        let down = g.matrix(&mlp, &[("down_proj", hidden)], intermediate, mlp_bias)?;
        x = g.linear_onto(x, down, activated);
    }

    let head = if config.tied_embeddings {
        embedding
    } else {
        g.matrix("", &[("lm_head", vocabulary)], hidden, false)?
    };
    let norm = g.norm("model.norm")?;
    g.normed_linear(norm, head, x);
    Ok(())
}
