use prompt::{ModelError, Quantization};
use serde_json::{Value, json};

use crate::config::llama;

const UP: &str = "model.layers.3.mlp.up_proj";

fn read(key: &str, section: Value) -> Result<Quantization, ModelError> {
    Ok(llama(json!({key: section}))?.quantization.unwrap())
}

fn bits_a_weight(quantization: &Quantization, module: &str, inputs: usize) -> f64 {
    (quantization.bytes(module, 16, inputs) * 8) as f64 / (16 * inputs) as f64
}

#[test]
fn each_module_has_its_own_size() {
    let section = json!({
        "bits": 4, "group_size": 32, "mode": "mxfp4", "lm_head": false, UP: true,
        "language_model.model.embed_tokens": {"bits": 6, "group_size": 64},
        "a": {"bits": 2, "group_size": 128}, "b": {"mode": "nvfp4"}, "c": {"mode": "mxfp8"},
    });
    let stored = read("quantization", section).unwrap();
    let sizes = [UP, "lm_head", "model.embed_tokens", "a", "b", "c"];
    assert_eq!(
        sizes.map(|path| bits_a_weight(&stored, path, 128)),
        [4.25, 16., 8.5, 4.25, 4.5, 8.25]
    );
    assert_eq!(bits_a_weight(&stored, "a", 96), 16.0);
    assert_eq!(bits_a_weight(&Quantization::at_load(4), UP, 96), 5.0);
    assert_eq!(bits_a_weight(&Quantization::at_load(16), UP, 96), 16.0);
}

#[test]
fn the_makers_of_gpt_oss_quantize_only_the_experts() {
    let section = json!({
        "quant_method": "mxfp4",
        "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"],
    });
    let stored = read("quantization_config", section).unwrap();
    let paths =
        ["model.layers.11.self_attn.q_proj", "lm_head", "model.layers.0.mlp.experts.down_proj"];
    assert_eq!(paths.map(|path| bits_a_weight(&stored, path, 2880)), [16.0, 16.0, 4.25]);
    assert_eq!(stored.bits(), 4);
}

#[test]
fn other_formats_are_refused_by_name() {
    for (section, name) in [
        (json!({"bits": 7, "group_size": 64}), "7-bit"),
        (json!({"bits": 4, "group_size": 16}), "groups of 16"),
        (json!({"bits": 4, "group_size": 64, "mode": "mxfp4"}), "groups of 64"),
        (json!({"bits": 4, "mode": "nf4"}), "nf4"),
        (json!({"bits": 4, "lm_head": {"bits": 12}}), "12-bit"),
        (json!({"quant_method": "gptq", "bits": 4}), "gptq"),
        (json!({"load_in_4bit": true}), "bits"),
    ] {
        let message = read("quantization_config", section).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains("config.json"), "{name}: {message}");
    }
}
