use std::{
    fmt,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering},
};

use serde::{Deserialize, Serialize};

use crate::{EngineSettings, Fault};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Loads a model ahead of its first request. Answered by `Loaded` or `LoadFailed`.
    Load(ModelSpec),
    /// Queues a request. Its model is loaded first if it is not the current one.
    Generate(Box<Request>),
    /// Prefills what a request is likely to start with, while the engine has nothing else to do. It has
    /// no events, its failures are only logged, and a later one or any other work replaces it.
    ReadAhead(Box<Request>),
    /// Ends a queued or running request with [`crate::FinishReason::Cancelled`].
    Cancel(RequestId),
    /// Applies settings between replies, restarting the engine if one of them needs it.
    Configure(EngineSettings),
    /// Asks for an [`crate::Event::Status`].
    Report,
    /// Starts the engine afresh, also after [`crate::Event::Halted`].
    Restart,
    Shutdown,
}

/// Names a request in events and in the log, which several copies of the app share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RequestId {
    process: u32,
    serial: u32,
}

impl RequestId {
    pub fn fresh() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        Self { process: std::process::id(), serial: NEXT.fetch_add(1, Ordering::Relaxed) }
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.process, self.serial)
    }
}

/// A model on disk and how to load it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelSpec {
    /// The hub id or path that the user knows it by.
    pub name: String,
    pub folder: PathBuf,
    /// 4, 8 or 16. Unset, a quantized checkpoint runs as stored and a float one at 8 bits.
    pub bits: Option<u8>,
    /// Unset, the least of the model's own, 32,768 and what fits in memory.
    pub context: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: RequestId,
    pub model: ModelSpec,
    pub input: Input,
    pub sampling: Sampling,
    /// Unset, the reply may fill the context.
    pub max_tokens: Option<usize>,
    /// Strings that end the reply and are left out of it.
    pub stop: Vec<String>,
    pub draft: Draft,
    /// Where the chat's KV cache is kept between launches. The engine creates the file and its folder,
    /// both private, and bounds the folder's size. It holds the chat's tokens.
    pub kv_file: Option<PathBuf>,
    pub fault: Option<Fault>,
}

/// Where guesses at the next tokens come from. They change a reply's speed and never its tokens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Draft {
    #[default]
    None,
    /// Continuations copied from the context.
    Context,
    /// Those, and the small model in this folder. If it cannot be loaded, that is only logged.
    Model(PathBuf),
}

impl Request {
    /// A request with a fresh id and nothing else set.
    pub fn new(model: ModelSpec, input: Input) -> Self {
        Self {
            id: RequestId::fresh(),
            model,
            input,
            sampling: Sampling::default(),
            max_tokens: None,
            stop: Vec::new(),
            draft: Draft::None,
            kv_file: None,
            fault: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    /// A chat for the model's template. If it ends with an assistant message, that one is continued.
    Chat {
        messages: Vec<Message>,
        /// Turns reasoning on or off where the template has such a switch.
        reasoning: Option<bool>,
    },
    /// Raw ids, for benchmarks: end tokens do not end the reply.
    Tokens(Vec<u32>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into() }
    }
}

/// What is unset comes from the model's `generation_config.json`, then from our defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub temperature: Option<f32>,
    /// 0 keeps every token.
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    /// Unset, each reply gets a random one.
    pub seed: Option<u64>,
}

impl Sampling {
    pub const DEFAULT_TEMPERATURE: f32 = 0.7;
    pub const DEFAULT_TOP_K: usize = 0;
    pub const DEFAULT_TOP_P: f32 = 1.0;
    pub const DEFAULT_MIN_P: f32 = 0.05;
    pub const DEFAULT_REPETITION_PENALTY: f32 = 1.0;

    /// Fills what is unset from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            temperature: self.temperature.or(fallback.temperature),
            top_k: self.top_k.or(fallback.top_k),
            top_p: self.top_p.or(fallback.top_p),
            min_p: self.min_p.or(fallback.min_p),
            repetition_penalty: self.repetition_penalty.or(fallback.repetition_penalty),
            seed: self.seed.or(fallback.seed),
        }
    }
}
