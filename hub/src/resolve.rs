use std::path::{Path, PathBuf};

use crate::{
    Cancel, Hub, HubError, Progress, RepoId,
    cache::is_whole,
    listing::{SEARCH_DEPTH, model_folders},
    settings::absolute,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Located {
    /// `name` finds the same model again from any working folder.
    OnDisk { name: String, folder: PathBuf },
    /// Not on disk, or only in part.
    Remote(RepoId),
}

impl Hub {
    /// Finds the model that a path, a hub id, a hub address or a listed name stands for,
    /// without any request.
    pub fn resolve(&self, name: &str) -> Result<Located, HubError> {
        let located = self.locate(name, is_whole)?;
        if let Located::OnDisk { folder, .. } = &located {
            let models = model_folders(folder, SEARCH_DEPTH);
            if !models.is_empty() && !models.contains(folder) {
                return Err(HubError::HoldsModels { folder: folder.clone(), models });
            }
        }
        Ok(located)
    }

    /// The same for a model of another kind, which needs these files.
    pub fn resolve_files(&self, name: &str, files: &[&str]) -> Result<Located, HubError> {
        self.locate(name, |folder| files.iter().all(|file| folder.join(file).is_file()))
    }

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

    fn locate(&self, name: &str, is_whole: impl Fn(&Path) -> bool) -> Result<Located, HubError> {
        let name = name.trim();
        let path = absolute(&self.home, Path::new(name));
        let at_path = || Located::OnDisk { name: path.display().to_string(), folder: path.clone() };
        if name.starts_with(['/', '.', '~']) {
            return if path.exists() { Ok(at_path()) } else { Err(HubError::NoFolder(path)) };
        }
        if path.join(prompt::CONFIG).is_file() || is_whole(&path) {
            return Ok(at_path());
        }
        let repo = name.parse().map(|repo| self.cached(&repo));
        if let Ok(cached) = &repo
            && let Some(folder) = cached.snapshots().into_iter().find(|snapshot| is_whole(snapshot))
        {
            return Ok(Located::OnDisk { name: cached.repo.to_string(), folder });
        }
        let mut others = self.outside_cache();
        others.retain(|found| found.name.to_lowercase() == name.to_lowercase());
        if let Some(found) = others.into_iter().min_by_key(|found| found.name != name) {
            return Ok(Located::OnDisk { name: found.name, folder: found.folder });
        }
        match repo {
            Ok(cached) => Ok(Located::Remote(cached.repo)),
            // Loading it will say what the folder lacks.
            Err(_) if path.exists() => Ok(at_path()),
            Err(error) => Err(error),
        }
    }
}
