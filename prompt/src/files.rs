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

/// How a file begins that Git cloned without Git LFS.
pub(crate) const LFS_POINTER: &str = "version https://git-lfs";
/// Configs have one or two, and each costs a parse.
const MOST_NON_NUMBERS: usize = 64;

/// Without a byte-order mark.
pub fn read_text(file: &Path) -> Result<String, ModelError> {
    let text = fs::read_to_string(file).map_err(|cause| ModelError::io(file, cause))?;
    if text.starts_with(LFS_POINTER) {
        return Err(ModelError::Pointer(file.to_owned()));
    }
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

pub(crate) fn read_if_present(file: &Path) -> Result<Option<String>, ModelError> {
    match read_text(file) {
        Err(ModelError::Missing(_)) => Ok(None),
        text => text.map(Some),
    }
}

/// Python writes `Infinity` and `NaN` into JSON. They are read as text, which no number's key takes.
fn from_python(text: &str) -> serde_json::Result<Map<String, Value>> {
    let mut text = text.to_owned();
    for _ in 0..MOST_NON_NUMBERS {
        let error = match serde_json::from_str(&text) {
            Err(error) => error,
            values => return values,
        };
        let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
        let at = (lines.map(str::len).sum::<usize>() + error.column()).saturating_sub(1);
        let (before, rest) = text.split_at_checked(at).unwrap_or_default();
        let word = ["Infinity", "NaN"].into_iter().find(|word| rest.starts_with(word));
        let place = before.strip_suffix('-').unwrap_or(before).len()..at + word.ok_or(error)?.len();
        let quoted = format!("\"{}\"", &text[place.clone()]);
        text.replace_range(place, &quoted);
    }
    serde_json::from_str(&text)
}

/// A JSON object whose errors name its file and the key.
pub(crate) struct Settings {
    pub file: PathBuf,
    pub values: Map<String, Value>,
}

impl Settings {
    pub fn parse(text: &str, file: &Path) -> Result<Self, ModelError> {
        let values = from_python(text).map_err(|cause| ModelError::damaged(file, cause))?;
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
