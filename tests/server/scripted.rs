//! A server whose engine is the test itself.

use std::sync::mpsc::{self, Receiver};

use config::{Config, Flags};
use hub::Hub;
use protocol::{
    Command, Commands, Event, Failure, FailureKind, FinishReason, Handle, ModelInfo, ModelSpec,
    Part, PromptInfo, Request, RequestId, Sampling, Stats,
};
use serde_json::Value;
use server::{Options, Server, Switchboard};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::{client::*, support::Home};

pub const SHARED: &str = "maker/shared";

pub struct Engine {
    commands: Receiver<Command>,
    events: UnboundedSender<Event>,
}

impl Engine {
    /// With the board, and the handle that the chat would have.
    pub fn start() -> (Self, Switchboard, Handle) {
        let ((sender, commands), (events, heard)) = (mpsc::channel(), unbounded_channel());
        let commands_in = Commands::new(move |command| drop(sender.send(command)));
        let (board, chat) =
            Switchboard::start(Handle { commands: commands_in, events: heard }).unwrap();
        (Self { commands, events }, board, chat)
    }

    pub fn command(&self) -> Command {
        self.commands.recv_timeout(PATIENCE).unwrap()
    }

    pub fn has_heard_nothing(&self) -> bool {
        self.commands.try_recv().is_err()
    }

    pub fn send(&self, event: Event) {
        self.events.send(event).unwrap();
    }

    pub fn request(&self) -> Request {
        match self.command() {
            Command::Generate(request) => *request,
            other => panic!("{other:?}"),
        }
    }

    /// Takes the next request and starts it.
    pub fn accept(&self) -> Request {
        let request = self.request();
        let prompt = PromptInfo {
            tokens: 11,
            cached_tokens: 4,
            dropped_messages: 0,
            system_prompt_merged: false,
            sampling: Sampling::default(),
        };
        self.send(Event::Started { id: request.id, prompt });
        request
    }

    pub fn say(&self, id: RequestId, part: Part, text: &str) {
        self.send(Event::Text { id, part, text: text.into() });
    }

    pub fn finish(&self, id: RequestId, reason: FinishReason) {
        let stats =
            Stats { prompt_tokens: 11, cached_tokens: 4, reply_tokens: 3, ..Stats::default() };
        self.send(Event::Finished { id, reason, stats });
    }

    pub fn fail(&self, id: RequestId, kind: FailureKind) {
        let failure = Failure::new(kind, "it broke", "Mend it.");
        self.send(Event::Failed { id, failure, stats: Stats::default() });
    }

    pub fn answer(&self, text: &str) -> Request {
        let request = self.accept();
        self.say(request.id, Part::Answer, text);
        self.finish(request.id, FinishReason::Stop);
        request
    }
}

pub fn options(home: &Home) -> Options {
    let config = Config::with_environment(home.paths(), Flags::default(), |_| None);
    let options = Options::new(&config, Hub::from_variables(home.path(), |_| None));
    Options { address: ([127, 0, 0, 1], 0).into(), key: None, ..options }
}

pub struct Rig {
    pub client: Client,
    pub engine: Engine,
    pub chat: Handle,
    pub server: Server,
    pub home: Home,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(Home::new(), None)
    }

    /// Shares [`SHARED`], as the chat does.
    pub fn with(home: Home, key: Option<&str>) -> Self {
        let (engine, board, chat) = Engine::start();
        let options = Options { key: key.map(Into::into), ..options(&home) };
        let server = Server::share(&board, options).unwrap();
        let mut rig = Self { client: Client::of(&server.url()), engine, chat, server, home };
        rig.load(SHARED, false);
        rig
    }

    pub fn load(&mut self, name: &str, reasoning_switch: bool) {
        self.engine.send(Event::Loaded(ModelInfo {
            spec: ModelSpec { name: name.into(), folder: name.into(), ..ModelSpec::default() },
            bits: 8,
            quantized_at_load: false,
            context: 100,
            vocabulary: 100,
            reasoning_switch,
            backend: "cpu".into(),
        }));
        assert!(matches!(self.chat.events.blocking_recv(), Some(Event::Loaded(_))));
    }

    /// What the engine is asked for `body`.
    pub fn request_for(&self, path: &str, body: &Value) -> Request {
        let waiting = self.client.begin(path, body);
        let request = self.engine.answer("ok");
        waiting.answer().ok();
        request
    }
}
