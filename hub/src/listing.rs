//! The models on disk, and whether each would run.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use prompt::{CONFIG, DoesNotFit, ModelConfig, ModelError};

use crate::{
    Hub,
    cache::{Cached, children, is_whole, length, own_bytes},
    suggestions::Suggestion,
};

/// Under the home folder; the second is where older versions keep theirs.
const LM_STUDIO: [&str; 2] = [".lmstudio/models", ".cache/lm-studio/models"];
/// A model is a folder itself, or `name` or `owner/name` in it.
pub(crate) const SEARCH_DEPTH: usize = 2;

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
    Speech,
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

impl Shape {
    fn of(config: Result<ModelConfig, ModelError>) -> Result<Self, Outlook> {
        match config {
            Ok(config) => Ok(Self::Config(Box::new(config))),
            Err(ModelError::Speech(_)) => Ok(Self::Speech),
            Err(error) => Err(unusable(error)),
        }
    }
}

impl Listed {
    /// Whether it is a Whisper or a Kokoro model, which is of use though it cannot chat.
    pub fn is_speech(&self) -> bool {
        self.shape == Ok(Shape::Speech)
    }

    /// `bits` and `context` are the user's settings for this model, and `available` is memory.
    pub fn outlook(&self, bits: Option<u8>, context: Option<usize>, available: u64) -> Outlook {
        let outlook = || {
            let shape = self.shape.as_ref().map_err(Outlook::clone)?;
            let (bits, context) = match shape {
                Shape::Config(config) => {
                    let bits = config.run_bits(bits).map_err(unusable)?;
                    (bits, prompt::fit(config, bits, context, available))
                }
                Shape::Speech => return Err(Outlook::Unusable("it is a speech model".to_owned())),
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
        ModelError::Pointer(file) => ModelError::Pointer(short(&file)).to_string(),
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
        let mut models: Vec<_> = self.cached_revisions().map(|one| list_cached(&one)).collect();
        let whole = models.iter().filter(|model| model.folder.is_some());
        let mut names: HashSet<_> = whole.map(|model| model.name.to_lowercase()).collect();
        for Found { name, folder, source } in self.outside_cache() {
            // The short name resolves to the first model that has it.
            let is_first = names.insert(name.to_lowercase());
            let name = if is_first { name } else { folder.display().to_string() };
            let shape = Shape::of(read_whole(&folder));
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
        Some(folder) => (folder_bytes(folder), Shape::of(ModelConfig::read(folder))),
        None => {
            let begun = snapshots.iter().find(|snapshot| !children(snapshot).is_empty());
            let is_final = |error: &ModelError| match error {
                ModelError::Missing(file) => file.ends_with(CONFIG),
                other => matches!(other, ModelError::Unsupported { .. } | ModelError::Speech(_)),
            };
            let shape = match begun.map(|snapshot| read_whole(snapshot)) {
                Some(Err(error)) if is_final(&error) => Shape::of(Err(error)),
                _ => Err(Outlook::Incomplete),
            };
            let linked = snapshots.first().map_or(0, |snapshot| folder_bytes(snapshot));
            (own_bytes(&cached.folder).max(linked), shape)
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

pub(crate) fn model_folders(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let entries = children(folder);
    if entries.iter().any(|(name, _)| name == CONFIG) {
        return vec![folder.to_owned()];
    }
    let inside = entries.iter().filter(|_| depth > 0);
    let mut found: Vec<_> = inside.flat_map(|(_, path)| model_folders(path, depth - 1)).collect();
    // Listed so that users of LM Studio learn why these are not offered.
    if found.is_empty() && entries.iter().any(|(name, _)| name.to_lowercase().ends_with(".gguf")) {
        found.push(folder.to_owned());
    }
    found
}

fn folder_bytes(folder: &Path) -> u64 {
    children(folder).iter().map(|(_, file)| length(file)).sum()
}
