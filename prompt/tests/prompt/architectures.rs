//! What configs leave out or state in their own ways. `engine/tests/families` checks the logits.

use std::path::Path;

use prompt::{
    FAMILIES, Footprint, ModelConfig,
    model::{Layer, Op},
};
use serde_json::{Value, json};

use crate::config::llama;

fn parse(config: &Value) -> ModelConfig {
    ModelConfig::parse(&config.to_string(), Path::new("config.json")).unwrap()
}

fn sliding_layers(config: &ModelConfig) -> Vec<usize> {
    let layers = config.graph.layers.iter().enumerate();
    layers
        .filter(|(_, layer)| matches!(layer, Layer::Attention { sliding: true, .. }))
        .map(|(index, _)| index)
        .collect()
}

fn gemma3() -> ModelConfig {
    parse(
        &json!({"model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"], "text_config": {
            "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        }}),
    )
}

#[test]
fn a_gemma3_config_without_head_counts_gets_its_makers_defaults() {
    let config = gemma3();
    assert_eq!(
        config.graph.layers[5],
        Layer::Attention { kv_heads: 4, head_size: 256, sliding: false }
    );
    assert_eq!((config.vocabulary, sliding_layers(&config).len()), (262_208, 29));
    assert!(
        config
            .graph
            .nodes
            .iter()
            .any(|node| matches!(node.op, Op::Attention(a) if a.query_heads == 8))
    );
    // Only the global layers are scaled.
    let fastest: Vec<f32> =
        config.graph.ropes.iter().map(|rope| rope.inverse_frequencies[0]).collect();
    assert_eq!(fastest, [1.0, 0.125]);
}

#[test]
fn layers_slide_where_their_makers_slide_them() {
    for (changes, want) in [
        (json!({"sliding_window": 64}), 0..0),
        (json!({"model_type": "mistral"}), 0..16),
        (json!({"model_type": "mistral", "sliding_window": null}), 0..0),
        (json!({"model_type": "phi3", "sliding_window": 2047}), 0..16),
        (json!({"model_type": "phi3", "sliding_window": 262_144}), 0..0),
        (json!({"model_type": "qwen2", "sliding_window": 64, "max_window_layers": 12}), 0..0),
        (
            json!({"model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 12}),
            12..16,
        ),
    ] {
        assert_eq!(
            sliding_layers(&llama(changes.clone()).unwrap()),
            want.collect::<Vec<_>>(),
            "{changes}"
        );
    }
}

#[test]
fn yarn_blends_between_fractional_pairs_unless_it_is_to_truncate() {
    let pair_17 = |truncate: bool| {
        let scaling = json!({"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": truncate});
        let rope = llama(json!({"rope_theta": 150_000, "rope_scaling": scaling}))
            .unwrap()
            .graph
            .ropes
            .remove(0);
        assert!((rope.magnitude - 1.346_573_6).abs() < 1e-6);
        rope.inverse_frequencies[17] / 150_000f32.powf(-17.0 / 32.0)
    };
    // The blend runs from pair 8 to 18, or from 8.093 to 17.398.
    assert!((pair_17(true) - 0.128_125).abs() < 1e-4 && (pair_17(false) - 0.0727).abs() < 1e-4);
}

#[test]
fn layers_that_share_keys_run_only_for_the_rows_that_are_wanted() {
    let mut layer_types = ["sliding_attention"; 16];
    (layer_types[3], layer_types[15]) = ("full_attention", "full_attention");
    let global = json!({"03": {"head_dim": 512}, "15": {"head_dim": 512}});
    let changes = json!({"model_type": "gemma4_text", "num_kv_shared_layers": 10, "layer_types": layer_types, "per_layer_config": global});
    let graph = llama(changes).unwrap().graph;
    let attending = graph.nodes.iter().filter(|node| matches!(node.op, Op::Attention(_)));
    assert_eq!(
        attending.map(|node| node.wanted_only).collect::<Vec<_>>(),
        (0..16).map(|layer| layer >= 6).collect::<Vec<_>>()
    );
    assert_eq!(graph.layers[3], Layer::Attention { kv_heads: 8, head_size: 512, sliding: false });
}

#[test]
fn rings_and_states_stop_growing() {
    let qwen = llama(json!({"model_type": "qwen3_5"})).unwrap();
    for (config, growing_layers, kv_heads) in [(gemma3(), 5, 4), (qwen, 4, 8)] {
        let footprint = Footprint::of(&config, 4);
        let more = footprint.cache(20_001) - footprint.cache(20_000);
        assert_eq!(more, growing_layers * kv_heads * 2 * (256 * 2 + 4));
        assert!(footprint.cache(20_000) > more * 20_000);
    }
}

#[test]
fn no_number_in_a_config_makes_reading_it_panic() {
    let folders =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../engine/tests/data/families"))
            .unwrap();
    let (mut accepted, mut refused) = (0, 0);
    for folder in folders {
        let text = std::fs::read_to_string(folder.unwrap().path().join("config.json")).unwrap();
        for (at, _) in text.match_indices(": ") {
            let end = at + text[at..].find([',', '}']).unwrap();
            for value in
                ["0", "1", "-1", "1024", "1048576", "18446744073709551615", "1e308", "null", "[]"]
            {
                match ModelConfig::parse(
                    &format!("{}: {value}{}", &text[..at], &text[end..]),
                    Path::new("config.json"),
                ) {
                    Ok(config) => {
                        accepted += u64::from(
                            Footprint::of(&config, 16).total(usize::MAX) > 0
                                && config.parameters() > 0,
                        )
                    }
                    Err(_) => refused += 1,
                }
            }
        }
    }
    assert!(accepted > FAMILIES.len() as u64 && refused > 1000);
}
