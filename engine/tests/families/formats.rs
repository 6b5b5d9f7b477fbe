use std::fs;

use engine::model::{Blueprint, Matrix};
use prompt::{CONFIG, Footprint, ModelConfig};

use crate::case::{Case, cases};

#[test]
fn every_weight_format_matches_mlx_lm() {
    cases("formats").iter().for_each(Case::check);
}

#[test]
fn packed_weights_take_what_the_config_foretold() {
    // The others are so narrow that they are mostly padding.
    for case in cases("formats").iter().filter(|case| case.name.starts_with("affine")) {
        let bits = case.config.run_bits(None).unwrap();
        let matrices = Blueprint::read(&case.folder, &case.config, bits).unwrap().matrices;
        let packed: usize = matrices.iter().map(Matrix::packed_bytes).sum();
        let foretold = Footprint::of(&case.config, bits).weights as usize;
        let most = foretold * 11 / 10;
        assert!((foretold..=most).contains(&packed), "{}: {packed} for {foretold}", case.name);
    }
}

#[test]
fn tensors_that_fit_no_format_are_named() {
    let case = cases("formats").into_iter().find(|case| case.name == "mxfp4").unwrap();
    let file = case.folder.join(CONFIG);
    let json = fs::read_to_string(&file).unwrap().replace("\"head_dim\": 16", "\"head_dim\": 32");
    let refusal = Blueprint::read(&case.folder, &ModelConfig::parse(&json, &file).unwrap(), 4);
    let message = refusal.err().unwrap().to_string();
    assert!(message.contains("q_proj.weight") && message.contains("[128, 32]"), "{message}");
}
