//! The real binary and a real model, in a pseudo-terminal.

mod ahead;
mod chatting;
mod first_run;
mod input;
mod network;
#[allow(dead_code)] // shared with the benchmark
mod pty;
#[path = "../support/mod.rs"]
mod support;
mod ways_out;

use std::sync::{Mutex, MutexGuard, PoisonError};

use chats::{Chat, Message, Store};
use portable_pty::CommandBuilder;
use pty::Pty;
use support::{BINARY, Home, eventually};

const F2: &str = "\x1bOQ";
const F3: &str = "\x1bOR";
const CTRL_D: &str = "\x04";
const CTRL_R: &str = "\x12";

/// Each engine wants every core, so tests with a model take turns.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The chat with the test model, whose replies are repeatable and at most `tokens` long.
fn with_model(home: &Home, tokens: usize) -> CommandBuilder {
    support::model();
    let mut command = pty::command(BINARY, home);
    command.args(["-m", support::MODEL, "--temperature", "0", "--max-tokens", &tokens.to_string()]);
    command
}

/// Keys that come before the first frame meet a terminal that is not in raw mode yet.
fn start(command: CommandBuilder, cols: u16, rows: u16) -> Pty {
    let mut app = Pty::spawn(command, cols, rows);
    app.see("f1 help");
    app
}

/// The chat with a model that does not load, for what needs none.
fn unloadable(home: &Home) -> CommandBuilder {
    let mut command = pty::command(BINARY, home);
    command.args(["-m", "."]);
    command
}

fn without_model(home: &Home) -> Pty {
    let mut app = Pty::spawn(unloadable(home), 80, 24);
    app.see("esc dismiss");
    app
}

fn saved_chat(home: &Home) -> Option<Chat> {
    Store::open(&home.paths().chats_database()).ok()?.latest().ok()?
}

/// The latest chat's `number`th reply, from 1, once it has ended and is saved.
#[track_caller]
fn reply(home: &Home, number: usize) -> Message {
    eventually("a saved reply", || {
        let chat = saved_chat(home)?;
        let reply =
            chat.messages().iter().filter(|message| message.reply.is_some()).nth(number - 1)?;
        (reply.ending() != Some(&chats::Ending::Interrupted)).then(|| reply.clone())
    })
}
