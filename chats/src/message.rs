//! A message, how its reply was made, and the ids that name them.

use std::{fmt, ops::Range, str::FromStr, time::Duration};

use jiff::Timestamp;
use protocol::{Failure, Input, Request, RequestId, Role, Sampling, Stats};
use serde::{Deserialize, Serialize};

use crate::Draft;

/// Random, so that a copy of the app can name a chat without asking the database or another copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChatId(pub(crate) i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MessageId(pub(crate) i64);

/// Twelve hex digits: short enough to type.
impl ChatId {
    pub(crate) fn fresh() -> Self {
        Self(fastrand::i64(1 << 44..1 << 48))
    }
}

impl MessageId {
    pub(crate) fn fresh() -> Self {
        Self(fastrand::i64(1..))
    }
}

impl fmt::Display for ChatId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

impl FromStr for ChatId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        i64::from_str_radix(text, 16).map(Self)
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Its copy on disk is JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub parent: Option<MessageId>,
    pub created: Timestamp,
    /// What the user typed, or the model's answer.
    pub text: String,
    /// See [`Draft::pastes`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pastes: Vec<Range<usize>>,
    pub reasoning: String,
    pub attachments: Vec<Attachment>,
    /// `None` for the user's messages.
    pub reply: Option<Box<Reply>>,
}

/// A file's text as it was when it was sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub text: String,
}

/// How a reply was made. It is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub model: String,
    pub bits: Option<u8>,
    pub context: Option<usize>,
    pub system: Option<String>,
    pub sampling: Sampling,
    pub max_tokens: Option<usize>,
    /// Finds the reply in the log.
    pub request: Option<RequestId>,
    /// See [`crate::Chat::context_start`].
    pub dropped_messages: usize,
    pub reasoning_time: Duration,
    pub stats: Stats,
    /// `None` while this copy of the app streams it.
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    /// It reached the token limit or filled the context.
    Length,
    Stopped,
    Failed(Failure),
    /// The app that was streaming it was killed, or is another copy and still at it.
    Interrupted,
}

impl Message {
    pub fn role(&self) -> Role {
        if self.reply.is_some() { Role::Assistant } else { Role::User }
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.reply.as_ref()?.ending.as_ref()
    }

    /// Whether it is a reply that stopped short, with some answer to continue from.
    pub fn is_cut_off(&self) -> bool {
        self.ending().is_some_and(|ending| *ending != Ending::Complete)
            && !self.text.trim().is_empty()
    }

    /// The user's message as it was before it was sent.
    pub fn to_draft(&self) -> Draft {
        Draft { text: self.text.clone(), pastes: self.pastes.clone() }
    }

    /// What the model reads: the attachments, then the text.
    pub fn content(&self) -> String {
        let attachments = self.attachments.iter().map(Attachment::content);
        attachments.chain([self.text.clone()]).collect()
    }
}

impl Attachment {
    /// What the model reads: the name, then the text in a fence that the text cannot close.
    pub fn content(&self) -> String {
        let longest_run = self.text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest_run.max(2) + 1);
        let text = self.text.strip_suffix('\n').unwrap_or(&self.text);
        format!("{}:\n{fence}\n{text}\n{fence}\n\n", self.name)
    }
}

impl Reply {
    pub(crate) fn to(request: &Request) -> Self {
        let first = match &request.input {
            Input::Chat { messages, .. } => messages.first(),
            Input::Text(_) | Input::Tokens(_) => None,
        };
        Self {
            model: request.model.name.clone(),
            bits: request.model.bits,
            context: request.model.context,
            system: first.filter(|first| first.role == Role::System).map(|m| m.content.clone()),
            sampling: request.sampling,
            max_tokens: request.max_tokens,
            request: Some(request.id),
            ..Self::default()
        }
    }
}

/// The time, as exactly as the database keeps it.
pub(crate) fn now() -> Timestamp {
    from_millis(Timestamp::now().as_millisecond())
}

pub(crate) fn from_millis(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}
