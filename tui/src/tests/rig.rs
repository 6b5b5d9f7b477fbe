use std::{
    fs,
    path::PathBuf,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use audio::Devices;
use config::{Config, Flags, Paths};
use crossterm::event::{KeyCode, KeyEvent};
use protocol::{
    Command, Commands, Event, Failure, FailureKind, FinishReason, Handle, Hosting, MemoryLimits,
    MemoryUse, ModelInfo, ModelSpec, Part, PromptInfo, Request, Stats, Status,
};
use ratatui::{Terminal, backend::TestBackend};
use server::Switchboard;
use tempfile::TempDir;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::{
    Options,
    app::{App, Mail, Surroundings},
    terminal::Input,
    text,
    theme::Depth,
};

const PATIENCE: Duration = Duration::from_secs(20);

pub const STATS: Stats = Stats {
    prompt_tokens: 300,
    cached_tokens: 0,
    reply_tokens: 41,
    first_token: Duration::from_millis(200),
    decode: Duration::from_secs(1),
    draft_gain: None,
};

/// A home with the models `acme/tiny` and `acme/other`, whose weights nothing here reads.
#[derive(Clone)]
pub struct Home(Arc<TempDir>);

impl Home {
    pub fn new(config: &str) -> Self {
        let home = Self(Arc::new(tempfile::tempdir().unwrap()));
        for name in ["tiny", "other"] {
            let shape = r#"{"model_type":"llama","hidden_size":64,"intermediate_size":128,"num_hidden_layers":2,
                "num_attention_heads":2,"vocab_size":256,"max_position_embeddings":2048}"#;
            for (file, text) in
                [("config.json", shape), ("tokenizer.json", "{}"), ("model.safetensors", "")]
            {
                home.write(&format!("models/acme/{name}/{file}"), text);
            }
        }
        home.configure(config);
        home.paths().remember_model("acme/tiny").unwrap();
        home
    }

    pub fn paths(&self) -> Paths {
        Paths::under(self.0.path())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    pub fn configure(&self, config: &str) {
        self.write("config.toml", format!("model_folders = [\"models\"]\n{config}"));
    }
}

pub struct Rig {
    pub app: App,
    pub home: Home,
    pub terminal: Terminal<TestBackend>,
    mail: UnboundedReceiver<Mail>,
    commands: mpsc::Receiver<Command>,
}

pub fn failure(kind: FailureKind, message: &str) -> Failure {
    Failure::new(kind, message, "Try again.")
}

pub fn status(hosting: Hosting) -> Event {
    Event::Status(Status {
        hosting,
        pid: 1,
        mlx_version: "0.32.5".into(),
        backend: "cpu".into(),
        notice: None,
        kernels: "avx2".into(),
        threads: 2,
        knobs: [("MLX_ENABLE_CACHE_THRASHING_CHECK".into(), "0".into())].into(),
        limits: MemoryLimits { cache: Some(1 << 30), memory: Some(8 << 30), wired: Some(0) },
        memory: MemoryUse { active: 150_000_000, cached: 2_000_000, peak: 180_000_000 },
    })
}

pub fn prompt_info() -> PromptInfo {
    PromptInfo {
        tokens: 300,
        cached_tokens: 0,
        dropped_messages: 0,
        system_prompt_merged: false,
        sampling: Default::default(),
    }
}

/// Each message of a request as `role: text`.
pub fn turns(request: &Request) -> Vec<String> {
    let protocol::Input::Chat { messages, .. } = &request.input else { panic!("not a chat") };
    messages.iter().map(|message| format!("{:?}: {}", message.role, message.content)).collect()
}

impl Rig {
    pub fn launch(home: Home, adjust: impl FnOnce(&mut Options)) -> Self {
        let (sender, commands) = mpsc::channel();
        let engine = Handle {
            commands: Commands::new(move |command| drop(sender.send(command))),
            events: unbounded_channel().1,
        };
        let config = Config::with_environment(home.paths(), Flags::default(), |_| None);
        let mut options = Options {
            engine,
            config,
            continue_latest: false,
            save: true,
            faults: Default::default(),
            suggestion: |_| None,
        };
        adjust(&mut options);
        let hub = hub::Hub::from_variables(home.0.path(), |name| {
            (name == "HF_HUB_OFFLINE").then(|| "1".into())
        });
        // The server's guests get an engine that has gone; tests/terminal has them answered.
        let gone = Handle { commands: Commands::new(drop), events: unbounded_channel().1 };
        let board = Switchboard::start(gone).unwrap().0;
        let surroundings =
            Surroundings { hub, depth: Depth::None, devices: Devices::Silent, board };
        let (app, mail) = App::start(&options, surroundings).unwrap();
        Self {
            app,
            home,
            terminal: Terminal::new(TestBackend::new(80, 24)).unwrap(),
            mail,
            commands,
        }
    }

    /// With its model loaded.
    pub fn ready(home: Home, adjust: impl FnOnce(&mut Options)) -> Self {
        let mut rig = Self::launch(home, adjust);
        let spec = rig.next_load();
        rig.loaded(spec);
        rig.app.hear(status(Hosting::Runner));
        rig.wait_for_store();
        rig.until("the draft", |rig| rig.app.models.draft.as_ref().map(drop));
        rig
    }

    pub fn new() -> Self {
        Self::ready(Home::new(""), |_| ())
    }

    /// Quits, and starts again with `-c`.
    pub fn reopen(self) -> Self {
        self.app.close().unwrap();
        Self::ready(self.home, |options| options.continue_latest = true)
    }

    pub fn wait_for_store(&mut self) {
        let (sender, done) = mpsc::channel();
        self.app.with_store(|_| Ok(()), move |_, ()| sender.send(()).unwrap());
        self.until("the store", |_| {
            (done.try_recv() != Err(mpsc::TryRecvError::Empty)).then_some(())
        });
    }

    #[track_caller]
    pub fn until<T>(&mut self, what: &str, mut check: impl FnMut(&mut Self) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            while let Ok(letter) = self.mail.try_recv() {
                letter(&mut self.app);
            }
            if self.app.speech.is_active() {
                self.app.tick();
            }
            if let Some(found) = check(self) {
                return found;
            }
            assert!(start.elapsed() < PATIENCE, "waited for {what}:\n{}", self.screen());
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Waits for `words`, which may wrap.
    #[track_caller]
    pub fn see(&mut self, words: &str) -> &mut Self {
        self.until(words, |rig| rig.shows(words).then_some(()));
        self
    }

    pub fn shows(&mut self, words: &str) -> bool {
        let squeezed = |text: &str| text.split_whitespace().collect::<String>();
        squeezed(&self.screen()).contains(&squeezed(words))
    }

    pub fn screen(&mut self) -> String {
        let frame = self.terminal.draw(|frame| self.app.draw(frame)).unwrap();
        self.app.save();
        self.app.read_ahead();
        let row = |cells: &[ratatui::buffer::Cell]| {
            let (mut row, mut at) = (String::new(), 0);
            while let Some(cell) = cells.get(at) {
                row.push_str(cell.symbol());
                at += text::width(cell.symbol()).max(1);
            }
            row.trim_end().to_owned()
        };
        frame
            .buffer
            .content
            .chunks(frame.area.width.max(1).into())
            .map(row)
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn resize(&mut self, width: u16, height: u16) -> &mut Self {
        self.terminal.backend_mut().resize(width, height);
        self
    }

    /// Presses keys, named with spaces between them.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for name in keys.split(' ') {
            let key: KeyEvent = crokey::parse(name).unwrap().into();
            self.app.input(Input::Key(key));
            self.screen();
        }
        self
    }

    pub fn write(&mut self, text: &str) -> &mut Self {
        text.chars().for_each(|c| self.app.input(Input::Key(KeyCode::Char(c).into())));
        self
    }

    pub fn paste(&mut self, text: &str) -> &mut Self {
        self.app.input(Input::Paste(text.into()));
        self
    }

    pub fn draft(&self) -> &str {
        self.app.composer.editor.text()
    }

    /// The next command that `pick` takes. Those before it are dropped.
    #[track_caller]
    pub fn command<T>(&mut self, pick: impl Fn(Command) -> Option<T>) -> T {
        self.until("a command", |rig| rig.commands.try_iter().find_map(&pick))
    }

    #[track_caller]
    pub fn next_load(&mut self) -> ModelSpec {
        self.command(|command| if let Command::Load(spec) = command { Some(spec) } else { None })
    }

    #[track_caller]
    pub fn next_request(&mut self) -> Request {
        self.command(
            |command| if let Command::Generate(request) = command { Some(*request) } else { None },
        )
    }

    #[track_caller]
    pub fn assert_nothing_asked(&mut self) {
        assert!(
            !self
                .commands
                .try_iter()
                .any(|command| matches!(command, Command::Generate(_) | Command::Speech(_)))
        );
    }

    pub fn loaded(&mut self, spec: ModelSpec) {
        let info = ModelInfo {
            spec,
            bits: 8,
            quantized_at_load: true,
            context: 2048,
            vocabulary: 256,
            reasoning_switch: true,
            backend: "cpu".into(),
        };
        self.app.hear(Event::Loaded(info));
    }

    #[track_caller]
    pub fn send(&mut self, message: &str) -> Request {
        self.paste(message).press("enter").next_request()
    }

    pub fn begin(&mut self, request: &Request, text: &str) {
        self.app.hear(Event::Started { id: request.id, prompt: prompt_info() });
        self.stream(request, Part::Answer, text);
    }

    pub fn stream(&mut self, request: &Request, part: Part, text: &str) {
        self.app.hear(Event::Token { id: request.id, token: 0 });
        self.app.hear(Event::Text { id: request.id, part, text: text.into() });
        self.screen();
    }

    pub fn finish(&mut self, request: &Request, reason: FinishReason) {
        self.app.hear(Event::Finished { id: request.id, reason, stats: STATS });
    }

    pub fn fail(&mut self, request: &Request, failure: Failure) {
        self.app.hear(Event::Failed { id: request.id, failure, stats: Stats::default() });
    }

    /// Answers the next request, and returns it.
    #[track_caller]
    pub fn answer(&mut self, answer: &str) -> Request {
        let request = self.next_request();
        self.begin(&request, answer);
        self.finish(&request, FinishReason::Stop);
        request
    }

    #[track_caller]
    pub fn exchange(&mut self, message: &str, answer: &str) -> Request {
        self.paste(message).press("enter").answer(answer)
    }
}
