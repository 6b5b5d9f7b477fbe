use std::{fs, path::Path};

use crate::{
    CONFIG, Footprint, ModelError, Quantization, Rope,
    files::{Settings, read_text},
    weights::{file_names, foreign_format},
};

/// Far above any published model, and low enough that products of sizes fit in 64 bits.
const MAX_WIDTH: usize = 1 << 20;
const MAX_COUNT: usize = 1 << 10;
const MAX_POSITIONS: usize = 1 << 30;
const MAX_HEAD_DIM: usize = 256;

/// The shape of a Llama-family model, from its `config.json`.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfig {
    pub hidden: usize,
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub intermediate: usize,
    pub vocabulary: usize,
    pub max_positions: usize,
    pub norm_eps: f32,
    pub tied_embeddings: bool,
    pub attention_bias: bool,
    pub mlp_bias: bool,
    pub rope: Rope,
    pub quantization: Option<Quantization>,
}

impl ModelConfig {
    pub fn read(folder: &Path) -> Result<Self, ModelError> {
        let file = folder.join(CONFIG);
        if fs::metadata(folder).map_err(|cause| ModelError::io(folder, cause))?.is_file() {
            let what = foreign_format(&[folder.to_string_lossy()]);
            let what = what.unwrap_or("a single file in place of a model's folder");
            return Err(ModelError::unsupported(folder, what));
        }
        match read_text(&file) {
            Err(missing @ ModelError::Missing(_)) => Err(foreign_format(&file_names(folder)?)
                .map_or(missing, |format| ModelError::unsupported(folder, format))),
            text => Self::parse(&text?, &file),
        }
    }

    /// `file` is what errors call the text.
    pub fn parse(json: &str, file: &Path) -> Result<Self, ModelError> {
        let config = Settings::parse(json, file)?;
        refuse_other_architectures(&config)?;
        let size = |key: &str, default: Option<usize>, most: usize| {
            let value = config.get(key)?.or(default).map_or_else(|| config.require(key), Ok)?;
            let refusal = || config.unsupported(format!("`{key}` of {value}"));
            (1..=most).contains(&value).then_some(value).ok_or_else(refusal)
        };
        let flag = |key| config.get(key).map(|value| value.unwrap_or(false));

        let hidden = size("hidden_size", None, MAX_WIDTH)?;
        let heads = size("num_attention_heads", None, MAX_COUNT)?;
        let kv_heads = size("num_key_value_heads", Some(heads), MAX_COUNT)?;
        let head_dim = size("head_dim", Some(hidden / heads), MAX_HEAD_DIM)?;
        if heads % kv_heads != 0 {
            let what = format!("`num_key_value_heads` of {kv_heads} with {heads} attention heads");
            return Err(config.unsupported(what));
        }
        let intermediate = size("intermediate_size", None, MAX_WIDTH)?;
        // The kernels work on whole blocks.
        for (name, width, block) in [
            ("`head_dim`", head_dim, 16),
            ("`hidden_size`", hidden, 32),
            ("`intermediate_size`", intermediate, 32),
            ("the heads' joint width", heads * head_dim, 32),
        ] {
            if width % block != 0 {
                let what = format!("{name} of {width}, which is no multiple of {block},");
                return Err(config.unsupported(what));
            }
        }
        Ok(Self {
            hidden,
            layers: size("num_hidden_layers", None, MAX_COUNT)?,
            heads,
            kv_heads,
            head_dim,
            intermediate,
            vocabulary: size("vocab_size", None, MAX_WIDTH)?,
            max_positions: size("max_position_embeddings", Some(2048), MAX_POSITIONS)?,
            norm_eps: config.positive("rms_norm_eps", Some(1e-6))? as f32,
            tied_embeddings: flag("tie_word_embeddings")?,
            attention_bias: flag("attention_bias")?,
            mlp_bias: flag("mlp_bias")?,
            rope: Rope::read(&config)?,
            quantization: Quantization::read(&config)?,
        })
    }

    /// The number of weights in its matrices.
    pub fn parameters(&self) -> u64 {
        Footprint::of(&Self { quantization: None, ..self.clone() }, 16).weights / 2
    }

    /// The precision to run at: a quantized checkpoint as stored, a float one at 8 bits unless asked.
    pub fn run_bits(&self, requested: Option<u8>) -> Result<u8, ModelError> {
        match (self.quantization.as_ref().map(Quantization::bits), requested) {
            (stored, None) => Ok(stored.unwrap_or(8)),
            (Some(stored), Some(requested)) if stored != requested => {
                Err(ModelError::StoredBits { stored, requested })
            }
            (_, Some(bits @ (4 | 8 | 16))) => Ok(bits),
            (_, Some(bits)) => Err(ModelError::UnknownBits(bits)),
        }
    }
}

fn refuse_other_architectures(config: &Settings) -> Result<(), ModelError> {
    let family: &str = config.require("model_type")?;
    if family != "llama" {
        return Err(config.unsupported(format!("the `{family}` architecture")));
    }
    // Classifiers and reward models share the model type, but have no head that predicts tokens.
    let classes: Vec<&str> = config.get("architectures")?.unwrap_or_default();
    if let Some(class) = classes.iter().find(|class| !class.ends_with("ForCausalLM")) {
        return Err(config.unsupported(format!("the `{class}` architecture")));
    }
    if let Some(name) = config.get("hidden_act")?.filter(|name| !["silu", "swish"].contains(name)) {
        return Err(config.unsupported(format!("the `{name}` activation")));
    }
    let layers: Vec<&str> = config.get("layer_types")?.unwrap_or_default();
    match layers.iter().find(|&&kind| kind != "full_attention") {
        Some(kind) => Err(config.unsupported(format!("the `{kind}` layer type"))),
        None => Ok(()),
    }
}
