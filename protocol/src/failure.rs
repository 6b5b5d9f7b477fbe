use serde::{Deserialize, Serialize};

/// Why a request or a load failed, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// What happened, with the first cause.
    pub message: String,
    /// What to try. It names no keys, which are the front end's to add.
    pub advice: String,
    /// The key under `[mlx]`, or `context`, of the setting that concerns this failure.
    pub setting: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The request cannot be answered as it stands.
    BadInput,
    /// The newest message does not fit in the context, even alone.
    TooLong,
    /// The model is missing, damaged or unsupported.
    Model,
    /// The model or its context would not fit in memory, so it was refused beforehand.
    Memory,
    /// Another model is loaded, and the request may not unload it.
    OtherModel,
    /// A remote model's server could not be reached, or refused.
    Remote,
    /// MLX threw, or the model's output was not a number.
    Backend,
    Panic,
    /// The runner died or stopped answering.
    Crash,
    /// The engine has stopped after too many failures.
    Halted,
}

impl FailureKind {
    /// Whether the engine, and not what it was given, is at fault.
    pub fn is_engine_fault(self) -> bool {
        matches!(self, Self::Backend | Self::Panic | Self::Crash)
    }
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { kind, message: message.into(), advice: advice.into(), setting: None }
    }

    pub fn concerning(self, setting: &str) -> Self {
        Self { setting: Some(setting.to_owned()), ..self }
    }
}
