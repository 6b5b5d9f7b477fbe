use prompt::{Footprint, ModelConfig, available_memory, fit};
use protocol::{Failure, FailureKind};
use serde_json::json;

use crate::{config::llama, folders::SMOL_FOLDER};

const GB: u64 = 1_000_000_000;

#[test]
fn the_footprint_at_16_bits_is_the_size_of_the_real_weights() {
    let config = ModelConfig::read(&SMOL_FOLDER).unwrap();
    let file = SMOL_FOLDER.join("model.safetensors").metadata().unwrap().len();
    let weights = |bits| Footprint::of(&config, bits).weights;
    assert!(file.abs_diff(weights(16)) < file / 1000);
    assert_eq!([weights(8) * 32, weights(4) * 32], [weights(16) * 17, weights(16) * 9]);
    assert_eq!(Footprint::of(&config, 8).kv_per_token, 30 * 3 * 2 * 132);
}

#[test]
fn the_context_is_the_least_of_the_models_own_32768_and_what_fits() {
    let long = llama(json!({})).unwrap();
    let short = llama(json!({"max_position_embeddings": 300})).unwrap();
    assert_eq!(fit(&long, 8, None, 64 * GB), Ok(32_768));
    assert_eq!(fit(&long, 8, Some(100_000), 64 * GB), Ok(100_000));
    assert_eq!(fit(&short, 8, None, 64 * GB), Ok(300));
    assert_eq!(fit(&short, 8, Some(usize::MAX), 64 * GB), Ok(300));
    assert_eq!(fit(&long, 8, None, Footprint::of(&long, 8).total(5000)), Ok(4864));
}

#[test]
fn a_refusal_gives_both_sizes_and_advice_that_works() {
    let config = llama(json!({})).unwrap();
    let refusal = fit(&config, 8, Some(32_768), 2 * GB).unwrap_err();
    assert!(fit(&config, 8, refusal.smaller_context, 2 * GB).is_ok());
    assert!(fit(&config, refusal.fewer_bits.unwrap(), Some(32_768), 2 * GB).is_ok());
    let failure = Failure::from(refusal);
    assert!(failure.message.contains("2.6 GB") && failure.message.contains("2.0 GB"), "{failure}");
    assert_eq!((failure.kind, failure.setting.as_deref()), (FailureKind::Memory, Some("context")));

    let advice = |available| fit(&config, 8, None, available).unwrap_err().advice();
    assert_eq!(advice(GB), "It would fit at 4 bits.");
    assert!(advice(0).contains("smaller model"));
}

#[test]
fn a_quantized_checkpoint_is_never_offered_at_other_bits() {
    let config = llama(json!({"quantization": {"bits": 8, "group_size": 64}})).unwrap();
    assert_eq!(fit(&config, 8, None, GB).unwrap_err().fewer_bits, None);
}

#[test]
fn available_memory_is_known() {
    assert!((GB / 10..100_000 * GB).contains(&available_memory()));
}
