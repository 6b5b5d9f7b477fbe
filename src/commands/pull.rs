//! `mlxchat pull`: download a model, or verify and update one that is there.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use hub::{Cancel, HubError, Located, Progress, RepoId, Stage, size};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use protocol::Failure;

use crate::{app::App, exit::usage, output};

#[derive(clap::Args)]
pub struct Args {
    /// A hub id such as HuggingFaceTB/SmolLM2-360M-Instruct, or the address of its page
    repo: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let repo = repo_argument(&args.repo)?;
    let app = App::plain()?;
    let (hub, _log) = (app.hub(), app.start_log()?);
    let folder = match hub.resolve(&repo.to_string()) {
        Ok(Located::OnDisk { folder, .. }) if hub.is_offline() => folder,
        _ => download(&app, &repo)?,
    };
    output::note(format!("Ready. Chat with it: mlxchat -m {repo}"));
    output::print(&format!("{}\n", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

pub fn repo_argument(text: &str) -> Result<RepoId> {
    let example = "HuggingFaceTB/SmolLM2-360M-Instruct";
    text.parse().map_err(|_: HubError| usage(format!("`{text}` is not a hub id such as {example}")))
}

/// Fetches a model with its draft, and shows a bar if stderr is a terminal. Ctrl+C needs no handling,
/// since downloads resume.
pub fn download(app: &App, repo: &RepoId) -> Result<PathBuf> {
    let (name, cancel) = (repo.to_string(), Cancel::default());
    let draft = app.config.draft(&name);
    with_bar(&name, |progress| app.hub().download_with_draft(repo, &draft, &cancel, progress))
}

pub fn with_bar(
    name: &str,
    fetch: impl FnOnce(&mut dyn FnMut(&Progress)) -> Result<PathBuf, HubError>,
) -> Result<PathBuf> {
    let bar =
        ProgressBar::no_length().with_style(ProgressStyle::with_template("{bar:20} {wide_msg}")?);
    let mut is_announced = false;
    let downloaded = fetch(&mut |now| {
        if now.total > 0 && !std::mem::replace(&mut is_announced, true) {
            bar.suspend(|| output::note(format!("Fetching {name} ({})", size(now.total))));
        }
        bar.set_length(now.total.max(1));
        bar.set_position(now.done);
        bar.set_message(describe(now));
    });
    bar.finish_and_clear();
    Ok(downloaded.map_err(Failure::from)?)
}

fn describe(now: &Progress) -> String {
    let amount = format!("{} of {}", size(now.done), size(now.total));
    match (now.stage, now.time_left) {
        (Stage::Connecting, _) => "connecting".to_owned(),
        (Stage::Waiting, _) => "waiting for another download of this model".to_owned(),
        (Stage::Verifying, _) => format!("{amount}, verifying"),
        (Stage::Downloading, None) => amount,
        (Stage::Downloading, Some(left)) => {
            format!("{amount}, {}/s, {} left", size(now.bytes_per_second), HumanDuration(left))
        }
    }
}
