use std::{
    fmt,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{EngineSettings, Fault, SpeechRequest, ToolCall, Tools};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Loads a model ahead of its first request. Answered by `Loaded` or `LoadFailed`.
    Load(ModelSpec),
    /// Starts a request. Those for the current model share its steps; one for another model waits for
    /// them, and is then loaded.
    Generate(Box<Request>),
    /// Starts a speech request. It needs no chat model and never unloads one.
    Speech(Box<SpeechRequest>),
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

/// A model and how to load it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelSpec {
    /// The hub id or path that the user knows it by.
    pub name: String,
    pub folder: PathBuf,
    /// 4, 8 or 16. Unset, a quantized checkpoint runs as stored and a float one at 8 bits.
    pub bits: Option<u8>,
    /// Unset, the least of the model's own, 32,768 and what fits in memory.
    pub context: Option<usize>,
    /// Set for a model on another machine, which has no folder and never reaches the engine.
    pub remote: Option<Remote>,
}

/// Where a model on an OpenAI-compatible server is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    /// The `NAME` of its `[remotes.NAME]`.
    pub name: String,
    pub url: String,
    /// The environment variable that holds the key.
    pub key_variable: Option<String>,
    /// What the server calls the model.
    pub model: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: RequestId,
    pub model: ModelSpec,
    pub input: Input,
    pub sampling: Sampling,
    pub steering: Steering,
    pub tools: Tools,
    /// The JSON schema that the answer must match. `{"type": "object"}` allows any object.
    pub schema: Option<Value>,
    /// Unset, the reply may fill the context.
    pub max_tokens: Option<usize>,
    /// Strings that end the reply and are left out of it.
    pub stop: Vec<String>,
    pub draft: Draft,
    /// Where the chat's KV cache is kept between launches. The engine creates the file and its folder,
    /// both private, and bounds the folder's size. It holds the chat's tokens.
    pub kv_file: Option<PathBuf>,
    /// Fail with [`crate::FailureKind::TooLong`] rather than leave out the oldest messages.
    pub keep_messages: bool,
    /// Fail with [`crate::FailureKind::OtherModel`] rather than unload the current model.
    pub keep_model: bool,
    pub fault: Option<Fault>,
}

/// OpenAI's changes to the logits, made before those of [`Sampling`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Steering {
    /// Taken once from each token that the reply has used. From -2 to 2.
    pub presence_penalty: f32,
    /// Taken from a token for each time that the reply has used it. From -2 to 2.
    pub frequency_penalty: f32,
    /// Tokens, and what is added to them. From -100 to 100.
    pub logit_bias: Vec<(u32, f32)>,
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
            steering: Steering::default(),
            tools: Tools::default(),
            schema: None,
            max_tokens: None,
            stop: Vec::new(),
            draft: Draft::None,
            kv_file: None,
            keep_messages: false,
            keep_model: false,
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
    /// Text to continue, without a template. The reply is all answer.
    Text(String),
    /// Raw ids, for benchmarks: end tokens do not end the reply.
    Tokens(Vec<u32>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
    /// The result of a tool call.
    Tool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
    /// The calls that an assistant message made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool message answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), tool_calls: Vec::new(), tool_call_id: None }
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
