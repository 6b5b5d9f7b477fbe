use std::{collections::HashSet, path::Path};

use protocol::{
    Command, EngineSettings, Event, Failure, FaultPlan, FinishReason, Handle, Hosting, Input,
    Message, ModelSpec, Request, RequestId, Role, Sampling, Status,
};
use rustix::process::{Pid, test_kill_process};
use tokio::runtime::Runtime;

use crate::support::{self, PATIENCE};
pub use crate::support::{eventually, signal};

pub const REPLY_TOKENS: usize = 6;

/// A front end that checks, as it goes, that no request is heard of after its last event.
pub struct Client {
    handle: Handle,
    runtime: Runtime,
    ended: HashSet<RequestId>,
    /// Of every engine that has started, in order.
    pub pids: Vec<u32>,
    pub halts: Vec<Failure>,
}

#[derive(Debug)]
pub struct Reply {
    pub tokens: Vec<u32>,
    pub text: String,
    pub ending: Result<FinishReason, Failure>,
}

impl Reply {
    fn new() -> Self {
        Self { tokens: Vec::new(), text: String::new(), ending: Ok(FinishReason::Cancelled) }
    }

    fn hear(&mut self, event: &Event) {
        match event {
            Event::Token { token, .. } => self.tokens.push(*token),
            Event::Text { text, .. } => self.text += text,
            Event::Finished { reason, .. } => self.ending = Ok(*reason),
            Event::Failed { failure, .. } => self.ending = Err(failure.clone()),
            _ => {}
        }
    }

    #[track_caller]
    pub fn finished(self) -> Vec<u32> {
        assert_eq!(self.ending, Ok(FinishReason::Length));
        self.tokens
    }
}

pub fn settings() -> EngineSettings {
    let weight_cache = Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("packed"));
    EngineSettings { weight_cache, ..EngineSettings::default() }
}

pub fn model() -> ModelSpec {
    ModelSpec {
        name: support::MODEL.into(),
        folder: support::model().into(),
        bits: Some(4),
        context: None,
        remote: None,
    }
}

/// Another model as far as the engine's queue goes, and quick to load.
pub fn resized() -> ModelSpec {
    ModelSpec { context: Some(1024), ..model() }
}

/// A seeded request, with a fault written as in `MLXCHAT_FAULT`.
pub fn request(question: &str, drill: &str) -> Request {
    let messages =
        vec![Message::new(Role::System, "Be thorough."), Message::new(Role::User, question)];
    Request {
        sampling: Sampling { seed: Some(1), ..Sampling::default() },
        max_tokens: Some(REPLY_TOKENS),
        fault: drill.parse::<FaultPlan>().unwrap().take_next(),
        ..Request::new(model(), Input::Chat { messages, reasoning: None })
    }
}

pub fn story(drill: &str) -> Request {
    request("Tell me a long story.", drill)
}

pub fn exists(pid: u32) -> bool {
    test_kill_process(Pid::from_raw(pid as i32).unwrap()).is_ok()
}

impl Client {
    pub fn start(hosting: Hosting) -> Self {
        Self::with(hosting, settings())
    }

    pub fn with(hosting: Hosting, settings: EngineSettings) -> Self {
        let handle = match hosting {
            Hosting::Runner => engine::start_with_runner(Path::new(support::BINARY), settings),
            Hosting::InProcess => engine::start(hosting, settings),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        Self {
            handle: handle.unwrap(),
            runtime,
            ended: HashSet::new(),
            pids: Vec::new(),
            halts: Vec::new(),
        }
    }

    pub fn send(&self, command: Command) {
        self.handle.commands.send(command);
    }

    pub fn submit(&self, request: Request) -> RequestId {
        let id = request.id;
        self.send(Command::Generate(Box::new(request)));
        id
    }

    /// None once the engine has shut down.
    fn next(&mut self) -> Option<Event> {
        let next = async { tokio::time::timeout(PATIENCE, self.handle.events.recv()).await };
        let event = self.runtime.block_on(next).expect("the engine says something")?;
        match &event {
            Event::Token { id, .. } | Event::Text { id, .. } => assert!(!self.ended.contains(id)),
            Event::Status(status) if self.pids.last() != Some(&status.pid) => {
                self.pids.push(status.pid)
            }
            Event::Halted(failure) => self.halts.push(failure.clone()),
            _ => assert!(event.ends().is_none_or(|id| self.ended.insert(id)), "a second {event:?}"),
        }
        Some(event)
    }

    pub fn wait_for<T>(&mut self, mut wanted: impl FnMut(Event) -> Option<T>) -> T {
        std::iter::from_fn(|| self.next()).find_map(&mut wanted).expect("the engine is still there")
    }

    pub fn wait_until_loaded(&mut self) {
        self.wait_for(|event| matches!(event, Event::Loaded(_)).then_some(()));
    }

    pub fn status_where(&mut self, wanted: impl Fn(&Status) -> bool) -> Status {
        self.wait_for(|event| {
            if let Event::Status(status) = event { Some(status).filter(&wanted) } else { None }
        })
    }

    pub fn pid(&self) -> u32 {
        *self.pids.last().unwrap()
    }

    pub fn ask(&mut self, request: Request) -> Reply {
        let id = self.submit(request);
        self.follow(id, |_, _| {})
    }

    /// Shows `watch` each event up to the request's last.
    pub fn follow(&mut self, request: RequestId, mut watch: impl FnMut(&Self, &Event)) -> Reply {
        let mut reply = Reply::new();
        loop {
            let event = self.wait_for(Some);
            if event.request() == Some(request) {
                reply.hear(&event);
            }
            if event.ends() == Some(request) {
                return reply;
            }
            watch(self, &event);
        }
    }

    /// The replies to `requests`, and their indices in the order in which they ended.
    pub fn follow_all(&mut self, requests: &[RequestId]) -> (Vec<Reply>, Vec<usize>) {
        let mut replies: Vec<Reply> = requests.iter().map(|_| Reply::new()).collect();
        let mut order = Vec::new();
        while order.len() < requests.len() {
            let event = self.wait_for(Some);
            if let Some(index) = requests.iter().position(|&id| event.request() == Some(id)) {
                replies[index].hear(&event);
                order.extend(event.ends().map(|_| index));
            }
        }
        (replies, order)
    }

    /// A request that streams until it is ended, and has begun to.
    pub fn start_endless(&mut self) -> RequestId {
        let input = Input::Tokens(vec![1, 2, 3]);
        let request = self.submit(Request { input, max_tokens: None, ..story("ok") });
        self.wait_for(|event| {
            matches!(event, Event::Token { id, .. } if id == request).then_some(())
        });
        request
    }

    /// Returns the requests that have ended, and checks that no runner is left.
    pub fn shut_down(mut self) -> HashSet<RequestId> {
        self.send(Command::Shutdown);
        while self.next().is_some() {}
        assert!(self.pids.iter().all(|&pid| pid == std::process::id() || !exists(pid)));
        self.ended
    }
}
