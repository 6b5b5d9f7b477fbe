use std::path::Path;

use prompt::ModelError;
use serde::Deserialize;
use serde_json::Value;

use super::WINDOW_FRAMES;
use crate::files::read_json;

/// In every published size.
pub const HEAD_SIZE: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub width: usize,
    pub mel_bins: usize,
    pub vocabulary: usize,
    pub encoder: Stack,
    pub decoder: Stack,
}

#[derive(Clone, Copy, Debug)]
pub struct Stack {
    pub layers: usize,
    pub hidden: usize,
    pub positions: usize,
}

#[derive(Deserialize)]
struct Stored {
    activation_function: String,
    d_model: u16,
    num_mel_bins: u8,
    vocab_size: u32,
    encoder_layers: u8,
    encoder_attention_heads: u8,
    encoder_ffn_dim: u16,
    max_source_positions: u16,
    decoder_layers: u8,
    decoder_attention_heads: u8,
    decoder_ffn_dim: u16,
    max_target_positions: u16,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self, ModelError> {
        let file = &folder.join(prompt::CONFIG);
        let values: Value = read_json(file)?;
        if values["model_type"] != "whisper" {
            let what = format!("transcribing with the model type {}", values["model_type"]);
            return Err(ModelError::unsupported(file, what));
        }
        let stored = Stored::deserialize(&values).map_err(|e| ModelError::damaged(file, e))?;
        let stack = |layers: u8, hidden: u16, positions: u16| Stack {
            layers: layers.into(),
            hidden: hidden.into(),
            positions: positions.into(),
        };
        let config = Self {
            width: stored.d_model.into(),
            mel_bins: stored.num_mel_bins.into(),
            vocabulary: stored.vocab_size as usize,
            encoder: stack(
                stored.encoder_layers,
                stored.encoder_ffn_dim,
                stored.max_source_positions,
            ),
            decoder: stack(
                stored.decoder_layers,
                stored.decoder_ffn_dim,
                stored.max_target_positions,
            ),
        };
        let fits = |heads: u8| heads > 0 && usize::from(heads) * HEAD_SIZE == config.width;
        let is_whole = |stack: Stack| stack.hidden > 0 && stack.hidden.is_multiple_of(HEAD_SIZE);
        let checks = [
            ("activation_function", stored.activation_function == "gelu"),
            ("num_mel_bins", config.mel_bins > 0),
            ("encoder_attention_heads", fits(stored.encoder_attention_heads)),
            ("decoder_attention_heads", fits(stored.decoder_attention_heads)),
            ("encoder_ffn_dim", is_whole(config.encoder)),
            ("decoder_ffn_dim", is_whole(config.decoder)),
            ("max_source_positions", config.encoder.positions == WINDOW_FRAMES / 2),
            ("max_target_positions", config.decoder.positions > 3),
        ];
        match checks.into_iter().find(|(_, passed)| !passed) {
            Some((key, _)) => {
                Err(ModelError::unsupported(file, format!("`{key}` of {}", values[key])))
            }
            None => Ok(config),
        }
    }
}
