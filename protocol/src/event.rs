use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Failure, Hosting, MemoryLimits, ModelSpec, RequestId, Sampling, SpeechOutput, ToolCall,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// A load has come `fraction` (0 to 1) of the way. Also sent when a new runner reloads its model.
    Loading {
        model: ModelSpec,
        fraction: f32,
    },
    Loaded(ModelInfo),
    /// Requests for the previous model still work. Each request that needed this one gets `Failed`.
    LoadFailed {
        model: ModelSpec,
        failure: Failure,
    },
    /// The prompt is built and prefill begins.
    Started {
        id: RequestId,
        prompt: PromptInfo,
    },
    /// `done` of the `total` prompt tokens are in the cache.
    Prefill {
        id: RequestId,
        done: usize,
        total: usize,
    },
    /// One more token of the reply. Its text follows in `Text` once that is certain.
    Token {
        id: RequestId,
        token: u32,
    },
    Text {
        id: RequestId,
        part: Part,
        text: String,
    },
    /// A whole call of one of the request's tools.
    ToolCall {
        id: RequestId,
        call: ToolCall,
    },
    Speech {
        id: RequestId,
        output: SpeechOutput,
    },
    Finished {
        id: RequestId,
        reason: FinishReason,
        stats: Stats,
    },
    Failed {
        id: RequestId,
        failure: Failure,
        stats: Stats,
    },
    /// Sent on `Report`, whenever an engine has started, and after settings were applied.
    Status(Status),
    /// Too many failures in a row. Requests fail at once until `Restart`.
    Halted(Failure),
}

impl Event {
    /// The request that this event belongs to. The others concern every front end.
    pub fn request(&self) -> Option<RequestId> {
        match self {
            Self::Started { id, .. }
            | Self::Prefill { id, .. }
            | Self::Token { id, .. }
            | Self::Text { id, .. }
            | Self::ToolCall { id, .. }
            | Self::Speech { id, .. } => Some(*id),
            _ => self.ends(),
        }
    }

    /// The request that this event is the last of.
    pub fn ends(&self) -> Option<RequestId> {
        match self {
            Self::Finished { id, .. } | Self::Failed { id, .. } => Some(*id),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Answer,
    Reasoning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FinishReason {
    /// An end token or a stop string.
    Stop,
    /// `max_tokens`, or the context is full.
    Length,
    /// The reply ended by itself, and called tools.
    ToolCalls,
    Cancelled,
}

impl FinishReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelInfo {
    pub spec: ModelSpec,
    /// The precision that the weights run at.
    pub bits: u8,
    /// Whether a float checkpoint was quantized while loading.
    pub quantized_at_load: bool,
    pub context: usize,
    pub vocabulary: usize,
    /// Whether the template has a switch for reasoning.
    pub reasoning_switch: bool,
    /// `cpu`, `cuda` or `metal`.
    pub backend: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PromptInfo {
    pub tokens: usize,
    /// How many of them the cache already held.
    pub cached_tokens: usize,
    /// How many of the oldest messages, the system prompt aside, were left out to fit the context.
    pub dropped_messages: usize,
    /// Whether the template has no system role, so that the system prompt went before the first message.
    pub system_prompt_merged: bool,
    /// The settings in force, every one set.
    pub sampling: Sampling,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    /// The end token is not counted.
    pub reply_tokens: usize,
    /// From the request's start, with its model loaded, to its first token.
    pub first_token: Duration,
    /// From the first token to the last.
    pub decode: Duration,
    /// How many times faster drafts made the decode, by the engine's own timings. None if it tried none.
    pub draft_gain: Option<f32>,
}

impl Stats {
    /// Counts a token of the reply that came `elapsed` after the request's start.
    pub fn count_token(&mut self, elapsed: Duration) {
        if self.reply_tokens == 0 {
            self.first_token = elapsed;
        }
        self.reply_tokens += 1;
        self.decode = elapsed.saturating_sub(self.first_token);
    }

    pub fn prefill_tok_s(&self) -> Option<f64> {
        rate(self.prompt_tokens.saturating_sub(self.cached_tokens), self.first_token)
    }

    pub fn decode_tok_s(&self) -> Option<f64> {
        rate(self.reply_tokens.saturating_sub(1), self.decode)
    }
}

fn rate(tokens: usize, time: Duration) -> Option<f64> {
    (tokens > 0 && !time.is_zero()).then(|| tokens as f64 / time.as_secs_f64())
}

/// The engine's own account of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub hosting: Hosting,
    /// The process that holds the engine.
    pub pid: u32,
    pub mlx_version: String,
    /// `cpu`, `cuda` or `metal`.
    pub backend: String,
    /// Why the GPU that was set up is not in use.
    pub notice: Option<String>,
    /// The instruction set of the CPU kernels, such as `avx2`.
    pub kernels: String,
    pub threads: usize,
    /// The `MLX_…` values that the engine has received. MLX uses its own default for the others.
    pub knobs: BTreeMap<String, String>,
    /// The limits in force, every one set.
    pub limits: MemoryLimits,
    pub memory: MemoryUse,
}

/// Bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// Weights, KV caches and live arrays.
    pub active: u64,
    /// Freed buffers that MLX keeps for reuse.
    pub cached: u64,
    pub peak: u64,
}
