//! The app's state. Keys, engine events and finished background work change it; `view` draws it.

mod actions;
mod ahead;
mod downloads;
mod drafting;
mod history;
mod messages;
mod models;
mod network;
mod notice;
mod post;
mod pricing;
mod replies;
mod sending;
mod settings;
mod speech;

use std::{io, time::Duration};

use audio::Devices;
use chats::{Chat, ChatId, Library, SaveState};
use config::{Config, Problem, Watcher};
pub use downloads::Download;
use hub::Hub;
use models::Models;
use notice::Notice;
pub use notice::{Tone, Topic};
pub use post::Mail;
use post::{ConfigKeeper, Post};
use protocol::{Command, Commands, EngineSettings, Failure, FaultPlan, Status};
use replies::{Streaming, Turn};
use server::{Server, Switchboard};
pub use speech::{Job, Transcription};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::{
    Options,
    composer::Composer,
    format,
    keys::Keymap,
    markdown::Highlighter,
    screens::{Screen, SettingsPanel},
    theme::{Background, Depth, Theme},
    transcript::Transcript,
    view::Ui,
};

const SPINNER_TICK: Duration = Duration::from_millis(120);
const REPORT_TICK: Duration = Duration::from_millis(500);

/// What only the owner of the terminal can do.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Quit,
    Redraw,
    Suspend,
    /// Hands the terminal to the user's editor.
    Edit(String),
    /// Takes it back.
    Resume,
    Copy {
        text: String,
        what: String,
    },
}

/// What the environment decides.
pub struct Surroundings {
    pub hub: Hub,
    pub depth: Depth,
    pub devices: Devices,
    /// Of the engine in [`Options`].
    pub board: Switchboard,
}

pub struct App {
    pub config: Config,
    pub keys: Keymap,
    pub theme: Theme,
    pub highlighter: Highlighter,
    depth: Depth,
    background: Option<Background>,
    problems: Vec<Problem>,

    pub chat: Chat,
    pub transcript: Transcript,
    pub composer: Composer,
    /// Over the chat, the topmost last.
    pub screens: Vec<Box<dyn Screen>>,
    pub notices: Vec<Notice>,
    drafting: drafting::Watch,
    sending: sending::Sending,
    pricing: pricing::Pricing,
    pub ahead: ahead::Ahead,
    /// Whether the chat to start with is still being read.
    pub opening: bool,
    /// Whether the draft is sent as soon as the reply ends.
    pub queued: bool,
    /// Whether the last key was an interrupt with nothing to interrupt.
    quitting: bool,

    pub engine: Commands,
    pub engine_settings: EngineSettings,
    faults: FaultPlan,
    pub status: Option<Status>,
    pub halted: Option<Failure>,
    pub models: Models,
    pub reply: Option<Streaming>,
    /// A turn that has no model to go to yet.
    pub waiting: Option<Turn>,
    told_of_merged_system_prompt: bool,
    pub speech: speech::Speech,
    board: Switchboard,
    pub server: Option<Server>,

    pub save: bool,
    pub save_error: Option<chats::Error>,
    /// Chats that can still be brought back, the latest last.
    pub deleted: Vec<ChatId>,
    library: Library,
    hub: Hub,
    keeper: ConfigKeeper,
    _watcher: Option<Watcher>,
    pub post: Post,
    pub effects: Vec<Effect>,
    pub ticks: usize,
}

impl App {
    /// Returns at once. The chat and the model follow in the mail.
    pub fn start(
        options: &Options,
        surroundings: Surroundings,
    ) -> io::Result<(Self, UnboundedReceiver<Mail>)> {
        let (sender, mail) = unbounded_channel();
        let post = Post(sender);
        let config = options.config.clone();
        let [to_library, to_highlighter, to_watcher] = [(); 3].map(|()| post.clone());
        let library = Library::start(config.paths().chats_database(), move |state| {
            to_library.send(|app| app.saving_changed(state));
        })?
        .with_kv_folder(config.paths().kv_caches());
        let watcher = Watcher::start(config.paths(), move || {
            to_watcher.send(|app| app.change_config(Config::reload, |_, _| ()));
        });
        let mut app = Self {
            keys: Keymap::default(),
            theme: Theme::new(surroundings.depth, None),
            highlighter: Highlighter::new(move || to_highlighter.send(|_| ())),
            depth: surroundings.depth,
            background: None,
            problems: Vec::new(),
            chat: Chat::default(),
            transcript: Transcript::default(),
            composer: Composer::default(),
            screens: Vec::new(),
            notices: Vec::new(),
            drafting: drafting::Watch::default(),
            sending: sending::Sending::default(),
            pricing: pricing::Pricing::default(),
            ahead: ahead::Ahead::default(),
            opening: options.continue_latest,
            queued: false,
            quitting: false,
            engine: options.engine.commands.clone(),
            engine_settings: config.engine_settings(config.model().as_deref()),
            faults: options.faults.clone(),
            status: None,
            halted: None,
            models: Models::default(),
            reply: None,
            waiting: None,
            told_of_merged_system_prompt: false,
            speech: speech::Speech::new(surroundings.devices),
            board: surroundings.board,
            server: None,
            save: options.save,
            save_error: None,
            deleted: Vec::new(),
            library,
            hub: surroundings.hub,
            keeper: ConfigKeeper::start(config.clone()),
            _watcher: watcher
                .inspect_err(
                    |error| tracing::warn!(%error, "config edits apply only at the next launch"),
                )
                .ok(),
            post,
            effects: Vec::new(),
            ticks: 0,
            config,
        };
        app.read_config();
        app.open_first_chat(options.continue_latest);
        app.find_first_model();
        let (suggestion, config) = (options.suggestion, app.config.clone());
        app.post.spawn(
            move || suggestion(&config),
            |app, found| {
                if let Some(words) = found {
                    app.notify(Topic::Backend, Tone::Info, words);
                }
            },
        );
        Ok((app, mail))
    }

    /// Saves what is left, and says if that failed.
    pub fn close(mut self) -> Result<(), chats::Error> {
        self.leave_chat();
        self.models.downloads.iter().for_each(|download| download.cancel.cancel());
        self.server.take().into_iter().for_each(Server::stop);
        self.keeper.close();
        self.library.close()
    }

    pub fn ui(&self) -> Ui<'_> {
        Ui {
            theme: &self.theme,
            keys: &self.keys,
            highlighter: &self.highlighter,
            selecting: self.is_selecting(),
        }
    }

    pub fn hub(&self) -> Hub {
        self.hub.clone().with_folders(self.config.model_folders())
    }

    /// How soon [`Self::tick`] is wanted. An idle app wants none.
    pub fn tick_interval(&self) -> Option<Duration> {
        let reporting = self.has_screen::<SettingsPanel>().then_some(REPORT_TICK);
        let working = reporting.or(self.is_busy().then_some(SPINNER_TICK));
        self.speech.is_active().then_some(SPINNER_TICK).or(working)
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        self.advance_speech();
        if self.has_screen::<SettingsPanel>() {
            self.engine.send(Command::Report);
        }
    }

    fn engine_reported(&mut self, status: Status) {
        let told = self.status.as_ref().and_then(|old| old.notice.as_ref());
        if let Some(words) = status.notice.as_ref().filter(|&words| Some(words) != told) {
            self.notify(Topic::Backend, Tone::Warning, format::sentence(words));
        }
        self.status = Some(status);
    }

    fn saving_changed(&mut self, state: SaveState) {
        self.save_error = match state {
            SaveState::Failing(error) => {
                tracing::error!(%error, "chats are not being saved");
                self.dismiss(Topic::Store);
                Some(error)
            }
            SaveState::Repaired(repair) => {
                tracing::warn!("{repair}");
                self.notify(Topic::Repair, Tone::Warning, format::sentence(&repair.to_string()));
                return;
            }
            SaveState::Recovered => {
                self.notify(Topic::Store, Tone::Info, "Everything is saved again");
                None
            }
        };
    }
}
