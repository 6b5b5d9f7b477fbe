use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use directories::BaseDirs;

const ENDPOINT: &str = "https://huggingface.co";
const STALL_SECONDS: u32 = 20;

/// Where models are kept and where they come from. It has no `Debug`, since it holds the token.
#[derive(Clone)]
pub struct Hub {
    pub(crate) home: PathBuf,
    pub(crate) cache: PathBuf,
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) endpoint: String,
    offline: bool,
    /// How long a connection may stay silent.
    pub(crate) stall: Duration,
    pub(crate) proxy: Option<ureq::Proxy>,
    token: Option<String>,
    token_file: PathBuf,
}

impl Hub {
    /// Follows the variables that Hugging Face's own tools follow, and the proxy variables.
    pub fn from_env() -> Self {
        let home = BaseDirs::new().map(|dirs| dirs.home_dir().to_owned()).unwrap_or_default();
        let hub = Self::from_variables(&home, |name| std::env::var_os(name));
        Self { proxy: ureq::Proxy::try_from_env(), ..hub }
    }

    /// The same, with other variables than this process's own and without a proxy.
    pub fn from_variables(home: &Path, variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        let text = |name: &str| set(name).map(|value| value.to_string_lossy().trim().to_owned());
        let path = |name: &str| set(name).map(|value| absolute(home, Path::new(&value)));
        let hf_home = path("HF_HOME").unwrap_or_else(|| {
            path("XDG_CACHE_HOME").unwrap_or_else(|| home.join(".cache")).join("huggingface")
        });
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
        let offline = text("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        let stall = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        Self {
            home: home.to_owned(),
            cache: cache.unwrap_or_else(|| hf_home.join("hub")),
            folders: Vec::new(),
            endpoint: text("HF_ENDPOINT")
                .as_deref()
                .unwrap_or(ENDPOINT)
                .trim_end_matches('/')
                .into(),
            offline: ["1", "on", "yes", "true"].contains(&offline.as_str()),
            stall: Duration::from_secs(stall.filter(|&s| s > 0).unwrap_or(STALL_SECONDS).into()),
            proxy: None,
            token: text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")),
            token_file: path("HF_TOKEN_PATH").unwrap_or_else(|| hf_home.join("token")),
        }
    }

    /// Also looks for models in these folders.
    pub fn with_folders(self, folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let folders = folders.into_iter().map(|path| absolute(&self.home, path.as_ref())).collect();
        Self { folders, ..self }
    }

    /// The Hugging Face cache.
    pub fn cache(&self) -> &Path {
        &self.cache
    }

    /// Whether `HF_HUB_OFFLINE` forbids downloads.
    pub fn is_offline(&self) -> bool {
        self.offline
    }

    /// Read at each download, so that logging in needs no restart.
    pub(crate) fn token(&self) -> Option<String> {
        let token = self.token.clone().or_else(|| fs::read_to_string(&self.token_file).ok())?;
        Some(token.trim_start_matches('\u{feff}').trim().to_owned()).filter(|t| !t.is_empty())
    }
}

/// Expands `~`, which no shell has done for a path from a config file or the model switcher.
pub(crate) fn absolute(home: &Path, path: &Path) -> PathBuf {
    let path = path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| home.join(rest));
    std::path::absolute(&path).unwrap_or(path).components().collect()
}
