//! The architectures, by `model_type`.

mod decoder;
mod gemma4;
mod gpt_oss;
mod lfm2;
mod qwen3_5;

use self::decoder::{Norms, Options, PLAIN, QkNorm};
use super::parts::{Built, Parts};

pub struct Family {
    /// The first is its name.
    pub model_types: &'static [&'static str],
    /// What its makers' code takes for a key that a config leaves out, as JSON.
    pub(super) defaults: &'static str,
    pub(super) build: fn(&mut Parts<'_>) -> Built,
}

const QWEN3: Options = Options { qk_norm: QkNorm::EachHead, ..PLAIN };

pub const FAMILIES: &[Family] = &[
    Family {
        model_types: &["llama"],
        defaults: r#"{"max_position_embeddings": 2048}"#,
        build: |parts| decoder::build(parts, PLAIN),
    },
    Family {
        model_types: &["mistral"],
        defaults: r#"{"max_position_embeddings": 131072, "num_key_value_heads": 8,
            "use_sliding_window": true, "sliding_window": 4096}"#,
        build: |parts| decoder::build(parts, PLAIN),
    },
    Family {
        model_types: &["ministral3"],
        defaults: r#"{"max_position_embeddings": 262144, "num_key_value_heads": 8, "head_dim": 128,
            "rms_norm_eps": 1e-5, "use_sliding_window": true}"#,
        build: |parts| decoder::build(parts, PLAIN),
    },
    Family {
        model_types: &["qwen2"],
        defaults: r#"{"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}"#,
        build: |parts| decoder::build(parts, Options { qkv_bias: true, ..PLAIN }),
    },
    Family {
        model_types: &["qwen3"],
        defaults: r#"{"max_position_embeddings": 32768, "head_dim": 128, "sliding_window": 4096,
            "max_window_layers": 28}"#,
        build: |parts| decoder::build(parts, QWEN3),
    },
    Family {
        model_types: &["qwen3_moe"],
        defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 4, "sliding_window": 4096}"#,
        build: |parts| decoder::build(parts, Options { sparse: true, ..QWEN3 }),
    },
    Family {
        model_types: &["qwen3_5", "qwen3_5_text"],
        defaults: qwen3_5::DEFAULTS,
        build: |parts| qwen3_5::build(parts, false),
    },
    Family {
        model_types: &["qwen3_5_moe", "qwen3_5_moe_text"],
        defaults: qwen3_5::DEFAULTS,
        build: |parts| qwen3_5::build(parts, true),
    },
    Family {
        model_types: &["gemma3", "gemma3_text"],
        defaults: r#"{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
            "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
            "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072,
            "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
            "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4}"#,
        build: |parts| decoder::build(parts, Options { norms: Norms::Gemma, ..QWEN3 }),
    },
    Family {
        model_types: &["gemma4", "gemma4_text"],
        defaults: gemma4::DEFAULTS,
        build: gemma4::build,
    },
    Family { model_types: &["gpt_oss"], defaults: gpt_oss::DEFAULTS, build: gpt_oss::build },
    Family {
        model_types: &["phi3"],
        defaults: r#"{"max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "use_sliding_window": true}"#,
        build: |parts| decoder::build(parts, Options { joined: true, ..PLAIN }),
    },
    Family {
        model_types: &["smollm3"],
        defaults: r#"{"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6,
            "no_rope_layer_interval": 4, "tie_word_embeddings": true}"#,
        build: |parts| decoder::build(parts, PLAIN),
    },
    Family {
        model_types: &["granite"],
        defaults: r#"{"max_position_embeddings": 2048, "attention_multiplier": 1}"#,
        build: |parts| decoder::build(parts, PLAIN),
    },
    Family {
        model_types: &["olmo2"],
        defaults: r#"{"max_position_embeddings": 2048, "rms_norm_eps": 1e-5}"#,
        build: |parts| {
            decoder::build(
                parts,
                Options { norms: Norms::After, qk_norm: QkNorm::AllHeads, ..PLAIN },
            )
        },
    },
    Family { model_types: &["lfm2"], defaults: lfm2::DEFAULTS, build: lfm2::build },
];
