//! The small files of a model folder, and reading them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::ModelError;

pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const WEIGHT_INDEX: &str = "model.safetensors.index.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(crate) const TEMPLATE: &str = "chat_template.jinja";
pub(crate) const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
pub(crate) const TEMPLATE_JSON: &str = "chat_template.json";

/// Every file besides the weights that is read if the folder has it.
pub const SUPPORT_FILES: [&str; 9] = [
    CONFIG,
    WEIGHT_INDEX,
    GENERATION_CONFIG,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS,
    TEMPLATE,
    TOOL_TEMPLATE,
    TEMPLATE_JSON,
    TOKENIZER,
];

/// Without a byte-order mark.
pub fn read_text(file: &Path) -> Result<String, ModelError> {
    let text = fs::read_to_string(file).map_err(|cause| ModelError::io(file, cause))?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

pub(crate) fn read_if_present(file: &Path) -> Result<Option<String>, ModelError> {
    match read_text(file) {
        Err(ModelError::Missing(_)) => Ok(None),
        text => text.map(Some),
    }
}

/// A JSON object whose errors name its file and the key.
pub(crate) struct Settings {
    pub file: PathBuf,
    pub values: Map<String, Value>,
}

impl Settings {
    pub fn parse(text: &str, file: &Path) -> Result<Self, ModelError> {
        let values = serde_json::from_str(text).map_err(|e| ModelError::damaged(file, e))?;
        Ok(Self { file: file.to_owned(), values })
    }

    /// A file that is not there has no keys.
    pub fn read_or_empty(file: &Path) -> Result<Self, ModelError> {
        Self::parse(read_if_present(file)?.as_deref().unwrap_or("{}"), file)
    }

    /// `null` counts as absent.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>, ModelError> {
        Option::deserialize(self.values.get(key).unwrap_or(&Value::Null))
            .map_err(|cause| self.damaged(format!("`{key}`: {cause}")))
    }

    pub fn require<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T, ModelError> {
        self.get(key)?.ok_or_else(|| self.damaged(format!("it has no `{key}`")))
    }

    pub fn section(&self, key: &str) -> Result<Option<Self>, ModelError> {
        Ok(self.get(key)?.map(|values| Self { file: self.file.clone(), values }))
    }

    /// A number above zero; without `default`, it has to be there.
    pub fn positive(&self, key: &str, default: Option<f64>) -> Result<f64, ModelError> {
        match self.get(key)?.or(default).map_or_else(|| self.require(key), Ok)? {
            value if value > 0.0 => Ok(value),
            value => Err(self.damaged(format!("`{key}` is {value}"))),
        }
    }

    pub fn damaged(&self, cause: String) -> ModelError {
        ModelError::damaged(&self.file, cause)
    }

    pub fn unsupported(&self, what: String) -> ModelError {
        ModelError::unsupported(&self.file, what)
    }
}
