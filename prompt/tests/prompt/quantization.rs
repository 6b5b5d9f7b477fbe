use prompt::Footprint;
use serde_json::{Value, json};

use crate::config::llama;

/// Of the embedding, once packed.
fn bits_a_weight(mut changes: Value, inputs: u64, bits: u8) -> f64 {
    changes["hidden_size"] = inputs.into();
    changes["head_dim"] = 64.into();
    let mut weights = |rows: u64| {
        changes["vocab_size"] = rows.into();
        Footprint::of(&llama(changes.clone()).unwrap(), bits).weights
    };
    ((weights(64) - weights(32)) * 8) as f64 / (32 * inputs) as f64
}

#[test]
fn each_module_has_its_own_size() {
    for (own, inputs, want) in [
        (json!(true), 128, 4.5),
        (json!(false), 128, 16.0),
        (json!({"bits": 6, "group_size": 64}), 128, 8.5),
        (json!({"bits": 2, "group_size": 128}), 128, 4.25),
        (json!({"bits": 2, "group_size": 128}), 96, 16.0),
        (json!({"mode": "nvfp4"}), 128, 4.75),
        (json!({"mode": "mxfp8"}), 128, 8.5),
    ] {
        let section = json!({"bits": 4, "mode": "mxfp4", "language_model.model.embed_tokens": own});
        assert_eq!(bits_a_weight(json!({"quantization": section}), inputs, 4), want, "{own}");
    }
    assert_eq!([4, 16].map(|bits| bits_a_weight(json!({}), 96, bits)), [5.0, 16.0]);
}

#[test]
fn float32_doubles_the_weights_and_scales_that_stay_as_stored() {
    for key in ["dtype", "torch_dtype"] {
        let sizes = [8, 16].map(|bits| bits_a_weight(json!({key: "float32"}), 128, bits));
        assert_eq!(sizes, [8.5, 32.0]);
        let quantized = json!({key: "float32", "quantization": {"bits": 4}});
        assert_eq!(bits_a_weight(quantized, 128, 4), 5.0);
    }
}

#[test]
fn the_makers_of_gpt_oss_name_what_they_do_not_quantize() {
    for (scope, want) in [("model.*", 16.0), ("model.embed_tokens", 16.0), ("model.layers.*", 4.5)]
    {
        let section = json!({"quant_method": "mxfp4", "modules_to_not_convert": [scope]});
        assert_eq!(bits_a_weight(json!({"quantization_config": section}), 128, 4), want, "{scope}");
    }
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
        let message = llama(json!({"quantization_config": section})).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains("config.json"), "{name}: {message}");
    }
}
