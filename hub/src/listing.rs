//! The models on disk, and whether each would run.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use prompt::{CONFIG, DoesNotFit, ModelConfig, ModelError};

use crate::{
    Hub,
    cache::{Cached, children, is_whole, length, own_bytes},
    repo::MAIN,
    suggestions::Suggestion,
};

/// Under the home folder; the second is where older versions keep theirs.
const LM_STUDIO: [&str; 2] = [".lmstudio/models", ".cache/lm-studio/models"];
/// A model is a folder itself, or `name` or `owner/name` in it.
const SEARCH_DEPTH: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Cache,
    LmStudio,
    Folder,
    Suggested,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    /// What [`Hub::resolve`] takes. A folder's name may hold any character.
    pub name: String,
    pub source: Source,
    /// `None` while it still has to be downloaded.
    pub folder: Option<PathBuf>,
    /// On disk, or to download with its draft model.
    pub bytes: u64,
    /// Why it is suggested; empty for the others.
    pub note: &'static str,
    pub(crate) shape: Result<Shape, Outlook>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    Config(Box<ModelConfig>),
    Suggested(&'static Suggestion),
}

/// What would happen if a model were loaded now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outlook {
    Fits {
        bits: u8,
        context: usize,
    },
    TooLarge(DoesNotFit),
    /// Some files have not been downloaded.
    Incomplete,
    /// It cannot run, for this reason.
    Unusable(String),
}

impl Listed {
    /// `bits` and `context` are the user's settings for this model, and `available` is memory.
    pub fn outlook(&self, bits: Option<u8>, context: Option<usize>, available: u64) -> Outlook {
        let outlook = || {
            let shape = self.shape.as_ref().map_err(Outlook::clone)?;
            let (bits, context) = match shape {
                Shape::Config(config) => {
                    let bits = config.run_bits(bits).map_err(unusable)?;
                    (bits, prompt::fit(config, bits, context, available))
                }
                Shape::Suggested(model) => {
                    let (bits, sizes) =
                        (model.run_bits(bits).map_err(unusable)?, |bits| model.footprint(bits));
                    (bits, prompt::fit_sizes(sizes, model.max_positions, bits, context, available))
                }
            };
            Ok(Outlook::Fits { bits, context: context.map_err(Outlook::TooLarge)? })
        };
        outlook().unwrap_or_else(|other| other)
    }
}

/// Worded for a row that already names the model.
fn unusable(error: ModelError) -> Outlook {
    let short = |file: &Path| PathBuf::from(file.file_name().unwrap_or_default());
    Outlook::Unusable(match error {
        ModelError::Unsupported { what, .. } => format!("{what} is not supported"),
        ModelError::Missing(file) => ModelError::Missing(short(&file)).to_string(),
        ModelError::Damaged { file, .. } => format!("{} is damaged", short(&file).display()),
        other => other.to_string(),
    })
}

/// A model in LM Studio's folder or a configured one.
pub(crate) struct Found {
    pub name: String,
    pub folder: PathBuf,
    source: Source,
}

impl Hub {
    /// Every model on disk, also those that cannot run: first the cache's, each source by name.
    pub fn list(&self) -> Vec<Listed> {
        let revisions = self.cached_repos().flat_map(|repo| {
            let refs = self.cached_as(repo.clone()).refs();
            let others = refs.iter().filter(|(name, _)| name != MAIN);
            let mut revisions: Vec<_> = others.filter_map(|(name, _)| repo.at(name)).collect();
            if revisions.len() < refs.len() || refs.is_empty() {
                revisions.insert(0, repo);
            }
            revisions
        });
        let mut models: Vec<_> = revisions.map(|repo| list_cached(&self.cached_as(repo))).collect();
        let whole = models.iter().filter(|model| model.folder.is_some());
        let mut names: HashSet<_> = whole.map(|model| model.name.to_lowercase()).collect();
        for Found { name, folder, source } in self.outside_cache() {
            // The short name resolves to the first model that has it.
            let is_first = names.insert(name.to_lowercase());
            let name = if is_first { name } else { folder.display().to_string() };
            let shape = read_whole(&folder).map(Box::new).map(Shape::Config).map_err(unusable);
            let bytes = folder_bytes(&folder);
            models.push(Listed { name, source, folder: Some(folder), bytes, note: "", shape });
        }
        models
    }

    pub(crate) fn outside_cache(&self) -> Vec<Found> {
        let lm_studio = LM_STUDIO.iter().map(|path| (self.home.join(path), Source::LmStudio));
        let configured = self.folders.iter().map(|path| (path.clone(), Source::Folder));
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        for (root, source) in lm_studio.chain(configured) {
            for folder in model_folders(&root, SEARCH_DEPTH) {
                if seen.insert(folder.canonicalize().ok()) {
                    let inside = folder.strip_prefix(&root).ok().filter(|_| folder != root);
                    let name = inside.unwrap_or(&folder).display().to_string();
                    found.push(Found { name, folder, source });
                }
            }
        }
        found
    }
}

fn list_cached(cached: &Cached) -> Listed {
    let snapshots = cached.snapshots();
    let whole = snapshots.iter().find(|snapshot| is_whole(snapshot));
    let (bytes, shape) = match whole {
        Some(folder) => (
            folder_bytes(folder),
            ModelConfig::read(folder).map(Box::new).map(Shape::Config).map_err(unusable),
        ),
        None => {
            let begun = snapshots.iter().find(|snapshot| !children(snapshot).is_empty());
            let outlook = match begun.map(|snapshot| read_whole(snapshot)) {
                Some(Err(error @ ModelError::Unsupported { .. })) => unusable(error),
                Some(Err(ModelError::Missing(file))) if file.ends_with(CONFIG) => {
                    unusable(ModelError::Missing(file))
                }
                _ => Outlook::Incomplete,
            };
            let linked = snapshots.first().map_or(0, |snapshot| folder_bytes(snapshot));
            (own_bytes(&cached.folder).max(linked), Err(outlook))
        }
    };
    let name = cached.repo.to_string();
    Listed { name, source: Source::Cache, folder: whole.cloned(), bytes, note: "", shape }
}

pub(crate) fn read_whole(folder: &Path) -> Result<ModelConfig, ModelError> {
    let config = ModelConfig::read(folder)?;
    prompt::weight_files(folder)?;
    let tokenizer = folder.join(prompt::TOKENIZER);
    if tokenizer.is_file() { Ok(config) } else { Err(ModelError::Missing(tokenizer)) }
}

fn model_folders(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let entries = children(folder);
    if entries.iter().any(|(name, _)| name == CONFIG) {
        return vec![folder.to_owned()];
    }
    let inside = entries.iter().filter(|_| depth > 0);
    let mut found: Vec<_> = inside.flat_map(|(_, path)| model_folders(path, depth - 1)).collect();
    // Listed so that users of LM Studio learn why these are not offered.
    if found.is_empty() && entries.iter().any(|(name, _)| name.ends_with(".gguf")) {
        found.push(folder.to_owned());
    }
    found
}

fn folder_bytes(folder: &Path) -> u64 {
    children(folder).iter().map(|(_, file)| length(file)).sum()
}
