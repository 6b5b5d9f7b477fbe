//! A program in a real pseudo-terminal, and the screen that it draws.

use std::{
    ffi::OsStr,
    io::{Read, Write},
    num::NonZeroU16,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread,
    time::Instant,
};

use config::{Config, Flags, Paths};
use portable_pty::{Child, CommandBuilder, ExitStatus, MasterPty, PtySize, native_pty_system};
use rustix::process::Signal;

use crate::support::{self, Home, PATIENCE, signal};

/// At this temperature the model all but never ends a reply.
pub const ENDLESS: [&str; 6] = ["--temperature", "5", "--min-p", "0", "--seed", "1"];

pub const ENTER: &str = "\r";
pub const CTRL_F: &str = "\x06";
pub const CTRL_U: &str = "\x15";
pub const PAGE_UP: &str = "\x1b[5~";

pub struct Output {
    pub parser: vt100::Parser,
    pub bytes: Vec<u8>,
    closed: bool,
}

pub struct Pty {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    output: Arc<(Mutex<Output>, Condvar)>,
    pub started: Instant,
}

/// `program` in a 256-colour terminal, offline, with `home` and none of the user's settings.
pub fn command(program: impl AsRef<OsStr>, home: &Home) -> CommandBuilder {
    let mut command = CommandBuilder::new(program);
    let desktop = ["TMUX", "DISPLAY", "WAYLAND_DISPLAY", "NO_COLOR", "COLORTERM", "VISUAL", "ENV"];
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if support::is_foreign(&name) || desktop.contains(&&*name) {
            command.env_remove(&*name);
        }
    }
    command.env("MLXCHAT_HOME", home.path());
    command.env("HF_HUB_OFFLINE", "1");
    command.env("TERM", "xterm-256color");
    command.cwd(home.path());
    command
}

/// Runs the chat in this process, for a test that has started itself again in a terminal.
pub fn chat_with(engine: protocol::Handle) -> anyhow::Result<()> {
    let config = Config::load(Paths::discover()?, Flags::default());
    let options = tui::Options {
        engine,
        config,
        continue_latest: false,
        save: true,
        faults: Default::default(),
        suggestion: |_| None,
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(tui::run(options))
}

/// Without white space, so that where text wraps does not matter.
pub fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}

/// vt100 cannot hold a wide character in one column.
fn extent(cells: u16) -> NonZeroU16 {
    NonZeroU16::MIN.saturating_add(cells.max(2) - 1)
}

impl Pty {
    pub fn spawn(command: CommandBuilder, cols: u16, rows: u16) -> Self {
        let pair = native_pty_system()
            .openpty(PtySize { rows, cols, ..PtySize::default() })
            .expect("a pseudo-terminal");
        let mut reader = pair.master.try_clone_reader().expect("its output");
        let keyboard = pair.master.take_writer().expect("its input");
        let output = Output {
            parser: vt100::Parser::new(extent(rows), extent(cols), 0),
            bytes: Vec::new(),
            closed: false,
        };
        let output = Arc::new((Mutex::new(output), Condvar::new()));
        let started = Instant::now();
        let child = pair.slave.spawn_command(command).expect("the program starts");
        let shared = output.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let count = reader.read(&mut buffer).unwrap_or(0);
                let mut output = shared.0.lock().expect("no test panicked while reading");
                output.parser.process(&buffer[..count]);
                output.bytes.extend(&buffer[..count]);
                output.closed = count == 0;
                shared.1.notify_all();
                if output.closed {
                    break;
                }
            }
        });
        Self { master: pair.master, keyboard, child, output, started }
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().expect("it has an id")
    }

    pub fn output(&self) -> MutexGuard<'_, Output> {
        self.output.0.lock().expect("the reader did not panic")
    }

    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).expect("the keys are sent");
        self
    }

    pub fn paste(&mut self, text: &str) -> &mut Self {
        self.send(&format!("\x1b[200~{text}\x1b[201~"))
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Output) -> bool) -> &mut Self {
        let waiting = |output: &mut Output| !output.closed && !holds(output);
        let (output, _) = self
            .output
            .1
            .wait_timeout_while(self.output(), PATIENCE, waiting)
            .expect("the reader did not panic");
        let failure = (!holds(&output)).then(|| output.parser.screen().contents());
        drop(output);
        if let Some(screen) = failure {
            panic!("waited for {what}:\n{screen}");
        }
        self
    }

    #[track_caller]
    pub fn see(&mut self, words: &str) -> &mut Self {
        let wanted = squeezed(words);
        self.until(words, |output| squeezed(&output.parser.screen().contents()).contains(&wanted))
    }

    pub fn resize(&mut self, cols: u16, rows: u16) -> &mut Self {
        self.output().parser.screen_mut().set_size(extent(rows), extent(cols));
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).expect("it resizes");
        self
    }

    /// Whether the terminal edits and echoes lines, as a shell expects.
    pub fn is_cooked(&self) -> bool {
        let modes = self.master.get_termios().expect("its modes").local_flags.bits();
        let cooked = rustix::termios::LocalModes::ICANON | rustix::termios::LocalModes::ECHO;
        modes & cooked.bits() == cooked.bits()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.until("the program to end", |output| output.closed);
        self.child.wait().expect("it ends")
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            signal(self.pid(), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
