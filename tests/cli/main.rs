//! The real binary, in pipes.
// Helpers in a test file may unwrap as its tests do.
#![allow(clippy::unwrap_used)]

mod chats;
mod config;
mod faults;
mod logs;
mod models;
mod run;
mod setup;
mod speech;
#[path = "../support/mod.rs"]
mod support;
mod unusable_models;

use std::{io::Read, process::Command};

use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use support::Home;

/// `mlxchat run` on the test model, at temperature 0.
fn run(home: &Home, arguments: &[&str]) -> Command {
    let mut command = home.command();
    command.args(["run", "--temperature", "0", "-m"]).arg(support::model()).args(arguments);
    command
}

/// All that a shell `script` sends to a terminal on which `keys` were typed, and whether it
/// succeeded. `$0` is the binary and `$1` the test model.
fn on_terminal(home: &Home, script: &str, keys: &str) -> (String, bool) {
    let terminal = native_pty_system().openpty(PtySize::default()).unwrap();
    let mut command = CommandBuilder::new("sh");
    command.args(["-c", script, support::BINARY]);
    command.arg(support::model());
    command.cwd(home.path());
    command.env("TERM", "xterm");
    for (name, value) in home.command().get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        }
    }
    let mut child = terminal.slave.spawn_command(command).unwrap();
    drop(terminal.slave);
    let mut keyboard = terminal.master.take_writer().unwrap();
    keyboard.write_all(keys.as_bytes()).unwrap();
    let mut sent = String::new();
    terminal.master.try_clone_reader().unwrap().read_to_string(&mut sent).unwrap();
    (sent, child.wait().unwrap().success())
}
