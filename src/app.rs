//! What the commands start from: the settings, and the way to a model and an engine.

use anyhow::{Context, Result};
use config::{Config, Paths};
use hub::{Hub, HubError, Located};
use protocol::{Draft, Failure, FailureKind, FaultPlan, Handle, Hosting, ModelSpec};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    commands::pull,
    exit::{Exit, usage},
    options::{EngineOptions, Given, ReplyOptions, flags},
    output,
};

pub struct App {
    pub config: Config,
    pub hosting: Hosting,
}

impl App {
    /// For a command without flags that change settings.
    pub fn plain() -> Result<Self> {
        Self::new(&EngineOptions::default())
    }

    pub fn new(engine: &EngineOptions) -> Result<Self> {
        Self::load(engine, &ReplyOptions::default()).map(Self::warning_of_problems)
    }

    /// Leaves it to the caller to show what is wrong in the settings.
    pub fn load(engine: &EngineOptions, reply: &ReplyOptions) -> Result<Self> {
        Self::load_with(engine, reply, &[])
    }

    /// With flags of the command's `own`.
    pub fn load_with(engine: &EngineOptions, reply: &ReplyOptions, own: &[Given]) -> Result<Self> {
        let config = Config::load(Paths::discover()?, flags(engine, reply, own)?);
        Ok(Self { config, hosting: engine.hosting() })
    }

    pub fn warning_of_problems(self) -> Self {
        self.config.problems().for_each(output::warn);
        self
    }

    pub fn hub(&self) -> Hub {
        Hub::from_env().with_folders(self.config.model_folders())
    }

    pub fn locate_model(&self) -> Result<Located> {
        let name = self.config.model().ok_or_else(|| {
            let advice = "Name one with -m, as in `-m HuggingFaceTB/SmolLM2-360M-Instruct`, and it \
                          is downloaded. `mlxchat models` lists those on disk.";
            Failure::new(FailureKind::Model, "no model has been chosen yet", advice)
        })?;
        Ok(self.hub().resolve(&name).map_err(Failure::from)?)
    }

    /// The chosen model, if it is a remote's.
    pub fn remote_model(&self) -> Option<ModelSpec> {
        self.config.remote_model(&self.config.model()?)
    }

    /// The chosen model, downloaded first if it is neither on disk nor a remote's.
    pub fn model(&self) -> Result<ModelSpec> {
        if let Some(remote) = self.remote_model() {
            return Ok(remote);
        }
        let (name, folder) = match self.locate_model()? {
            Located::OnDisk { name, folder } => (name, folder),
            Located::Remote(repo) => (repo.to_string(), pull::download(self, &repo)?),
        };
        Ok(self.config.model_spec(&name, &folder))
    }

    /// The draft for `model`. One that is named is downloaded first if it is not on disk.
    pub fn draft(&self, model: &ModelSpec) -> Result<Draft> {
        if model.remote.is_some() {
            return Ok(Draft::None);
        }
        let choose = || self.hub().draft(&self.config.draft(&model.name), &model.folder);
        let chosen = match choose() {
            Err(HubError::DraftNotOnDisk(repo)) => {
                pull::download(self, &repo)?;
                choose()
            }
            chosen => chosen,
        };
        Ok(chosen.map_err(Failure::from)?)
    }

    /// The log is written until the guard is dropped. The app works without one, and says so.
    pub fn start_log(&self) -> Result<Option<logs::Guard>> {
        let folder = self.config.paths().logs();
        let log = logs::start(&folder, self.config.log_level().parse()?)
            .inspect_err(|error| output::warn(format!("no log in {}: {error}", folder.display())));
        tracing::info!("mlxchat {} started", env!("CARGO_PKG_VERSION"));
        Ok(log.ok())
    }

    /// Starts the engine and the log.
    pub fn start_engine(&self, model: Option<&str>) -> Result<(Handle, Option<logs::Guard>)> {
        let settings = self.config.engine_settings(model);
        let start = || engine::start(self.hosting, settings).context("cannot start the engine");
        match self.hosting {
            // It sets variables, which is sound only before the log's thread or any other exists.
            Hosting::InProcess => Ok((start()?, self.start_log()?)),
            Hosting::Runner => self.start_log().and_then(|log| Ok((start()?, log))),
        }
    }

    /// Runs `work` with an engine or the line to a remote, until it is done or the user presses Ctrl+C.
    pub fn with_engine<'a, T>(
        &self,
        model: impl Into<Option<&'a ModelSpec>>,
        work: impl AsyncFnOnce(&mut Handle) -> Result<T>,
    ) -> Result<T> {
        let (mut engine, _log) = match model.into() {
            Some(ModelSpec { remote: Some(_), .. }) => {
                (server::remote::handle(), self.start_log()?)
            }
            model => self.start_engine(model.map(|model| &*model.name))?,
        };
        block_on(async {
            let mut interrupts = signal(SignalKind::interrupt())?;
            let result = tokio::select! {
                result = work(&mut engine) => result,
                _ = interrupts.recv() => Err(Exit::Interrupted.into()),
            };
            tokio::select! {
                () = engine.shut_down() => result,
                _ = interrupts.recv() => Err(Exit::Interrupted.into()),
            }
        })
    }
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A download that is waiting for the network must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// The drill that `MLXCHAT_FAULT` asks for.
pub fn fault_plan() -> Result<FaultPlan> {
    let plan = std::env::var_os("MLXCHAT_FAULT").unwrap_or_default();
    plan.to_string_lossy().parse().map_err(|error| usage(format!("MLXCHAT_FAULT: {error}")))
}
