use std::path::Path;

use prompt::{ChatFormat, ModelConfig, ModelError, model::Layer, weight_files};
use serde_json::{Value, json};

use crate::folders::{SMOL_FOLDER, folder};

/// The shape of Llama 3.2 1B, with `changes`.
pub fn llama(changes: Value) -> Result<ModelConfig, ModelError> {
    let mut config = json!({
        "model_type": "llama", "hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128_256,
        "num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8,
        "max_position_embeddings": 131_072, "tie_word_embeddings": true,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    ModelConfig::parse(&config.to_string(), Path::new("config.json"))
}

#[test]
fn the_real_model_has_its_published_shape() {
    let c = ModelConfig::read(&SMOL_FOLDER).unwrap();
    assert_eq!((c.vocabulary, c.max_positions, c.graph.norm_eps), (49_152, 8192, 1e-5));
    assert_eq!(
        c.graph.layers,
        [Layer::Attention { kv_heads: 3, head_size: 64, sliding: false }; 30]
    );
    assert_eq!(c.parameters(), 134_479_872);
    // Five a layer, the embedding, the head, and two that drop the rows whose logits are not wanted.
    assert_eq!(c.graph.nodes.len(), 5 * 30 + 4);
}

#[test]
fn what_we_do_not_implement_is_refused_by_name() {
    for (changes, name) in [
        (json!({"model_type": "gemma2"}), "gemma2"),
        (json!({"model_type": "mistral3", "text_config": {"model_type": "mistral4"}}), "mistral4"),
        (json!({"attn_logit_softcapping": 50}), "attn_logit_softcapping"),
        (json!({"use_bidirectional_attention": true}), "use_bidirectional_attention"),
        (json!({"layer_types": ["full_attention"]}), "1 of 16 layers"),
        (json!({"architectures": ["LlamaForSequenceClassification"]}), "Classification"),
        (json!({"hidden_act": "gelu"}), "gelu"),
        (json!({"layer_types": vec!["mamba"; 16]}), "mamba"),
        (json!({"rope_scaling": {"type": "axial", "factor": 2}}), "axial"),
        (json!({"rope_parameters": {"rope_type": "longrope", "long_factor": [1]}}), "long_factor"),
        (json!({"rope_scaling": {"type": "linear", "factor": 0}}), "factor"),
        (json!({"rope_traditional": true}), "rope_traditional"),
        (json!({"partial_rotary_factor": 1.5}), "partial_rotary_factor"),
        (json!({"num_attention_heads": 0}), "num_attention_heads"),
        (json!({"num_hidden_layers": 1_000_000_000}), "num_hidden_layers"),
        (json!({"hidden_size": -1}), "hidden_size"),
        (json!({"vocab_size": null}), "vocab_size"),
        (json!({"num_key_value_heads": 5}), "num_key_value_heads"),
        (json!({"head_dim": 100}), "head_dim"),
        (json!({"intermediate_size": 1000}), "intermediate_size"),
        (json!({"head_dim": 1024}), "head_dim"),
    ] {
        let message = llama(changes).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains("config.json"), "{name}: {message}");
    }
}

#[test]
fn a_folder_that_is_no_model_says_why() {
    let message = |path: &Path| ModelConfig::read(path).unwrap_err().to_string();
    let gguf = folder(&[("chat.Q4_0.gguf", "")]);
    assert!(message(gguf.path()).contains("GGUF"));
    assert!(message(&gguf.path().join("chat.Q4_0.gguf")).contains("GGUF"));
    assert!(message(&gguf.path().join("gone")).ends_with("gone is missing"));
    assert!(message(folder(&[]).path()).ends_with("config.json is missing"));
    assert!(message(&SMOL_FOLDER.join("model.safetensors")).contains("is a file, not a"));
    assert!(
        message(folder(&[("config.json", "{\"mod")]).path()).contains("config.json is damaged")
    );
}

#[test]
fn a_file_in_another_encoding_or_left_in_git_lfs_is_named_as_such() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n";
    let cloned = folder(&[("tokenizer.json", pointer), ("model.safetensors", pointer)]);
    for error in [weight_files(cloned.path()).err(), ChatFormat::open(cloned.path()).err()] {
        assert!(error.unwrap().advice().contains("git lfs pull"));
    }
    std::fs::write(cloned.path().join("config.json"), b"\xff\xfe{\0}\0").unwrap();
    let message = ModelConfig::read(cloned.path()).unwrap_err().to_string();
    assert!(message.ends_with("config.json is damaged: it is not UTF-8 text"), "{message}");
}

#[test]
fn a_config_saved_on_windows_reads_the_same() {
    let text = std::fs::read_to_string(SMOL_FOLDER.join("config.json")).unwrap();
    let saved = folder(&[("config.json", &format!("\u{feff}{}", text.replace('\n', "\r\n")))]);
    assert_eq!(ModelConfig::read(saved.path()).unwrap(), ModelConfig::read(&SMOL_FOLDER).unwrap());
}

#[test]
fn rope_frequencies_follow_the_base_and_the_scaling() {
    let llama3 = json!({"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0,
                        "high_freq_factor": 4.0, "original_max_position_embeddings": 8192});
    for (changes, want) in [
        (json!({}), [1.0, 0.01, 1.333_521_5e-4]),
        (
            json!({"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
            [1.0, 1e-3, 1.539_926_5e-6],
        ),
        (json!({"rope_scaling": {"type": "linear", "factor": 4}}), [0.25, 0.0025, 3.333_803_7e-5]),
        (json!({"rope_theta": 5e5, "rope_scaling": llama3}), [1.0, 4.295_567e-4, 9.418_306e-8]),
    ] {
        let got = llama(changes).unwrap().graph.ropes.remove(0).inverse_frequencies;
        for (got, want) in [got[0], got[16], got[31]].into_iter().zip(want) {
            assert!((got / want - 1.0).abs() < 1e-5, "{got} is not {want}");
        }
    }
}

#[test]
fn floats_run_at_8_bits_and_quantized_weights_as_stored() {
    let bits =
        |config: &ModelConfig| [None, Some(4), Some(16), Some(5)].map(|b| config.run_bits(b).ok());
    assert_eq!(bits(&llama(json!({})).unwrap()), [Some(8), Some(4), Some(16), None]);
    let stored = llama(json!({"quantization": {"bits": 4, "group_size": 64}})).unwrap();
    assert_eq!(bits(&stored), [Some(4), Some(4), None, None]);
}
