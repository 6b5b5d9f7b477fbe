//! Reading `tokenizer.json`.

mod bpe;
mod corrections;
mod ids;

use std::path::Path;

pub use ids::TokenIds;
use serde_json::{Map, Value};
use tokenizers::Tokenizer;

use self::{bpe::BpeFile, corrections::correct};
use crate::{
    ModelError,
    files::{Settings, read_text},
};

/// `settings` are the tokenizer's, and `family` is the model's type.
pub(crate) fn read(
    file: &Path,
    settings: &Settings,
    family: &str,
) -> Result<Tokenizer, ModelError> {
    let usual = serde_json::from_str::<BpeFile>(&read_text(file)?);
    if let Ok(mut usual) = usual {
        correct(&mut usual.parts, settings, family)?;
        if let Ok(tokenizer) = usual.build() {
            return Ok(tokenizer);
        }
    }
    // The library reads every other kind, and says what is wrong with a damaged one.
    let mut whole: Map<String, Value> = serde_json::from_str(&read_text(file)?)
        .map_err(|cause| ModelError::damaged(file, cause))?;
    correct(&mut whole, settings, family)?;
    tokenizers::from_str(&Value::from(whole).to_string())
        .map_err(|cause| ModelError::damaged(file, cause))
}
