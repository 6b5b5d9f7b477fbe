//! The Hugging Face cache, as its other users lay it out:
//!
//! ```text
//! models--OWNER--NAME/blobs/HASH              a file's content
//!                     snapshots/COMMIT/FILE   a link to its blob
//!                     refs/REVISION           the commit that a branch or tag was at
//! .locks/models--OWNER--NAME/HASH.lock
//! ```

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::{Hub, HubError, RepoId, hash::is_hex, repo::MAIN};

/// The lock that a download holds throughout, beside the per-blob ones that all tools take.
pub(crate) const WHOLE_REPO: &str = "mlxchat";

/// One model's place in the cache, which may not exist yet.
pub(crate) struct Cached {
    pub repo: RepoId,
    pub folder: PathBuf,
    locks: PathBuf,
}

/// What removing a model deletes: every revision of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Removal {
    pub repo: RepoId,
    pub folder: PathBuf,
    /// The folder of each commit, as [`Hub::resolve`] gave it.
    pub snapshots: Vec<PathBuf>,
    pub bytes: u64,
    /// Bytes in the store that huggingface_hub shares between models, which only it can free.
    pub shared_bytes: u64,
}

impl Hub {
    fn cached_repos(&self) -> impl Iterator<Item = RepoId> {
        children(&self.cache).into_iter().filter_map(|(name, _)| RepoId::from_folder_name(&name))
    }

    /// Each model at each of its branches and tags.
    pub(crate) fn cached_revisions(&self) -> impl Iterator<Item = Cached> {
        let revisions = self.cached_repos().flat_map(|repo| {
            let refs = self.cached_as(repo.clone()).refs();
            let others = refs.iter().filter(|(name, _)| name != MAIN);
            let mut revisions: Vec<_> = others.filter_map(|(name, _)| repo.at(name)).collect();
            if revisions.len() < refs.len() || refs.is_empty() {
                revisions.insert(0, repo);
            }
            revisions
        });
        revisions.map(|repo| self.cached_as(repo))
    }

    /// Uses the cache's own spelling of the id, if it has the model.
    pub(crate) fn cached(&self, repo: &RepoId) -> Cached {
        let spellings = self.cached_repos().filter_map(|there| repo.spelled_as(&there));
        self.cached_as(spellings.max_by_key(|there| there == repo).unwrap_or_else(|| repo.clone()))
    }

    fn cached_as(&self, repo: RepoId) -> Cached {
        let name = repo.folder_name();
        Cached { repo, folder: self.cache.join(&name), locks: self.cache.join(".locks").join(name) }
    }

    /// Looks at what [`Self::remove`] would delete.
    pub fn removal(&self, repo: &RepoId) -> Result<Removal, HubError> {
        let Cached { repo, folder, .. } = self.cached(repo);
        if !folder.is_dir() {
            return Err(HubError::NotCached(repo));
        }
        let blobs = children(&folder.join("blobs"));
        let shared =
            blobs.iter().filter(|(_, blob)| blob.is_symlink()).map(|(_, blob)| length(blob));
        let snapshots =
            children(&folder.join("snapshots")).into_iter().map(|(_, path)| path).collect();
        Ok(Removal {
            repo,
            snapshots,
            // Of a model that was moved away and linked, only the link goes.
            bytes: if folder.is_symlink() { 0 } else { own_bytes(&folder) },
            shared_bytes: shared.sum(),
            folder,
        })
    }

    pub fn remove(&self, removal: &Removal) -> Result<(), HubError> {
        let cached = self.cached_as(removal.repo.clone());
        let _lock = cached.try_lock(WHOLE_REPO)?.ok_or(HubError::Busy(removal.repo.clone()))?;
        fs::remove_dir_all(&cached.folder).map_err(HubError::at(&cached.folder))
    }
}

impl Cached {
    pub fn blob(&self, hash: &str) -> PathBuf {
        self.folder.join("blobs").join(hash)
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// Branches and tags, each with its commit.
    pub fn refs(&self) -> Vec<(String, String)> {
        let commit = |file: &Path| Some(fs::read_to_string(file).ok()?.trim().to_owned());
        let refs = children(&self.folder.join("refs")).into_iter();
        let refs = refs.filter_map(|(name, file)| Some((name, commit(&file)?)));
        refs.filter(|(_, commit)| is_hex(commit, 40)).collect()
    }

    /// The snapshots that could stand for the revision, best first.
    pub fn snapshots(&self) -> Vec<PathBuf> {
        let (refs, revision) = (self.refs(), self.repo.revision());
        let named = refs.iter().find(|(name, _)| name == revision);
        let mut snapshots = vec![self.snapshot(named.map_or(revision, |(_, commit)| commit))];
        if revision == MAIN {
            // Another tool moves the ref as soon as it has fetched one file of a newer commit.
            let claimed: BTreeSet<_> = refs.iter().map(|(_, commit)| commit).collect();
            let mut earlier = children(&self.folder.join("snapshots"));
            earlier.retain(|(commit, _)| !claimed.contains(commit));
            earlier.sort_by_cached_key(|(_, path)| path.metadata().and_then(|m| m.modified()).ok());
            snapshots.extend(earlier.into_iter().rev().map(|(_, path)| path));
        }
        snapshots
    }

    pub fn whole_snapshot(&self) -> Option<PathBuf> {
        self.snapshots().into_iter().find(|snapshot| is_whole(snapshot))
    }

    /// `None` while another holds it. The lock goes with the file, also when a process is killed.
    pub fn try_lock(&self, name: &str) -> Result<Option<File>, HubError> {
        let path = self.locks.join(format!("{name}.lock"));
        let file = open_to_append(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(HubError::Disk { path, cause }),
        }
    }

    /// Makes a verified blob appear in a snapshot, as the file `name`.
    pub fn link(&self, hash: &str, commit: &str, name: &str) -> Result<(), HubError> {
        let place = &self.snapshot(commit).join(name);
        let target = format!("{}../../blobs/{hash}", "../".repeat(name.matches('/').count()));
        create_parent(place)?;
        remove_if_present(place)?;
        // On a disk without links, such as exFAT, the file itself goes into the snapshot.
        symlink(target, place)
            .or_else(|_| fs::rename(self.blob(hash), place))
            .map_err(HubError::at(place))
    }

    pub fn set_ref(&self, commit: &str) -> Result<(), HubError> {
        if self.repo.revision() == commit {
            return Ok(());
        }
        let file = self.folder.join("refs").join(self.repo.revision());
        let draft = self.blob("ref.incomplete");
        create_parent(&file)?;
        create_parent(&draft)?;
        fs::write(&draft, commit)
            .and_then(|()| fs::rename(&draft, &file))
            .map_err(HubError::at(&file))
    }
}

/// Whether a folder has every file that loading needs.
pub(crate) fn is_whole(folder: &Path) -> bool {
    [prompt::CONFIG, prompt::TOKENIZER].iter().all(|name| folder.join(name).is_file())
        && prompt::weight_files(folder).is_ok()
}

/// The entries that are not hidden, by name; none if the folder cannot be read.
pub(crate) fn children(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named =
        entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())));
    let mut children: Vec<_> = named.filter(|(name, _)| !name.starts_with('.')).collect();
    children.sort();
    children
}

/// Follows links; 0 for what is not a file.
pub(crate) fn length(file: &Path) -> u64 {
    file.metadata().ok().filter(fs::Metadata::is_file).map_or(0, |metadata| metadata.len())
}

/// Does not follow links.
pub(crate) fn own_bytes(folder: &Path) -> u64 {
    let bytes = |path: &Path| match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => own_bytes(path),
        Ok(metadata) if metadata.is_file() => metadata.len(),
        _ => 0,
    };
    children(folder).iter().map(|(_, path)| bytes(path)).sum()
}

pub(crate) fn open_to_append(path: &Path) -> Result<File, HubError> {
    create_parent(path)?;
    File::options().create(true).append(true).open(path).map_err(HubError::at(path))
}

pub(crate) fn remove_if_present(file: &Path) -> Result<(), HubError> {
    match fs::remove_file(file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(HubError::at(file)),
    }
}

fn create_parent(path: &Path) -> Result<(), HubError> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(HubError::at(parent)))
}
