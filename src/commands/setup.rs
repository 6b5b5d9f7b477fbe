//! `mlxchat setup cuda`: install MLX's CUDA library, and see whether it starts.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use config::{Config, create_private_folder};
use hub::size;
use mlx_library::Cuda;
use protocol::{Backend, EngineSettings, Hosting};

use super::doctor::status;
use crate::{
    app::{App, block_on},
    output,
};

/// The wheels lie beside their unpacked files until pip is done.
const DISK_A_DOWNLOADED_BYTE: u64 = 3;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Install MLX's library for NVIDIA GPUs, with pip
    Cuda {
        /// The CUDA version, in place of the newest that the driver can run
        #[arg(long, value_parser = ["12", "13"])]
        cuda: Option<String>,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
}

/// What to tell a user whose GPU is not being used. It may wait a second for the driver.
pub fn offer(config: &Config) -> Option<String> {
    let is_wanted = config.engine_settings(None).backend == Backend::Auto;
    if !is_wanted || Cuda::installed_in(&config.paths().cuda_library()).is_some() {
        return None;
    }
    let bytes = size(Cuda::for_this_machine().ok()?.download_bytes());
    Some(format!(
        "An NVIDIA GPU was found. To use it, run `mlxchat setup cuda`, which downloads about {bytes}. \
         Setting `backend` to cpu hides this."
    ))
}

pub fn run(Args::Cuda { cuda, yes }: Args) -> Result<ExitCode> {
    ensure!(cfg!(target_os = "linux"), "CUDA is for Linux; a Mac's GPU needs no setup");
    let app = App::plain()?;
    let cuda = match cuda.as_deref() {
        Some("12") => Cuda::Twelve,
        Some(_) => Cuda::Thirteen,
        None => Cuda::for_this_machine().map_err(|cause| anyhow!(cause))?,
    };
    let (cache, folder) = (app.config.paths().cache(), app.config.paths().cuda_library());
    if Cuda::installed_in(&folder) != Some(cuda) {
        create_private_folder(cache)
            .with_context(|| format!("cannot create {}", cache.display()))?;
        let needed = cuda.download_bytes() * DISK_A_DOWNLOADED_BYTE;
        hub::check_disk_space(cache, needed)?;
        let (bytes, place) = (size(cuda.download_bytes()), folder.display());
        let question = format!(
            "Download about {bytes} of MLX's and NVIDIA's libraries for {cuda} into {place}?"
        );
        if !yes && !output::confirm(&question)? {
            return Ok(ExitCode::FAILURE);
        }
        cuda.install(&folder).context("nothing was installed")?;
    }

    let _log = app.start_log()?;
    let settings = EngineSettings { backend: Backend::Auto, ..app.config.engine_settings(None) };
    let mut engine = engine::start(Hosting::Runner, settings).context("cannot start the engine")?;
    if let Some(notice) = block_on(status(&mut engine))?.notice {
        bail!("the library for {cuda} is in {}, but {notice}", folder.display());
    }
    output::note(format!("{cuda} works. Models run on the GPU unless `backend` is set to cpu."));
    Ok(ExitCode::SUCCESS)
}
