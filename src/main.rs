//! The `mlxchat` binary: arguments, and the wiring between front ends, engine, config and log.
//!
//! Invariant: stdout carries only a command's result. Progress and warnings go to stderr.
//! Invariant: no control code from a model, a file or a hub reaches a terminal.
#![forbid(unsafe_code)]

mod app;
mod commands;
mod exit;
mod input;
mod options;
mod output;

use std::process::ExitCode;

use clap::Parser;

/// Chat with local language models in the terminal. With no command, it opens the chat.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<commands::Command>,
    #[command(flatten)]
    chat: commands::chat::Args,
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == engine::RUNNER_ARGUMENT) {
        return engine::run_runner();
    }
    let arguments = Arguments::parse();
    let result = match arguments.command {
        Some(command) => command.run(),
        None => commands::chat::run(arguments.chat),
    };
    result.unwrap_or_else(|error| exit::report(&error))
}
