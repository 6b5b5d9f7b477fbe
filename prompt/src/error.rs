use std::{
    fmt::Display,
    io,
    path::{Path, PathBuf},
};

use protocol::{Failure, FailureKind};

use crate::FAMILIES;

/// Why a model folder cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("{} is missing", .0.display())]
    Missing(PathBuf),
    #[error("cannot read {}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("{} is damaged: {cause}", file.display())]
    Damaged { file: PathBuf, cause: String },
    #[error("{} is a file, not a model's folder", .0.display())]
    NotAFolder(PathBuf),
    #[error("{} only points to a file in Git LFS", .0.display())]
    Pointer(PathBuf),
    #[error("{} is a speech model, not a chat model", .0.display())]
    Speech(PathBuf),
    #[error("{what} is not supported ({})", file.display())]
    Unsupported { file: PathBuf, what: String },
    #[error("this model is stored at {stored} bits and cannot run at {requested}")]
    StoredBits { stored: u8, requested: u8 },
    #[error("a model cannot run at {0} bits")]
    UnknownBits(u8),
}

impl ModelError {
    pub fn damaged(file: &Path, cause: impl Display) -> Self {
        Self::Damaged { file: file.to_owned(), cause: cause.to_string() }
    }

    pub fn unsupported(file: &Path, what: impl Display) -> Self {
        Self::Unsupported { file: file.to_owned(), what: what.to_string() }
    }

    pub fn io(file: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing(file.to_owned()),
            io::ErrorKind::InvalidData => Self::damaged(file, "it is not UTF-8 text"),
            _ => Self::Unreadable { file: file.to_owned(), cause },
        }
    }

    /// Whether the model would be refused in any other format too.
    pub fn is_architecture(&self) -> bool {
        matches!(self, Self::Unsupported { what, .. } if what.ends_with("architecture"))
    }

    /// What to do about it.
    pub fn advice(&self) -> String {
        match self {
            Self::Missing(_) | Self::Damaged { .. } => {
                "Repair the model with `mlxchat pull REPO`, or copy its folder again."
            }
            Self::NotAFolder(_) => "Give the folder that holds the model's config.json.",
            Self::Pointer(_) => "Run `git lfs pull` in its folder, or use `mlxchat pull REPO`.",
            Self::Speech(_) => "Give it to `mlxchat transcribe` or `mlxchat speak`.",
            Self::Unreadable { cause, .. } if cause.kind() == io::ErrorKind::OutOfMemory => {
                "Raise the limit on memory (`ulimit -v`), or choose a smaller model."
            }
            Self::Unreadable { .. } => "Check the path and its permissions.",
            Self::Unsupported { .. } if self.is_architecture() => {
                let families: Vec<_> =
                    FAMILIES.iter().map(|family| family.model_types[0]).collect();
                return format!("Choose a chat model of one of these: {}.", families.join(", "));
            }
            Self::Unsupported { .. } => {
                "Choose the safetensors of the model's makers, or a conversion from mlx-community."
            }
            Self::StoredBits { .. } => "Leave bits unset, or choose an unquantized checkpoint.",
            Self::UnknownBits(_) => "Set bits to 4, 8 or 16.",
        }
        .to_owned()
    }
}

impl From<ModelError> for Failure {
    fn from(error: ModelError) -> Self {
        Self::new(FailureKind::Model, error.to_string(), error.advice())
    }
}

/// Why a chat cannot become a prompt, or tokens text.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PromptError {
    #[error("this model has no chat template, so it looks like a base model")]
    NoTemplate,
    #[error("there is no message to answer")]
    Empty,
    #[error(
        "the prompt needs {}{tokens} tokens and room for a reply, but the context holds {context}",
        if *estimated { "about " } else { "" }
    )]
    TooLong { tokens: usize, estimated: bool, context: usize },
    #[error("this model's chat template takes no tools, or in a form that mlxchat cannot read")]
    NoTools,
    #[error("`tool_choice` asks for a tool that is not among the tools")]
    NoSuchTool,
    #[error("the arguments of an earlier call of `{0}` are not a JSON object")]
    BadArguments(String),
    #[error("the model's chat template failed: {0}")]
    Template(String),
    #[error("the model's chat template needs too much time or memory for this chat")]
    TooMuchWork,
    #[error("the model's tokenizer failed: {0}")]
    Tokenizer(String),
}

impl From<PromptError> for Failure {
    fn from(error: PromptError) -> Self {
        let failure = |kind, advice| Self::new(kind, error.to_string(), advice);
        match error {
            PromptError::NoTemplate => failure(
                FailureKind::Model,
                "Choose its instruct version, whose name usually ends in -Instruct or -Chat.",
            ),
            PromptError::Empty => failure(FailureKind::BadInput, "Write a message first."),
            PromptError::TooLong { .. } => failure(
                FailureKind::TooLong,
                "Shorten it, or use a larger context or a model that has one. The system prompt, files and tools count too.",
            )
            .concerning("context"),
            PromptError::NoTools => failure(
                FailureKind::BadInput,
                "Leave tools out, or choose a model that has them, such as Qwen3 or SmolLM3.",
            )
            .concerning("tools"),
            PromptError::NoSuchTool => {
                failure(FailureKind::BadInput, "Offer the tool, or choose another.")
                    .concerning("tool_choice")
            }
            PromptError::BadArguments(_) => {
                failure(FailureKind::BadInput, "Send each call back as it was given.")
                    .concerning("messages")
            }
            PromptError::Template(_) | PromptError::TooMuchWork => {
                failure(FailureKind::BadInput, "Start a new chat, or choose another model.")
            }
            PromptError::Tokenizer(_) => failure(FailureKind::Model, "Choose another model."),
        }
    }
}
