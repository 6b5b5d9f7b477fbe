//! The models that a request may name.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use config::Config;
use hub::{Hub, Outlook};
use hyper::StatusCode;
use parking_lot::Mutex;
use protocol::{Draft, Failure, FailureKind, ModelSpec};
use serde_json::{Value, json};

use super::{Service, error::ApiError};

/// Stands for the model that a request gets if it names none.
pub const DEFAULT: &str = "default";

pub enum Offer {
    /// The loaded model, which must stay loaded.
    Shared,
    OnDisk {
        default: Option<ModelSpec>,
    },
}

pub struct Catalog {
    offer: Offer,
    settings: Mutex<Arc<Settings>>,
}

pub struct Settings {
    pub config: Config,
    pub hub: Hub,
    /// Choosing one compares vocabularies, which is too slow to do for every request.
    last_draft: Mutex<Option<(PathBuf, Draft)>>,
}

pub struct Served {
    pub spec: ModelSpec,
    pub draft: Draft,
    pub is_shared: bool,
    pub settings: Arc<Settings>,
}

impl Catalog {
    pub fn new(config: Config, hub: Hub, offer: Offer) -> Self {
        Self { offer, settings: Mutex::new(Settings::new(config, hub)) }
    }

    pub fn follow(&self, config: &Config) {
        let mut settings = self.settings.lock();
        *settings = Settings::new(config.clone(), settings.hub.clone());
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }
}

impl Settings {
    fn new(config: Config, hub: Hub) -> Arc<Self> {
        let hub = hub.with_folders(config.model_folders());
        Arc::new(Self { config, hub, last_draft: Mutex::default() })
    }

    /// Each model on disk, and whether it could run given the memory.
    fn on_disk(&self) -> impl Iterator<Item = (ModelSpec, Result<(), String>)> {
        self.hub.list().into_iter().filter_map(|listed| {
            let spec = self.config.model_spec(&listed.name, listed.folder.as_ref()?);
            match listed.outlook(spec.bits, spec.context, u64::MAX) {
                Outlook::Incomplete => None,
                Outlook::Unusable(reason) => Some((spec, Err(reason))),
                _ => Some((spec, Ok(()))),
            }
        })
    }

    fn find(&self, name: &str) -> Result<ModelSpec, ApiError> {
        let matches = self.on_disk().filter(|(spec, _)| spec.name.eq_ignore_ascii_case(name));
        let (spec, usable) =
            matches.max_by_key(|(spec, _)| spec.name == name).ok_or_else(|| {
                let advice = "/v1/models lists those that are, and `mlxchat pull` adds one";
                ApiError::no_model(format!("The model `{name}` is not on disk: {advice}."))
            })?;
        usable
            .map_err(|reason| Failure::new(FailureKind::Model, reason, "Choose another model."))?;
        Ok(spec)
    }

    fn draft(&self, spec: &ModelSpec) -> Draft {
        let mut last = self.last_draft.lock();
        last.take_if(|(folder, _)| *folder != spec.folder);
        let choose = || {
            let draft = self.hub.draft(&self.config.draft(&spec.name), &spec.folder);
            let draft = draft.inspect_err(|error| tracing::warn!(%error, "no draft model"));
            (spec.folder.clone(), draft.unwrap_or(Draft::Context))
        };
        last.get_or_insert_with(choose).1.clone()
    }
}

impl Service {
    fn default_model(&self) -> Option<ModelSpec> {
        match &self.catalog.offer {
            Offer::Shared => self.board.condition().loaded.map(|info| info.spec),
            Offer::OnDisk { default } => default.clone(),
        }
    }

    /// As `/v1/models` lists them, the default first.
    pub(super) async fn models(self: &Arc<Self>) -> Result<Vec<Value>, ApiError> {
        self.aside(|service| {
            let (default, settings) = (service.default_model(), service.catalog.settings());
            let mut specs = Vec::from_iter(default.clone());
            if let Offer::OnDisk { .. } = service.catalog.offer {
                let usable =
                    settings.on_disk().filter_map(|(spec, usable)| usable.ok().map(|()| spec));
                specs.extend(usable.filter(|spec| default.iter().all(|it| it.name != spec.name)));
            }
            Ok(specs.iter().map(|spec| describe(&spec.name, &spec.folder)).collect())
        })
        .await
    }

    pub(super) async fn model(self: &Arc<Self>, name: Option<String>) -> Result<Served, ApiError> {
        self.aside(|service| {
            let settings = service.catalog.settings();
            let is_shared = matches!(service.catalog.offer, Offer::Shared);
            let name = name.filter(|name| !name.is_empty() && name != DEFAULT);
            let loaded = service.board.condition().loaded.map(|info| info.spec);
            let spec = match (name, service.default_model()) {
                (None, Some(default)) => default,
                (Some(name), Some(default)) if default.name.eq_ignore_ascii_case(&name) => default,
                (Some(name), Some(ModelSpec { name: shared, .. })) if is_shared => {
                    return Err(ApiError::no_model(format!(
                        "The chat shares only its own model: ask for `{shared}` or `{DEFAULT}`, not `{name}`."
                    )));
                }
                (_, None) if is_shared => {
                    let message = "The chat has not loaded a local model yet.";
                    return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "no_model", message));
                }
                (None, None) => return Err(ApiError::missing("model")),
                (Some(name), _) => match loaded.filter(|loaded| loaded.name == name) {
                    Some(loaded) => loaded,
                    None => settings.find(&name)?,
                },
            };
            Ok(Served { draft: settings.draft(&spec), spec, is_shared, settings })
        })
        .await
    }
}

fn describe(name: &str, folder: &Path) -> Value {
    let modified = folder.metadata().and_then(|metadata| metadata.modified()).unwrap_or(UNIX_EPOCH);
    let created = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    json!({ "id": name, "object": "model", "created": created, "owned_by": "mlxchat" })
}
