use std::{fs, path::Path};

use crate::{
    CONFIG, ModelError, Quantization,
    files::{Settings, read_text},
    model::{self, Graph},
    weights::{file_names, foreign_format},
};

/// Whisper's and Kokoro's.
const SPEECH_TYPES: [&str; 2] = ["whisper", "style_text_to_speech_2"];

/// What a model's `config.json` says of it.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfig {
    pub vocabulary: usize,
    pub max_positions: usize,
    pub quantization: Option<Quantization>,
    /// Of each of the checkpoint's floats, be it a weight or a scale.
    pub(crate) float_bytes: u64,
    pub graph: Graph,
}

impl ModelConfig {
    pub fn read(folder: &Path) -> Result<Self, ModelError> {
        let file = folder.join(CONFIG);
        if fs::metadata(folder).map_err(|cause| ModelError::io(folder, cause))?.is_file() {
            return Err(match foreign_format(&[folder.to_string_lossy()]) {
                Some(format) => ModelError::unsupported(folder, format),
                None => ModelError::NotAFolder(folder.to_owned()),
            });
        }
        match read_text(&file) {
            // Kokoro needs no config, so none is downloaded.
            Err(ModelError::Missing(_)) if folder.join("voices").is_dir() => {
                Err(ModelError::Speech(folder.to_owned()))
            }
            Err(missing @ ModelError::Missing(_)) => Err(foreign_format(&file_names(folder)?)
                .map_or(missing, |format| ModelError::unsupported(folder, format))),
            text => Self::parse(&text?, &file),
        }
    }

    /// `file` is what errors call the text.
    pub fn parse(json: &str, file: &Path) -> Result<Self, ModelError> {
        let config = Settings::parse(json, file)?;
        if SPEECH_TYPES.contains(&config.require("model_type")?) {
            return Err(ModelError::Speech(file.parent().unwrap_or(file).to_owned()));
        }
        let (family, text) = model::text_model(&config)?;
        let dtype = [&config, &text].into_iter().find_map(|settings| {
            ["dtype", "torch_dtype"].into_iter().find_map(|key| settings.values.get(key)?.as_str())
        });
        Ok(Self {
            float_bytes: if dtype == Some("float32") { 4 } else { 2 },
            quantization: Quantization::read(&config)?,
            vocabulary: text.large("vocab_size")?,
            max_positions: text.positions("max_position_embeddings")?,
            graph: family.graph(&text)?,
        })
    }

    /// The number of weights in its matrices.
    pub fn parameters(&self) -> u64 {
        let weights = self
            .graph
            .matrices
            .iter()
            .map(|matrix| (matrix.rows() * matrix.inputs * matrix.copies()) as u64);
        weights.fold(0, u64::saturating_add)
    }

    pub fn run_bits(&self, requested: Option<u8>) -> Result<u8, ModelError> {
        run_bits(self.quantization.as_ref().map(Quantization::bits), requested)
    }
}

/// The precision to run at: a quantized checkpoint as stored, a float one at 8 bits unless asked.
pub fn run_bits(stored: Option<u8>, requested: Option<u8>) -> Result<u8, ModelError> {
    match (stored, requested) {
        (stored, None) => Ok(stored.unwrap_or(8)),
        (Some(stored), Some(requested)) if stored == requested => Ok(stored),
        (Some(stored), Some(requested)) => Err(ModelError::StoredBits { stored, requested }),
        (None, Some(bits @ (4 | 8 | 16))) => Ok(bits),
        (None, Some(bits)) => Err(ModelError::UnknownBits(bits)),
    }
}
