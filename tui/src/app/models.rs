//! Finding, loading and switching models.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use config::{Config, Setting, Source};
use hub::{HubError, Located};
use protocol::{Command, Draft, Failure, ModelInfo, ModelSpec};

use super::{App, Download, Tone, Topic};
use crate::{
    format,
    screens::{ModelList, Purpose},
};

#[derive(Default)]
pub struct Models {
    /// Where the next request goes.
    pub chosen: Option<ModelSpec>,
    /// The last one that loaded.
    pub loaded: Option<ModelInfo>,
    /// What guesses ahead for the chosen model. `None` while that is being worked out.
    pub draft: Option<Draft>,
    pub loading: Option<(ModelSpec, f32)>,
    /// The one to choose once it is found or downloaded.
    pub wanted: Option<String>,
    /// Whether requests wait for `wanted`. A download in the background does not hold them up.
    pub is_changing: bool,
    pub downloads: Vec<Download>,
    /// Of the models that were loaded by their paths, which no search would find again.
    pub folders: BTreeSet<PathBuf>,
}

impl Models {
    pub fn name(&self) -> Option<&str> {
        self.chosen.as_ref().map(|spec| spec.name.as_str())
    }

    /// The chosen model, unless it is a remote's.
    pub fn local(&self) -> Option<&ModelSpec> {
        self.chosen.as_ref().filter(|spec| spec.remote.is_none())
    }

    /// What is known of the chosen model, once it has loaded. A remote one never does.
    pub fn info(&self) -> Option<&ModelInfo> {
        self.loaded.as_ref().filter(|info| Some(&info.spec) == self.chosen.as_ref())
    }
}

/// The model that a flag, a variable or the config names, as opposed to the one last used.
fn named_model(config: &Config) -> Option<String> {
    let named = Setting::find("model")
        .is_ok_and(|setting| config.get(setting, None).source != Source::Default);
    named.then(|| config.model()).flatten()
}

impl App {
    pub(super) fn find_first_model(&mut self) {
        match (named_model(&self.config), self.config.model()) {
            (Some(name), _) => self.use_model(&name),
            // One that was removed since its last use is not fetched again unasked.
            (None, Some(last)) => self.find_model(&last, |app, found| match found {
                Ok(Located::OnDisk { name, folder }) => app.choose_model(&name, &folder),
                _ => {
                    let gone = app.give_up_model().unwrap_or_default();
                    app.notify(Topic::Model, Tone::Warning, format!("{gone} is no longer on disk"));
                    app.toggle(|app| ModelList::open(app, Purpose::Welcome));
                }
            }),
            (None, None) => self.toggle(|app| ModelList::open(app, Purpose::Welcome)),
        }
    }

    /// Switches to a hub id, a path, a listed name or a remote's model, downloading it first if need be.
    pub fn use_model(&mut self, name: &str) {
        self.dismiss(Topic::Model);
        if let Some(spec) = self.config.remote_model(name) {
            return self.choose_remote(spec);
        }
        self.leave_remote();
        self.find_model(name, |app, found| match found {
            Ok(Located::OnDisk { name, folder }) => app.choose_model(&name, &folder),
            Ok(Located::Remote(repo)) => app.download(repo),
            // It is likely a part of a name, as in `/model 360`.
            Err(HubError::BadName(part)) if app.screens.is_empty() => {
                app.say(format!("No model is named “{part}”"));
                app.offer_models(&part);
            }
            Err(HubError::HoldsModels { folder, models }) if app.screens.is_empty() => {
                app.models.folders.extend(models);
                app.say("These are listed until you quit; the setting `model_folders` keeps them");
                app.offer_models(&format!(
                    "{}/",
                    folder.display().to_string().trim_end_matches('/')
                ));
            }
            Err(error) => app.model_unavailable(error),
        });
    }

    /// Opens the list in place of a name that stands for no one model.
    fn offer_models(&mut self, filter: &str) {
        let purpose =
            self.waiting.as_ref().map_or(Purpose::Switch, |turn| Purpose::Answer(turn.after));
        self.give_up_model();
        self.toggle(|app| ModelList::open(app, purpose).filtered(filter));
    }

    fn find_model(
        &mut self,
        name: &str,
        done: impl FnOnce(&mut App, Result<Located, HubError>) + Send + 'static,
    ) {
        let (hub, name) = (self.hub(), name.to_owned());
        (self.models.wanted, self.models.is_changing) = (Some(name.clone()), true);
        self.post.spawn(
            move || (hub.resolve(&name), name),
            |app, (found, name)| {
                if app.models.wanted == Some(name) {
                    done(app, found);
                }
            },
        );
    }

    pub(super) fn give_up_model(&mut self) -> Option<String> {
        (self.models.is_changing, self.waiting, self.queued) = (false, None, false);
        self.models.wanted.take()
    }

    pub(super) fn model_unavailable(&mut self, error: HubError) {
        self.give_up_model();
        self.report(Topic::Model, &error.into(), "");
        if self.models.chosen.is_none() && self.screens.is_empty() {
            self.toggle(|app| ModelList::open(app, Purpose::Welcome));
        }
    }

    pub(super) fn choose_model(&mut self, name: &str, folder: &Path) {
        (self.models.wanted, self.models.is_changing) = (None, false);
        self.load(self.config.model_spec(name, folder));
        self.price_attachments();
    }

    /// Any turn that waits goes once the draft is known.
    pub(super) fn choose_draft(&mut self) {
        let Some(spec) = self.models.local().cloned() else { return };
        let (hub, setting) = (self.hub(), self.config.draft(&spec.name));
        let choose = move || (hub.draft(&setting, &spec.folder), spec, setting);
        self.post.spawn(choose, |app, (draft, spec, setting)| {
            if app.models.chosen.as_ref() != Some(&spec) || app.config.draft(&spec.name) != setting
            {
                return;
            }
            app.models.draft = Some(draft.unwrap_or_else(|error| {
                app.report(Topic::Draft, &Failure::from(error).concerning("draft"), "");
                Draft::Context
            }));
            app.ahead.invalidate();
            if let Some(turn) = app.waiting.take() {
                app.dispatch(turn);
            }
        });
    }

    /// Makes `spec` the model that requests go to.
    fn point_at(&mut self, spec: ModelSpec) {
        (self.models.chosen, self.models.draft) = (Some(spec), None);
        self.dismiss(Topic::Draft);
        self.configure_engine();
        self.choose_draft();
    }

    fn load(&mut self, spec: ModelSpec) {
        let is_ready = self.models.info().is_some_and(|info| info.spec == spec);
        self.point_at(spec.clone());
        if !is_ready {
            self.told_of_merged_system_prompt = false;
            self.models.loading = Some((spec.clone(), 0.0));
            self.engine.send(Command::Load(spec));
        }
    }

    /// Passes on what has changed since `old`.
    pub(super) fn follow_config(&mut self, old: &Config) {
        if let Some(name) =
            named_model(&self.config).filter(|name| Some(name) != named_model(old).as_ref())
        {
            self.use_model(&name);
        }
        self.follow_remote();
        if let Some(ModelSpec { name, folder, .. }) = self.models.local() {
            let spec = self.config.model_spec(name, folder);
            if spec != old.model_spec(name, folder) {
                self.dismiss(Topic::Model);
                self.load(spec);
            } else if self.config.draft(name) != old.draft(name) {
                self.point_at(spec);
            }
        }
        self.configure_engine();
    }

    pub(super) fn model_loaded(&mut self, info: ModelInfo) {
        self.models.loading.take_if(|(spec, _)| *spec == info.spec);
        if self.models.loaded.as_ref() == Some(&info) {
            return;
        }
        if let Some(asked) = info.spec.context.filter(|&asked| asked > info.context) {
            let (most, asked) = (format::number(info.context), format::number(asked));
            self.notify(
                Topic::Model,
                Tone::Warning,
                format!("This model's context is {most} tokens, not the {asked} that you set"),
            );
        }
        let name = info.spec.name.clone();
        self.models.folders.extend(Some(PathBuf::from(&name)).filter(|path| path.is_absolute()));
        self.change_config(
            move |config| config.paths().remember_model(&name),
            |_, remembered| {
                remembered
                    .unwrap_or_else(|error| tracing::warn!(%error, "the model was not remembered"));
            },
        );
        self.models.loaded = Some(info);
        self.mark_context_start();
    }

    pub(super) fn load_failed(&mut self, spec: &ModelSpec, failure: &Failure) {
        self.models.loading.take_if(|(loading, _)| loading == spec);
        let previous = self
            .models
            .loaded
            .as_ref()
            .map(|info| info.spec.clone())
            .filter(|previous| previous != spec);
        let mut outcome = String::new();
        if let Some(previous) = previous {
            if self.models.chosen.as_ref() == Some(spec) {
                self.point_at(previous);
            }
            outcome =
                format!("Still using {}.", format::model(self.models.name().unwrap_or_default()));
        }
        // A reply that waits for this load shows the failure itself.
        if self.reply.as_ref().is_none_or(|reply| reply.prompt.is_some()) {
            self.report(Topic::Model, failure, &outcome);
        } else if !outcome.is_empty() {
            self.notify(Topic::Model, Tone::Info, outcome);
        }
    }
}
