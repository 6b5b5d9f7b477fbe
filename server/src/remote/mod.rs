//! Models on other OpenAI-compatible servers, behind the engine's own commands and events.

mod chat;
mod endpoint;
mod sse;

use std::{
    collections::HashMap,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use protocol::{
    Command, Commands, Event, Failure, FailureKind, FinishReason, Handle, ModelInfo, ModelSpec,
    Part, PromptInfo, Remote, Request, RequestId, Stats,
};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use ureq::Agent;

pub use self::endpoint::check_url;
use self::{chat::Ending, endpoint::Endpoint};

/// How long a server may stay silent. It may have to load the model, and then read a long chat.
const REPLY_PATIENCE: Duration = Duration::from_secs(180);
const LIST_PATIENCE: Duration = Duration::from_secs(10);

/// The ids of the models on `remote`'s server. It blocks while it asks.
pub fn models(remote: &Remote) -> Result<Vec<String>, Failure> {
    Endpoint::new(remote, LIST_PATIENCE)?.models()
}

/// Answers requests for remote models, with no engine behind it.
pub fn handle() -> Handle {
    let (sender, events) = unbounded_channel();
    let calls = Calls::new(sender);
    let commands = Commands::new(move |command| {
        if let Some(Command::Generate(request)) = calls.take(command) {
            calls.start(*request);
        }
    });
    Handle { commands, events }
}

/// The requests that remotes are answering, each on a thread of its own.
#[derive(Clone)]
pub(crate) struct Calls(Arc<Mutex<Line>>);

struct Line {
    /// `None` once closed.
    events: Option<UnboundedSender<Event>>,
    /// A call that has been taken out of here has had its last event.
    running: HashMap<RequestId, Call>,
}

struct Call {
    agent: Option<Agent>,
    began: Instant,
    stats: Stats,
}

impl Calls {
    pub fn new(events: UnboundedSender<Event>) -> Self {
        Self(Arc::new(Mutex::new(Line { events: Some(events), running: HashMap::new() })))
    }

    /// Carries out what concerns remotes, and gives back what concerns the engine.
    pub fn take(&self, command: Command) -> Option<Command> {
        match command {
            Command::Load(spec) if spec.remote.is_some() => self.0.lock().send(loaded(spec)),
            Command::Generate(request) if request.model.remote.is_some() => self.start(*request),
            Command::ReadAhead(request) if request.model.remote.is_some() => {}
            Command::Cancel(id) if self.0.lock().running.contains_key(&id) => {
                self.0.lock().end(id, Ok(Ending::cancelled()));
            }
            Command::Shutdown => {
                self.close();
                return Some(command);
            }
            _ => return Some(command),
        }
        None
    }

    pub fn close(&self) {
        let mut line = self.0.lock();
        for id in line.running.keys().copied().collect::<Vec<_>>() {
            line.end(id, Ok(Ending::cancelled()));
        }
        line.events = None;
    }

    fn start(&self, request: Request) {
        let (id, calls) = (request.id, self.clone());
        let mut line = self.0.lock();
        if line.events.is_none() {
            return;
        }
        line.running
            .insert(id, Call { agent: None, began: Instant::now(), stats: Stats::default() });
        let spawned = thread::Builder::new().name("remote".into()).spawn(move || {
            let outcome = calls.converse(&request, REPLY_PATIENCE);
            calls.0.lock().end(id, outcome);
        });
        if let Err(error) = spawned {
            line.end(id, Err(failure(format!("cannot start the request: {error}"), "Try again.")));
        }
    }

    fn converse(&self, request: &Request, patience: Duration) -> Result<Ending, Failure> {
        let id = request.id;
        let not_remote = || failure("this model is not on a remote", "Choose another model.");
        let remote = request.model.remote.as_ref().ok_or_else(not_remote)?;
        let endpoint = Endpoint::new(remote, patience)?;
        match self.0.lock().running.get_mut(&id) {
            Some(call) => call.agent = Some(endpoint.agent.clone()),
            None => return Ok(Ending::cancelled()),
        }
        tracing::info!(request = %id, model = request.model.name, "request sent to a remote");
        let stream = endpoint.chat(&chat::body(request, &remote.model)?)?;
        let prompt = PromptInfo {
            tokens: 0,
            cached_tokens: 0,
            dropped_messages: 0,
            system_prompt_merged: false,
            sampling: request.sampling,
        };
        self.0.lock().report(id, |_| vec![Event::Started { id, prompt }]);
        chat::follow(&endpoint, stream, |is_token, pieces| {
            self.0.lock().report(id, |call| call.advance(id, is_token, pieces));
        })
    }
}

impl Line {
    fn send(&self, event: Event) {
        if let Some(events) = &self.events {
            let _ = events.send(event);
        }
    }

    fn report(&mut self, id: RequestId, events: impl FnOnce(&mut Call) -> Vec<Event>) {
        let events = self.running.get_mut(&id).map(events);
        events.into_iter().flatten().for_each(|event| self.send(event));
    }

    /// Also closes the connection, which tells the server to stop and wakes the call's thread.
    fn end(&mut self, id: RequestId, outcome: Result<Ending, Failure>) {
        let Some(Call { agent, stats, .. }) = self.running.remove(&id) else { return };
        agent.into_iter().for_each(Agent::shutdown);
        self.send(match outcome {
            Ok(ending) => {
                tracing::info!(request = %id, reason = ending.reason.name(), "remote request ended");
                Event::Finished { id, reason: ending.reason, stats: ending.correct(stats) }
            }
            Err(failure) => {
                tracing::warn!(request = %id, %failure, "remote request failed");
                Event::Failed { id, failure, stats }
            }
        });
    }
}

impl Call {
    /// A chunk stands for one token, whose id no server tells.
    fn advance(
        &mut self,
        id: RequestId,
        is_token: bool,
        pieces: Vec<(Part, String)>,
    ) -> Vec<Event> {
        let token = is_token.then(|| {
            self.stats.count_token(self.began.elapsed());
            Event::Token { id, token: 0 }
        });
        let texts = pieces.into_iter().map(|(part, text)| Event::Text { id, part, text });
        token.into_iter().chain(texts).collect()
    }
}

impl Ending {
    fn cancelled() -> Self {
        Self { reason: FinishReason::Cancelled, usage: None }
    }
}

/// Nothing is known of a remote model, and nothing is asked before the first message.
fn loaded(spec: ModelSpec) -> Event {
    Event::Loaded(ModelInfo {
        spec,
        bits: 0,
        quantized_at_load: false,
        context: 0,
        vocabulary: 0,
        reasoning_switch: false,
        backend: "remote".to_owned(),
    })
}

fn failure(message: impl Into<String>, advice: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Remote, message, advice)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use protocol::{Input, Message, Role};

    use super::*;

    #[test]
    fn a_silent_server_is_a_failure() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", silent.local_addr().unwrap());
        let remote = Remote { name: "lab".into(), url, key_variable: None, model: "big".into() };
        let request = Request::new(
            ModelSpec { remote: Some(remote), ..ModelSpec::default() },
            Input::Chat { messages: vec![Message::new(Role::User, "Hi")], reasoning: None },
        );
        let calls = Calls::new(unbounded_channel().0);
        let call = Call { agent: None, began: Instant::now(), stats: Stats::default() };
        calls.0.lock().running.insert(request.id, call);
        let failure = calls.converse(&request, Duration::from_millis(50)).err().unwrap();
        assert!(failure.message.contains("stopped answering"), "{failure}");
    }
}
