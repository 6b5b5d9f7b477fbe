use std::fs;

use engine::{
    backend::{Backend, LoadOptions, cpu::CpuBackend},
    model::{Blueprint, Matrix},
};
use fastrand::Rng;
use kernels::Isa;
use prompt::{CONFIG, Footprint, ModelConfig};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    case::{Case, cases},
    fuzz::{self, pick},
};

const WEIGHTS: &str = "model.safetensors";

#[test]
fn every_weight_format_matches_mlx_lm() {
    cases("formats").iter().for_each(Case::check);
}

#[test]
fn packed_weights_take_what_the_config_foretold() {
    for case in cases("formats") {
        let config = full_config(&case);
        for bits in [None, Some(4), Some(16)].into_iter().flat_map(|bits| config.run_bits(bits)) {
            let matrices = Blueprint::read(&case.folder, &config, bits).unwrap().matrices;
            let packed: usize = matrices.iter().map(Matrix::packed_bytes).sum();
            let foretold = Footprint::of(&config, bits).weights;
            assert_eq!(foretold, packed as u64, "{} at {bits} bits", case.name);
        }
    }
}

/// With what these configs leave unsaid: the type of the floats, and the modules that stay in them.
fn full_config(case: &Case) -> ModelConfig {
    let file = case.folder.join(CONFIG);
    let mut json: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
    json["dtype"] = if case.name.starts_with("f32") { "float32" } else { "bfloat16" }.into();
    if let Some(section) = json.get_mut("quantization") {
        let (header, _) = header_and_data(case);
        for module in header.keys().filter_map(|name| name.strip_suffix(".weight")) {
            if !header.contains_key(&format!("{module}.scales")) {
                section[module] = false.into();
            }
        }
    }
    ModelConfig::parse(&json.to_string(), &file).unwrap()
}

fn header_and_data(case: &Case) -> (Map<String, Value>, Vec<u8>) {
    let file = fs::read(case.folder.join(WEIGHTS)).unwrap();
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(usize::from_le_bytes(*length));
    (serde_json::from_slice(header).unwrap(), data.to_vec())
}

/// Mostly in ways that keep a tensor's size, which the safetensors library lets pass.
fn damage(random: &mut Rng, header: &mut Map<String, Value>) {
    let names: Vec<_> = header.keys().filter(|name| *name != "__metadata__").cloned().collect();
    let [name, other] = [(); 2].map(|()| pick(random, &names).clone());
    let mut shape = Vec::<u64>::deserialize(&header[&name]["shape"]).unwrap();
    match random.usize(..7) {
        0 => shape.reverse(),
        1 => shape.insert(random.usize(..=shape.len()), *pick(random, &[0, 1, 1, u64::MAX])),
        2 => shape = vec![shape.iter().fold(1, |all, &size| size.wrapping_mul(all))],
        3 | 4 => {
            header[&name]["dtype"] = (*pick(random, &["F16", "BF16", "F32", "U32", "U8"])).into()
        }
        _ => {
            (header[&name], header[&other]) = (header[&other].clone(), header[&name].clone());
            return;
        }
    }
    header[&name]["shape"] = shape.into();
}

#[test]
fn a_damaged_header_is_refused_by_name_or_loads() {
    let (all, folder) = (cases("formats"), tempfile::tempdir().unwrap());
    let (mut random, mut loaded) = (Rng::with_seed(1), 0);
    let options = LoadOptions::new(Isa::best(), 1).unwrap();
    for _ in 0..fuzz::cases(1000) {
        let case = pick(&mut random, &all);
        let (mut header, data) = header_and_data(case);
        (0..random.usize(1..3)).for_each(|_| damage(&mut random, &mut header));
        let header = serde_json::to_vec(&header).unwrap();
        let mut file = [&header.len().to_le_bytes(), &header[..], &data].concat();
        if random.usize(..5) == 0 {
            file[random.usize(..header.len())] = random.u8(..);
        }
        fs::write(folder.path().join(WEIGHTS), file).unwrap();
        match Blueprint::read(folder.path(), &case.config, case.config.run_bits(None).unwrap()) {
            Ok(blueprint) => {
                loaded += usize::from(CpuBackend::load(blueprint, &options, &mut ()).is_ok());
            }
            Err(error) => assert!(error.to_string().contains(folder.path().to_str().unwrap())),
        }
    }
    assert!(loaded > fuzz::cases(10), "only {loaded} loaded");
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
