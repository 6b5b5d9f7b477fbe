use std::{
    fs,
    path::{Path, PathBuf},
};

use engine::{
    backend::{
        Backend, Feed, LoadOptions, StepOptions, cpu::CpuBackend, portable::PortableBackend,
    },
    model::Blueprint,
};
use kernels::Isa;
use mlx_bridge::{Array, runtime::try_has_gpu};
use prompt::ModelConfig;
use safetensors::SafeTensors;

/// The reference keeps the logits of steps up to this long.
const LONGEST_KEPT: usize = 13;
/// Mean KL divergences.
pub const QUANTIZED_BOUND: f64 = 0.004;
const FLOAT_BOUND: f64 = 0.0005;

pub struct Case {
    pub name: String,
    pub folder: PathBuf,
    pub config: ModelConfig,
    pub tokens: Vec<u32>,
    /// Prefill, decode, a prefill that wraps every ring, and decode again.
    pub steps: Vec<usize>,
    pub logits: Vec<f32>,
    /// The config's keys that matter.
    pub features: Vec<String>,
}

/// Those in a folder of `tests/data`.
pub fn cases(kind: &str) -> Vec<Case> {
    let folders =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(kind)).unwrap();
    let mut cases: Vec<_> = folders.map(|entry| Case::read(entry.unwrap().path())).collect();
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    assert!(!cases.is_empty());
    cases
}

impl Case {
    fn read(folder: PathBuf) -> Self {
        let bytes = fs::read(folder.join("expected.safetensors")).unwrap();
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let words = |name| {
            file.tensor(name).unwrap().data().as_chunks().0.iter().copied().map(u32::from_le_bytes)
        };
        let notes = SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap();
        Self {
            name: folder.file_name().unwrap().to_string_lossy().into(),
            config: ModelConfig::read(&folder).unwrap(),
            tokens: words("tokens").collect(),
            steps: words("steps").map(|step| step as usize).collect(),
            logits: words("logits").map(f32::from_bits).collect(),
            features: notes["features"].split_whitespace().map(String::from).collect(),
            folder,
        }
    }

    pub fn load<B: Backend>(&self, config: &ModelConfig, bits: u8, isa: Isa) -> engine::Result<B> {
        B::load(Blueprint::read(&self.folder, config, bits)?, &LoadOptions::new(isa, 1)?, &mut ())
    }

    /// The logits of `steps`, but for those longer than `longest`.
    pub fn run<B: Backend>(&self, backend: &B, steps: &[usize], longest: usize) -> Vec<f32> {
        let (mut cache, mut tokens, mut kept) = (backend.new_cache(), &self.tokens[..], Vec::new());
        for &step in steps {
            let tokens = Array::try_from_slice(tokens.split_off(..step).unwrap(), &[step]).unwrap();
            let feed = Feed {
                cache: &mut cache,
                tokens,
                wanted: if step <= longest { 0..step } else { 0..1 },
            };
            let logits = backend.forward(&mut [feed], &StepOptions::default()).unwrap();
            kept.extend(
                logits.try_to_vec::<f32>().unwrap().into_iter().filter(|_| step <= longest),
            );
        }
        kept
    }

    /// As stored: the portable form to 1e-4, and the kernels on every instruction set within their bound.
    pub fn check(&self) {
        let bits = self.config.run_bits(self.config.quantization.is_none().then_some(16)).unwrap();
        let portable: PortableBackend = self.load(&self.config, bits, Isa::best()).unwrap();
        let got = self.run(&portable, &self.steps, LONGEST_KEPT);
        let difference = largest_difference(&got, &self.logits);
        println!("{}: portable {difference:.1e}", self.name);
        // A GPU computes in 16 bits.
        let close = if try_has_gpu().unwrap() {
            self.divergence(&got, &self.logits) < 0.02
        } else {
            difference < 1e-4
        };
        assert!(close && got.len() == self.logits.len(), "{}: {difference}", self.name);
        for isa in Isa::available() {
            let cpu: CpuBackend = self.load(&self.config, bits, isa).unwrap();
            let divergence =
                self.divergence(&self.run(&cpu, &self.steps, LONGEST_KEPT), &self.logits);
            println!("{}: {} {divergence:.1e}", self.name, isa.name());
            let bound = if bits == 16 { FLOAT_BOUND } else { QUANTIZED_BOUND };
            assert!(divergence <= bound, "{}, {}: {divergence}", self.name, isa.name());
        }
    }

    /// The mean of KL(want ‖ got).
    pub fn divergence(&self, got: &[f32], want: &[f32]) -> f64 {
        assert_eq!(got.len(), want.len());
        let log_probabilities = |logits: &[f32]| -> Vec<f64> {
            let normalized = |row: &[f32]| {
                let total = row.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
                row.iter().map(|&logit| f64::from(logit) - total).collect::<Vec<_>>()
            };
            logits.chunks(self.config.vocabulary).flat_map(normalized).collect()
        };
        let terms = log_probabilities(want)
            .into_iter()
            .zip(log_probabilities(got))
            .map(|(want, got)| want.exp() * (want - got));
        terms.sum::<f64>() / (got.len() / self.config.vocabulary) as f64
    }
}

/// NaN counts as the largest.
pub fn largest_difference(got: &[f32], want: &[f32]) -> f32 {
    got.iter().zip(want).map(|(got, want)| (got - want).abs()).max_by(f32::total_cmp).unwrap()
}
