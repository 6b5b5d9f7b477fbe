//! `mlxchat doctor`: what the engine says of itself, where the files are, and what is wrong.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use chats::Store;
use config::{Config, Group, SETTINGS};
use hub::Located;
use protocol::{Command, Event, Handle, Hosting, Status};
use serde_json::{Map, json};

use crate::{app::App, options::EngineOptions, output};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let app = App::load(&args.engine, &Default::default())?;
    let config = &app.config;
    let mut problems: Vec<_> =
        super::config::problems(config).iter().map(|p| p.to_string()).collect();
    let mut note = |error: anyhow::Error| problems.push(format!("{error:#}"));

    let local = config.model().filter(|_| app.remote_model().is_none());
    let model = local.and_then(|_| match app.locate_model().map_err(&mut note).ok()? {
        Located::OnDisk { name, folder } => Some(config.model_spec(&name, &folder)),
        Located::Remote(_) => None,
    });
    let status = match app.with_engine(model.as_ref(), status) {
        Err(error) if error.is::<crate::exit::Exit>() => return Err(error),
        status => status.map_err(&mut note).ok(),
    };
    let database = config.paths().chats_database();
    let check = |store: Store| {
        store.repair().into_iter().for_each(output::warn);
        store.check()
    };
    if database.exists()
        && let Err(error) = Store::open(&database).and_then(check)
    {
        note(error.into());
    }
    problems.extend(status.as_ref().and_then(|status| status.notice.clone()));
    super::setup::offer(config).into_iter().for_each(output::note);
    let paths = [
        ("config", config.paths().config_file()),
        ("chats", database),
        ("log", logs::current_file(&config.paths().logs())),
        ("cache", config.paths().cache().into()),
        ("models", app.hub().cache().into()),
    ];

    if args.json {
        let paths = paths.map(|(name, path)| (name.into(), json!(path.to_string_lossy())));
        output::print_json(&json!({
            "version": env!("CARGO_PKG_VERSION"),
            "engine": status,
            "available_memory": hub::available_memory(),
            "model": config.model(),
            "paths": Map::from_iter(paths),
            "problems": problems,
        }))?;
    } else {
        output::print(&report(config, status.as_ref(), &paths, &problems))?;
    }
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub async fn status(engine: &mut Handle) -> Result<Status> {
    engine.commands.send(Command::Report);
    let answer = async {
        while let Some(event) = engine.events.recv().await {
            match event {
                Event::Status(status) => return Ok(status),
                Event::Halted(failure) => bail!("the engine does not start: {failure}"),
                _ => {}
            }
        }
        bail!("the engine ended without a report; see `mlxchat logs`")
    };
    let answer = tokio::time::timeout(PATIENCE, answer).await;
    answer.context("the engine does not answer; see `mlxchat logs`")?
}

fn report(
    config: &Config,
    status: Option<&Status>,
    paths: &[(&str, PathBuf)],
    problems: &[String],
) -> String {
    let row = |name: &str, value: &dyn std::fmt::Display| format!("  {name:9} {value}\n");
    let mut text = format!("mlxchat {}\n", env!("CARGO_PKG_VERSION"));
    text += &row("model", &config.model().as_deref().unwrap_or("none chosen yet"));
    text += &row("memory", &format!("{} available", hub::size(hub::available_memory())));
    if let Some(status) = status {
        let hosting = match status.hosting {
            Hosting::Runner => "in a runner process",
            Hosting::InProcess => "in the app's process",
        };
        text += &row("engine", &format!("MLX {}, {hosting}", status.mlx_version));
        text += &row("backend", &status.backend);
        text += &row("kernels", &format!("{}, {} threads", status.kernels, status.threads));
        text += "\nMLX knobs, as the engine received them\n";
        for setting in SETTINGS.iter().filter(|setting| setting.group == Group::Mlx) {
            let Some(value) = setting.reported(status) else { continue };
            let source = config.get(setting, None).source;
            let idle = if setting.matters_on(&status.backend) { "" } else { "; no effect here" };
            text += &format!("  {:30} {value} ({source}{idle})\n", setting.name());
        }
        text += "  The others are at MLX's defaults.\n";
    }
    text += "\nFiles\n";
    text.extend(paths.iter().map(|(name, path)| row(name, &path.display())));
    text += if problems.is_empty() { "\nNo problems found.\n" } else { "\nProblems\n" };
    text.extend(problems.iter().map(|problem| format!("  {problem}\n")));
    text
}
