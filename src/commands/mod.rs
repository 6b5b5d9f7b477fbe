mod bench;
pub mod chat;
mod chats;
mod config;
mod doctor;
mod logs;
mod manual;
mod models;
pub mod pull;
mod rm;
mod run;
mod serve;
pub mod setup;
mod speech;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Answer once, on stdout
    Run(Box<run::Args>),
    /// Serve the OpenAI API to other programs
    Serve(Box<serve::Args>),
    /// Turn a recording into text
    Transcribe(speech::transcribe::Args),
    /// Read text aloud, or into a WAV file
    Speak(speech::speak::Args),
    /// List the models on disk
    Models(models::Args),
    /// Download a model into the Hugging Face cache
    Pull(pull::Args),
    /// Remove a model from the Hugging Face cache
    Rm(rm::Args),
    /// Install what a GPU needs
    #[command(subcommand)]
    Setup(setup::Args),
    /// List, search, show, export or remove saved chats
    #[command(subcommand)]
    Chats(chats::Args),
    /// Show, check or change config.toml
    #[command(subcommand)]
    Config(config::Args),
    /// Show the log
    Logs(logs::Args),
    /// Report the backend, kernels, knobs and paths, and anything that is wrong
    Doctor(doctor::Args),
    /// Measure prefill and decode speed
    Bench(bench::Args),
    /// Write the man pages, shell completions and licence notices
    #[command(hide = true)]
    Manual(manual::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(*args),
            Self::Serve(args) => serve::run(*args),
            Self::Transcribe(args) => speech::transcribe::run(args),
            Self::Speak(args) => speech::speak::run(args),
            Self::Models(args) => models::run(args),
            Self::Pull(args) => pull::run(args),
            Self::Rm(args) => rm::run(args),
            Self::Setup(args) => setup::run(args),
            Self::Manual(args) => manual::run(args),
            Self::Chats(args) => chats::run(args),
            Self::Config(args) => config::run(args),
            Self::Logs(args) => logs::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Bench(args) => bench::run(args),
        }
    }
}
