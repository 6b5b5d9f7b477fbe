//! `mlxchat config`: `config.toml` from the shell.

use std::process::ExitCode;

use anyhow::{Context, Result};
use config::{
    Config, Flags, Paths, Problem, SETTINGS, SaveError, Scope, Setting, Severity, Source,
};
use hub::Located;
use protocol::Failure;

use crate::{app::App, exit::usage, output};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Print where the file is
    Path,
    /// Print each value in force, and where it comes from
    Show(ForModel),
    /// Report mistakes, and exit with 1 if there are any
    Check,
    /// Open the file in your editor, then check it
    Edit,
    /// Change one value, leaving the rest of the file as it is
    Set {
        /// Such as sampling.temperature, or just temperature
        key: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
        #[command(flatten)]
        scope: ForModel,
    },
    /// Remove one value
    Unset {
        key: String,
        #[command(flatten)]
        scope: ForModel,
    },
}

#[derive(clap::Args)]
pub struct ForModel {
    /// For this model only: a hub id or a folder
    #[arg(short, long)]
    model: Option<String>,
}

impl ForModel {
    /// The name that the model's section goes by.
    fn name(&self, app: &App) -> Result<Option<String>> {
        if let Some(remote) = self.model.as_ref().and_then(|name| app.config.remote_model(name)) {
            return Ok(Some(remote.name));
        }
        let located = self.model.as_ref().map(|name| app.hub().resolve(name)).transpose();
        Ok(located.map_err(Failure::from)?.map(|located| match located {
            Located::OnDisk { name, .. } => name,
            Located::Remote(repo) => repo.to_string(),
        }))
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let paths = Paths::discover()?;
    let (file, load) = (paths.config_file(), || Config::load(paths.clone(), Flags::default()));
    match args {
        Args::Path => output::print(&format!("{}\n", file.display()))?,
        Args::Show(scope) => show(&App::plain()?, &scope)?,
        Args::Check => return check(&load()),
        Args::Edit => {
            load().create_file().with_context(|| format!("cannot create {}", file.display()))?;
            tui::edit_file(&file)?;
            return check(&load());
        }
        Args::Set { key, value, scope } => change(&key, Some(&value), &scope)?,
        Args::Unset { key, scope } => change(&key, None, &scope)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Everything that is wrong in the settings, key bindings included.
pub fn problems(config: &Config) -> Vec<Problem> {
    let file = config.paths().config_file();
    let addresses = config.remotes().iter().filter_map(|remote| {
        let failure = server::remote::check_url(&remote.url).err()?;
        Some(Problem::in_file(
            Severity::Error,
            &file,
            None,
            format!("[remotes.{}]: {failure}", remote.name),
        ))
    });
    config.problems().cloned().chain(tui::check_keys(config)).chain(addresses).collect()
}

fn check(config: &Config) -> Result<ExitCode> {
    let problems = problems(config);
    problems.iter().for_each(output::note);
    // No mistake, since it may be on a disk that is not plugged in.
    for folder in config.model_folders().iter().filter(|folder| !folder.is_dir()) {
        output::warn(format!("`model_folders` names {}, which is no folder", folder.display()));
    }
    if !problems.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    output::print(&format!("{}: no problems\n", config.paths().config_file().display()))?;
    Ok(ExitCode::SUCCESS)
}

fn show(app: &App, scope: &ForModel) -> Result<()> {
    let model = scope.name(app)?;
    let line = |setting: &Setting| {
        let resolved = app.config.get(setting, model.as_deref());
        match resolved.value {
            Some(value) => {
                format!(
                    "{:52} # {}\n",
                    format!("{} = {}", setting.key, value.to_toml()),
                    resolved.source
                )
            }
            None => format!("# {:50} # default: {}\n", setting.key, setting.default),
        }
    };
    output::print(&SETTINGS.iter().map(line).collect::<String>())
}

fn change(key: &str, value: Option<&str>, scope: &ForModel) -> Result<()> {
    let setting = Setting::find(key).map_err(usage)?;
    let mut app = App::load(&Default::default(), &Default::default())?;
    let scope = scope.name(&app)?.map_or(Scope::AllModels, Scope::Model);
    if app.config.get(setting, None).source == Source::Environment {
        output::warn(format!("{} is exported, and outranks the file", setting.variable()));
    }
    let saved = match value {
        Some(value) => app.config.set(setting, &scope, value),
        None => app.config.unset(setting, &scope),
    };
    match saved {
        Err(error @ (SaveError::Invalid(_) | SaveError::NotPerModel(_))) => Err(usage(error)),
        saved => Ok(saved.map(|()| app.config.problems().for_each(output::warn))?),
    }
}
