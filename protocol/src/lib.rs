//! All that a front end knows of the engine: commands, events and the channel that carries them.
//!
//! Invariant: only host data crosses the channel.
//! Invariant: every [`Request`] and [`SpeechRequest`] ends in exactly one [`Event::Finished`] or [`Event::Failed`].
#![forbid(unsafe_code)]

mod channel;
mod command;
mod event;
mod failure;
mod fault;
mod settings;
mod speech;
mod tools;

pub use channel::{Commands, Events, Handle};
pub use command::{
    Command, Draft, Input, Message, ModelSpec, Remote, Request, RequestId, Role, Sampling, Steering,
};
pub use event::{Event, FinishReason, MemoryUse, ModelInfo, Part, PromptInfo, Stats, Status};
pub use failure::{Failure, FailureKind};
pub use fault::{Fault, FaultKind, FaultPlan, FaultSyntaxError};
pub use settings::{Applies, Backend, EngineSettings, Hosting, Knob, MemoryLimits};
pub use speech::{Samples, Segment, SpeechOutput, SpeechRequest, SpeechTask};
pub use tools::{Tool, ToolCall, ToolChoice, Tools};
