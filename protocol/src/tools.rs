//! Functions that a program offers the model, and the model's calls of them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Mistral's templates refuse an id that is not nine letters and digits.
const CALL_ID_LENGTH: usize = 9;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tools {
    pub offered: Vec<Tool>,
    pub choice: ToolChoice,
    /// Whether the reply ends with its first call.
    pub single_call: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The JSON schema of its arguments. Unset, it takes none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Value>,
    /// Whether a call that the model chooses to make is held to the schema. A forced one always is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToolChoice {
    /// The model answers or calls.
    #[default]
    Auto,
    /// It answers.
    None,
    /// It calls one of the tools.
    Required,
    /// It calls this tool.
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// A JSON object, as text.
    pub arguments: String,
}

impl ToolCall {
    /// A call with a fresh id.
    pub fn new(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        let id = std::iter::repeat_with(fastrand::alphanumeric).take(CALL_ID_LENGTH).collect();
        Self { id, name: name.into(), arguments: arguments.into() }
    }
}
