//! Bringing files into the cache: locked, resumed and verified.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use prompt::ModelError;

use crate::{
    HubError, Stage,
    cache::{Cached, WHOLE_REPO, length, open_to_append, remove_if_present},
    client::{Client, RemoteFile},
    hash::{Hasher, is_hex},
    progress::Meter,
};

const BUFFER_BYTES: usize = 256 << 10;
const LOCK_POLL: Duration = Duration::from_millis(100);
/// The waits between tries that bring no new bytes.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4)];

/// Refuses a download that the disk of `folder` cannot hold.
pub fn check_disk_space(folder: &Path, needed: u64) -> Result<(), HubError> {
    match fs4::available_space(folder).map_err(HubError::at(folder))? {
        free if free < needed => {
            Err(HubError::DiskSpace { needed, free, folder: folder.to_owned() })
        }
        _ => Ok(()),
    }
}

pub(crate) struct Download<'a, 'listener> {
    pub client: Client,
    pub cached: Cached,
    pub commit: String,
    pub tags: Vec<String>,
    pub meter: &'a mut Meter<'listener>,
}

impl Download<'_, '_> {
    /// Takes the repository's lock, and refuses `files` unless the disk that has `cache` can hold them.
    pub fn prepare<'f>(
        &mut self,
        files: impl Iterator<Item = &'f RemoteFile> + Clone,
        cache: &Path,
    ) -> Result<File, HubError> {
        if let Some(file) =
            files.clone().find(|file| !is_hex(&file.hash, 40) && !is_hex(&file.hash, 64))
        {
            return Err(HubError::BadAnswer(format!("it lists no hash for {}", file.name)));
        }
        let others = self.meter.finished + self.meter.expected_next;
        self.meter.total = files.clone().map(|file| file.size).fold(others, u64::saturating_add);
        let lock = self.lock(WHOLE_REPO)?;
        let needed = files.map(|file| self.bytes_missing(file)).fold(0, u64::saturating_add);
        check_disk_space(cache, needed)?;
        Ok(lock)
    }

    fn lock(&mut self, name: &str) -> Result<File, HubError> {
        loop {
            if let Some(lock) = self.cached.try_lock(name)? {
                return Ok(lock);
            }
            self.meter.update(Stage::Waiting, 0)?;
            self.meter.pause(LOCK_POLL)?;
        }
    }

    /// A file's place in the snapshot, its blob, and its blob while it is unfinished.
    fn paths(&self, file: &RemoteFile) -> [PathBuf; 3] {
        let blob = self.cached.blob(&file.hash);
        let partial = blob.with_extension("incomplete");
        [self.cached.snapshot(&self.commit).join(&file.name), blob, partial]
    }

    fn bytes_missing(&self, file: &RemoteFile) -> u64 {
        let present = self.paths(file).iter().map(|path| length(path)).max();
        file.size.saturating_sub(present.unwrap_or(0))
    }

    pub fn fetch(&mut self, file: &RemoteFile) -> Result<(), HubError> {
        let [place, blob, partial] = self.paths(file);
        let _lock = self.lock(&file.hash)?;
        if !self.is_intact(&place, file)? {
            // A link that still resolves leads to the blob, which has just been found damaged.
            if (place.is_symlink() && place.exists()) || !self.is_intact(&blob, file)? {
                remove_if_present(&blob)?;
                self.transfer(file, &partial)?;
                fs::rename(&partial, &blob).map_err(HubError::at(&blob))?;
            }
            self.cached.link(&file.hash, &self.commit, &file.name)?;
        }
        self.meter.finished += file.size;
        Ok(())
    }

    fn is_intact(&mut self, path: &Path, file: &RemoteFile) -> Result<bool, HubError> {
        Ok(path.is_file() && length(path) == file.size && self.hash(path, file)?.matches(file))
    }

    fn hash(&mut self, path: &Path, file: &RemoteFile) -> Result<Hasher, HubError> {
        let mut hasher = Hasher::new(file);
        let unreadable = |cause| ModelError::io(path, cause).into();
        let reader = File::open(path).map_err(unreadable)?;
        for_each_block(reader, unreadable, |block| {
            hasher.update(block);
            self.meter.update(Stage::Verifying, hasher.bytes)
        })?;
        Ok(hasher)
    }

    /// Completes `partial`, and keeps it only if its hash is right.
    fn transfer(&mut self, file: &RemoteFile, partial: &Path) -> Result<(), HubError> {
        loop {
            let is_resumed = length(partial) > 0;
            let out = open_to_append(partial)?;
            let mut hasher = self.hash(partial, file)?;
            let mut pauses = RETRY_PAUSES.iter();
            let mut furthest = hasher.bytes;
            while hasher.bytes < file.size {
                let Err(error) = self.append(file, partial, &out, &mut hasher) else { break };
                if hasher.bytes > furthest {
                    (furthest, pauses) = (hasher.bytes, RETRY_PAUSES.iter());
                }
                let Some(&pause) = pauses.next().filter(|_| error.may_pass()) else {
                    return Err(error);
                };
                tracing::warn!(file = file.name, %error, "trying again");
                self.meter.pause(pause)?;
            }
            if hasher.matches(file) {
                return out.sync_all().map_err(HubError::at(partial));
            }
            remove_if_present(partial)?;
            // The fault may lie in what an earlier download left, so that gets one fresh start.
            if !is_resumed {
                return Err(HubError::Corrupt(file.name.clone()));
            }
        }
    }

    /// One request for the rest of the file.
    fn append(
        &mut self,
        file: &RemoteFile,
        partial: &Path,
        mut out: &File,
        hasher: &mut Hasher,
    ) -> Result<(), HubError> {
        let (start, body) = self.client.open(&self.commit, &file.name, hasher.bytes)?;
        if start != hasher.bytes {
            out.set_len(0).map_err(HubError::at(partial))?;
            *hasher = Hasher::new(file);
        }
        let broken = |cause: io::Error| self.client.failed(cause);
        for_each_block(body.take(file.size - start), broken, |block| {
            out.write_all(block).map_err(HubError::at(partial))?;
            hasher.update(block);
            self.meter.update(Stage::Downloading, hasher.bytes)
        })?;
        if hasher.bytes < file.size {
            return Err(broken(io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(())
    }
}

fn for_each_block(
    mut reader: impl Read,
    failed: impl Fn(io::Error) -> HubError,
    mut take: impl FnMut(&[u8]) -> Result<(), HubError>,
) -> Result<(), HubError> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match reader.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => take(&buffer[..count])?,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(failed(cause)),
        }
    }
}
