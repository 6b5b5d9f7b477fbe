//! Running cargo from a chore.

use std::{
    collections::BTreeSet,
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub struct Built {
    pub binary: PathBuf,
    /// The folder of each package that went into it, or into its build.
    pub packages: BTreeSet<PathBuf>,
    /// The folder with MLX's `lib`.
    pub mlx: PathBuf,
}

pub fn workspace() -> &'static Path {
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    own.parent().unwrap_or(own)
}

pub fn target_folder() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("xtask is not in a target folder")?.into())
}

pub fn cargo(arguments: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(arguments).current_dir(workspace());
    // Build scripts watch some of what `cargo run` sets, and would run again on each change of it.
    crate::compare::process::without_variables(&mut cargo, &["CARGO_PKG_", "CARGO_MANIFEST_"]);
    cargo
}

/// Runs a `cargo build` of mlxchat.
pub fn build(cargo: &mut Command) -> Result<Built> {
    cargo.args(["--package", "mlxchat", "--message-format", "json-render-diagnostics"]);
    let output = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    let messages: Vec<Value> = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .collect::<Result<_, _>>()?;
    let all =
        |pointer| messages.iter().filter_map(move |message| message.pointer(pointer)?.as_str());
    let searched = all("/linked_paths/0").filter_map(|path| path.strip_prefix("native="));
    let mut roots = searched.filter_map(|lib| Path::new(lib).parent());
    Ok(Built {
        binary: all("/executable")
            .find(|path| path.ends_with("/mlxchat"))
            .context("cargo names no binary")?
            .into(),
        packages: all("/manifest_path")
            .filter_map(|file| Some(Path::new(file).parent()?.into()))
            .collect(),
        mlx: roots
            .find(|root| root.join("include/mlx").is_dir())
            .context("cargo names no MLX")?
            .into(),
    })
}

pub fn succeed(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot start {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}
