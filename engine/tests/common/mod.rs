use std::path::{Path, PathBuf};

use engine::{
    backend::{Backend, LoadOptions, cpu::CpuBackend},
    model::Blueprint,
};
use kernels::Isa;
use prompt::ModelConfig;

pub fn real_model() -> PathBuf {
    hub::fetch("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap()
}

pub fn load(folder: &Path, bits: u8, isa: Isa) -> CpuBackend {
    let blueprint = Blueprint::read(folder, &ModelConfig::read(folder).unwrap(), bits).unwrap();
    CpuBackend::load(blueprint, &LoadOptions::new(isa, 2).unwrap(), &mut ()).unwrap()
}
