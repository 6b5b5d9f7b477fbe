use std::{
    io,
    path::{Path, PathBuf},
};

use prompt::{ModelError, size};
use protocol::{Failure, FailureKind};

use crate::RepoId;

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("`{0}` is neither a folder nor a hub id")]
    BadName(String),
    #[error("there is no folder {}", .0.display())]
    NoFolder(PathBuf),
    #[error("{} is not a model, but holds some", folder.display())]
    HoldsModels { folder: PathBuf, models: Vec<PathBuf> },
    #[error("{0} is not in the Hugging Face cache")]
    NotCached(RepoId),
    #[error("{0} cannot be downloaded while HF_HUB_OFFLINE is set")]
    Offline(RepoId),
    #[error("the hub has no model {0}, or it is private")]
    NotFound(RepoId),
    #[error("{repo} has no file {name}")]
    NoSuchFile { repo: RepoId, name: String },
    #[error("the hub refused access to {0}, as it does for a gated model")]
    Gated(RepoId),
    #[error("the hub rejected your access token")]
    BadToken,
    #[error("cannot reach {host}: {cause}")]
    Network { host: String, cause: String },
    #[error("the certificate of {host} is not trusted: {cause}")]
    Certificate { host: String, cause: String },
    #[error("{host} answered with status {status}")]
    Status { host: String, status: u16 },
    #[error("the hub's answer makes no sense: {0}")]
    BadAnswer(String),
    #[error("{0} arrived damaged: its hash is not the one that the hub lists")]
    Corrupt(String),
    #[error(
        "the download needs {} of disk, but {} is free in {}",
        size(*needed),
        size(*free),
        folder.display()
    )]
    DiskSpace { needed: u64, free: u64, folder: PathBuf },
    #[error("cannot write {}: {cause}", path.display())]
    Disk { path: PathBuf, cause: io::Error },
    #[error("{0} is being downloaded")]
    Busy(RepoId),
    #[error("the download was stopped")]
    Cancelled,
    #[error("the draft model {0} is not on disk")]
    DraftNotOnDisk(RepoId),
    #[error("the draft model {0} has another vocabulary than the model")]
    DraftVocabulary(String),
    #[error("the draft model cannot be used: {0}")]
    Draft(Box<Self>),
    #[error("{cause}")]
    OtherForm { cause: Box<ModelError>, nearest: RepoId },
    #[error(transparent)]
    Model(#[from] ModelError),
}

impl HubError {
    /// For `map_err` on work in the cache.
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Disk { path: path.to_owned(), cause }
    }

    /// Whether the same request may work in a moment.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Network { .. } | Self::Status { status: 408 | 429 | 500.., .. })
    }

    /// What to do about it.
    pub fn advice(&self) -> String {
        match self {
            Self::BadName(_) | Self::NoFolder(_) => {
                "Give a name that `mlxchat models` lists, a model's folder, or an id such as HuggingFaceTB/SmolLM2-360M-Instruct."
            }
            Self::HoldsModels { models, .. } => {
                let first = models.first().map(|model| model.display().to_string()).unwrap_or_default();
                return format!("Give one of them, such as {first}, or add the folder to `model_folders`.");
            }
            Self::NotCached(_) => "`mlxchat models` lists what is there.",
            Self::Offline(_) => "Unset HF_HUB_OFFLINE, or choose a model that is on disk.",
            Self::NotFound(_) => "Check the spelling. For a private model, set HF_TOKEN.",
            Self::NoSuchFile { .. } => "Check that it is the right kind of model.",
            Self::Gated(repo) => {
                let page = format!("https://huggingface.co/{}", repo.id());
                return format!("Accept its terms at {page} and set HF_TOKEN to your access token.");
            }
            Self::BadToken => "Correct or unset HF_TOKEN, or log in again with `hf auth login`.",
            Self::Network { .. } => {
                "Check the network, HTTPS_PROXY and HF_ENDPOINT, then try again; downloads resume."
            }
            Self::Certificate { .. } => {
                "Add its issuer to the system's certificates, or set SSL_CERT_FILE to a file with it."
            }
            Self::Status { .. } => "Try again in a few minutes; downloads resume.",
            Self::BadAnswer(_) | Self::Corrupt(_) => {
                "Try again. If it repeats, check HF_ENDPOINT and your proxy."
            }
            Self::DiskSpace { .. } | Self::Disk { .. } => {
                "Free some space, or set HF_HUB_CACHE to a writable folder on another disk."
            }
            Self::Busy(_) => "Stop that download, or wait for it.",
            Self::Cancelled => "Start it again to resume.",
            Self::DraftNotOnDisk(repo) => {
                return format!("Download it with `mlxchat pull {repo}`, or set `draft` to auto.");
            }
            Self::DraftVocabulary(_) | Self::Draft(_) => {
                "Set `draft` to auto, to none, or to a small model of the same family."
            }
            Self::OtherForm { nearest, .. } => {
                return format!("The same model runs in another form: choose {nearest}.");
            }
            Self::Model(error) => return error.advice(),
        }
        .to_owned()
    }
}

impl From<HubError> for Failure {
    fn from(error: HubError) -> Self {
        Self::new(FailureKind::Model, error.to_string(), error.advice())
    }
}
