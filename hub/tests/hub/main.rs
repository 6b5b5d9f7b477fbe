#![allow(clippy::unwrap_used)]

mod downloads;
mod drafts;
#[path = "../../../prompt/tests/prompt/fuzz.rs"]
mod fuzz;
mod mock;
mod on_disk;

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use hub::{Cancel, Hub, HubError};
use mock::{MODEL, MockHub};
use tempfile::TempDir;

/// An empty home folder, and a hub that has [`MODEL`].
struct User {
    home: TempDir,
    mock: MockHub,
}

impl User {
    fn new() -> Self {
        Self { home: TempDir::new().unwrap(), mock: MockHub::start() }
    }

    fn hub(&self, variables: &[(&str, &str)]) -> Hub {
        let endpoint = [("HF_ENDPOINT", self.mock.url.as_str())];
        Hub::from_variables(self.home.path(), |name| {
            let mut all = variables.iter().chain(&endpoint);
            all.find(|(set, _)| *set == name).map(|(_, value)| OsString::from(value))
        })
    }

    fn pull_with(&self, variables: &[(&str, &str)]) -> Result<PathBuf, HubError> {
        self.hub(variables).download(&MODEL.parse().unwrap(), &Cancel::default(), |_| ())
    }

    fn pull(&self) -> Result<PathBuf, HubError> {
        self.pull_with(&[])
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    fn cached(&self, relative: &str) -> PathBuf {
        self.path(".cache/huggingface/hub/models--acme--Tiny-Chat").join(relative)
    }
}

fn write(file: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, content).unwrap();
}
