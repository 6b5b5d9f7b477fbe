//! The app's folders and files.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
};

use directories::ProjectDirs;

use crate::save::write_atomically;

/// Where the app keeps its files. Nothing is created until it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    config: PathBuf,
    chats: PathBuf,
    state: PathBuf,
    cache: PathBuf,
}

impl Paths {
    /// Under `MLXCHAT_HOME` if that is set, else in the platform's folders.
    pub fn discover() -> io::Result<Self> {
        if let Some(home) = std::env::var_os("MLXCHAT_HOME").filter(|home| !home.is_empty()) {
            return Ok(Self::under(&path::absolute(expand_tilde(Path::new(&home)))?));
        }
        let dirs = ProjectDirs::from("", "", "mlxchat").ok_or_else(|| {
            io::Error::other("there is no home folder: set MLXCHAT_HOME to a folder for mlxchat")
        })?;
        Ok(Self {
            config: dirs.config_dir().into(),
            chats: dirs.data_dir().join("chats"),
            state: dirs.state_dir().unwrap_or(dirs.data_dir()).into(),
            cache: dirs.cache_dir().into(),
        })
    }

    pub fn under(home: &Path) -> Self {
        Self {
            config: home.into(),
            chats: home.join("chats"),
            state: home.into(),
            cache: home.join("cache"),
        }
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn chats_database(&self) -> PathBuf {
        self.chats.join("chats.db")
    }

    pub fn logs(&self) -> PathBuf {
        self.state.join("logs")
    }

    /// Holds only what can be made again: packed weights, compiled kernels and KV caches.
    pub fn cache(&self) -> &Path {
        &self.cache
    }

    pub fn cuda_library(&self) -> PathBuf {
        self.cache.join("cuda")
    }

    /// One file for each saved chat.
    pub fn kv_caches(&self) -> PathBuf {
        self.cache.join("kv")
    }

    pub(crate) fn last_good_config(&self) -> PathBuf {
        self.state.join("state/last-good-config.toml")
    }

    fn last_model_file(&self) -> PathBuf {
        self.state.join("state/last-model")
    }

    pub fn last_model(&self) -> Option<String> {
        fs::read_to_string(self.last_model_file()).ok().filter(|name| !name.is_empty())
    }

    /// Call it once a model has loaded, with a name that finds it from any folder.
    pub fn remember_model(&self, name: &str) -> io::Result<()> {
        if self.last_model().as_deref() == Some(name) {
            return Ok(());
        }
        write_atomically(&self.last_model_file(), name)
    }
}

/// Creates `folder`, and any missing parents, for their owner only.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub fn expand_tilde(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
