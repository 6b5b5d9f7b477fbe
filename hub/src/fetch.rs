use std::path::PathBuf;

use crate::{Cancel, Hub, HubError, Located, Progress};

impl Hub {
    /// The folder with a model's `files`. There is progress only if they have to be downloaded.
    pub fn fetch_files(
        &self,
        name: &str,
        files: &[&str],
        cancel: &Cancel,
        progress: impl FnMut(&Progress),
    ) -> Result<PathBuf, HubError> {
        match self.resolve_files(name, files)? {
            Located::OnDisk { folder, .. } => Ok(folder),
            Located::Remote(repo) => self.download_files(&repo, files, cancel, progress),
        }
    }
}
