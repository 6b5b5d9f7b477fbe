//! The loads and requests that the engine has not been given, and those that it has.

use std::{collections::VecDeque, mem, time::Instant};

use protocol::{Command, Event, ModelSpec, Request, RequestId, SpeechRequest, Stats};

#[derive(Clone)]
pub enum Work {
    Load(ModelSpec),
    Chat(Box<Request>),
    ReadAhead(Box<Request>),
    Speech(Box<SpeechRequest>),
}

impl Work {
    pub fn id(&self) -> Option<RequestId> {
        match self {
            Self::Load(_) => None,
            Self::Chat(request) | Self::ReadAhead(request) => Some(request.id),
            Self::Speech(request) => Some(request.id),
        }
    }

    pub fn is_speech(&self) -> bool {
        matches!(self, Self::Speech(_))
    }

    pub fn is_chat_with(&self, model: &ModelSpec) -> bool {
        matches!(self, Self::Chat(request) if request.model == *model)
    }

    pub fn command(self) -> Command {
        match self {
            Self::Load(spec) => Command::Load(spec),
            Self::Chat(request) => Command::Generate(request),
            Self::ReadAhead(request) => Command::ReadAhead(request),
            Self::Speech(request) => Command::Speech(request),
        }
    }
}

/// Work that the engine has, with what is known of it so far in case the runner dies.
pub struct Active {
    pub work: Work,
    pub stats: Stats,
    given: Instant,
    /// A request that has not started can be given to the next engine as well.
    pub started: bool,
    pub stopping: bool,
}

impl Active {
    pub fn new(work: Work) -> Self {
        let started = !matches!(work, Work::Chat(_));
        Self { work, stats: Stats::default(), given: Instant::now(), started, stopping: false }
    }

    pub fn note(&mut self, event: &Event) {
        match event {
            Event::Started { prompt, .. } => {
                self.started = true;
                self.stats.prompt_tokens = prompt.tokens;
                self.stats.cached_tokens = prompt.cached_tokens;
            }
            Event::Token { .. } => self.stats.count_token(self.given.elapsed()),
            _ => {}
        }
    }
}

/// First come, first served, except that speech and chat do not wait for each other.
#[derive(Default)]
pub struct Queue(pub VecDeque<Work>);

impl Queue {
    pub fn remove(&mut self, chosen: impl Fn(&Work) -> bool) -> VecDeque<Work> {
        let removed;
        (removed, self.0) = mem::take(&mut self.0).into_iter().partition(chosen);
        removed
    }

    /// Lets the requests that are already waiting for `model` go first, so that two clients with two
    /// models do not cause a load for every request. None passes a model that the user has chosen.
    pub fn favour(&mut self, model: &ModelSpec) {
        let choice = self.0.iter().position(|work| matches!(work, Work::Load(_)));
        let waiting = self.0.make_contiguous();
        let end = choice.unwrap_or(waiting.len());
        waiting[..end].sort_by_key(|work| !work.is_chat_with(model));
    }
}
