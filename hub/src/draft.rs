//! Choosing the small model that guesses a larger one's next tokens.
//!
//! Each `setting` here is the user's `draft`: `auto`, `none` or a model's name.

use std::path::{Path, PathBuf};

use prompt::{ModelConfig, TokenIds};
use protocol::Draft;

use crate::{Hub, HubError, Located, RepoId, cache::is_whole, listing::read_whole, suggestions};

/// How many times its draft's parameters a model needs for the guesses to be worth their time.
const LEAST_RATIO: u64 = 8;

enum Choice<'a> {
    Auto,
    None,
    Named(&'a str),
}

impl<'a> Choice<'a> {
    fn of(setting: &'a str) -> Self {
        match &*setting.to_ascii_lowercase() {
            "auto" => Self::Auto,
            "none" => Self::None,
            _ => Self::Named(setting),
        }
    }
}

impl Hub {
    /// The draft for the model in the folder `model`, without any request. Only a named one can fail.
    pub fn draft(&self, setting: &str, model: &Path) -> Result<Draft, HubError> {
        match Choice::of(setting) {
            Choice::None => Ok(Draft::None),
            Choice::Auto => Ok(self.smallest_suitable(model).map_or(Draft::Context, Draft::Model)),
            Choice::Named(name) => {
                let own = ModelConfig::read(model)?;
                let as_draft = |cause| HubError::Draft(Box::new(cause));
                let folder = match self.resolve(name).map_err(as_draft)? {
                    Located::OnDisk { folder, .. } => folder,
                    Located::Remote(repo) => return Err(HubError::DraftNotOnDisk(repo)),
                };
                let shares = read_whole(&folder).and_then(|config| {
                    Ok(config.vocabulary == own.vocabulary
                        && TokenIds::of(model).are_those_of(&folder)?)
                });
                match shares.map_err(|cause| as_draft(cause.into()))? {
                    true => Ok(Draft::Model(folder)),
                    false => Err(HubError::DraftVocabulary(name.to_owned())),
                }
            }
        }
    }

    fn smallest_suitable(&self, model: &Path) -> Option<PathBuf> {
        let own = ModelConfig::read(model).ok()?;
        let most = own.parameters() / LEAST_RATIO;
        // This is part of each launch, so only the few that are small enough get a closer look.
        let candidate = |name: &str, folder: PathBuf| {
            let config = ModelConfig::read(&folder).ok()?;
            let fits = config.vocabulary == own.vocabulary && config.parameters() <= most;
            // A base model is as small as its chat model, and guesses worse.
            let is_unknown = suggestions::draft_named(name).is_none();
            (fits && is_whole(&folder)).then(|| (config.parameters(), is_unknown, folder))
        };
        let cached = self.cached_revisions().filter_map(|cached| {
            let name = cached.repo.to_string();
            cached.snapshots().into_iter().find_map(|folder| candidate(&name, folder))
        });
        let others = self.outside_cache().into_iter();
        let others = others.filter_map(|found| candidate(&found.name, found.folder));
        let mut small: Vec<_> = cached.chain(others).collect();
        small.sort();
        let mut folders = small.into_iter().map(|(.., folder)| folder);
        let mut ids = TokenIds::of(model);
        folders.find(|folder| ids.are_those_of(folder).unwrap_or(false))
    }

    /// The draft that a download of `repo` brings along, if that is not on disk.
    pub(crate) fn missing_draft(&self, repo: &RepoId, setting: &str) -> Option<RepoId> {
        let name = match Choice::of(setting) {
            Choice::None => None,
            Choice::Auto => suggestions::draft_for(repo).map(|draft| draft.id),
            Choice::Named(name) => Some(name),
        };
        match self.resolve(name?) {
            Ok(Located::Remote(draft)) if draft != *repo => Some(draft),
            _ => None,
        }
    }
}
