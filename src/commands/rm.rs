//! `mlxchat rm`: remove a model from the Hugging Face cache.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use hub::size;
use protocol::Failure;

use super::pull::repo_argument;
use crate::{app::App, output};

#[derive(clap::Args)]
pub struct Args {
    /// A hub id that `mlxchat models` lists in the cache; models elsewhere are never removed
    repo: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let repo = repo_argument(&args.repo)?;
    let app = App::plain()?;
    let hub = app.hub();
    let removal = hub.removal(&repo).map_err(Failure::from)?;
    let (id, folder) = (removal.repo.id(), removal.folder.display());
    let bytes = size(removal.bytes + removal.shared_bytes);
    let question = format!("Other programs share {folder}.\nRemove all of {id} ({bytes})?");
    if !args.yes && !output::confirm(&question)? {
        return Ok(ExitCode::FAILURE);
    }
    hub.remove(&removal).map_err(Failure::from)?;
    if let Some(packed) = app.config.engine_settings(None).weight_cache {
        let forget = |snapshot: &PathBuf| engine::forget_packed_weights(&packed, snapshot);
        removal
            .snapshots
            .iter()
            .try_for_each(forget)
            .context("cannot remove its packed weights")?;
    }
    output::note(format!("Removed {id} and freed {}.", size(removal.bytes)));
    if removal.shared_bytes > 0 {
        let shared = size(removal.shared_bytes);
        output::note(format!("{shared} stay in the cache's shared store until `hf cache prune`."));
    }
    Ok(ExitCode::SUCCESS)
}
