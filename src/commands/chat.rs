//! `mlxchat` with no command: the chat screen.

use std::process::ExitCode;

use anyhow::Result;

use crate::{
    app::{App, block_on, fault_plan},
    options::{EngineOptions, ReplyOptions},
};

#[derive(clap::Args)]
pub struct Args {
    /// Continue the latest chat
    #[arg(short, long = "continue")]
    continue_latest: bool,
    /// Keep what is written in this run off the disk
    #[arg(long)]
    no_save: bool,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    reply: ReplyOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let app = App::load(&args.engine, &args.reply)?;
    let faults = fault_plan()?;
    let (engine, _log) = app.start_engine(app.config.model().as_deref())?;
    let (continue_latest, save) = (args.continue_latest, !args.no_save);
    let (config, suggestion) = (app.config, super::setup::offer);
    block_on(tui::run(tui::Options { engine, config, continue_latest, save, faults, suggestion }))?;
    Ok(ExitCode::SUCCESS)
}
