use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use prompt::{CONFIG, ChatFormat, ModelConfig, ModelError, SUPPORT_FILES, TOKENIZER, WEIGHT_INDEX};

use crate::{
    Cancel, Hub, HubError, Progress, RepoId, Stage,
    cache::{Cached, WHOLE_REPO, length, open_to_append, remove_if_present},
    client::{Client, RemoteFile},
    hash::{Hasher, is_hex},
    progress::Meter,
    suggestions,
};

const BUFFER_BYTES: usize = 256 << 10;
const LOCK_POLL: Duration = Duration::from_millis(100);
/// The waits between tries that bring no new bytes.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4)];

impl Hub {
    /// Brings the newest commit of a model into the cache and gives its folder. Files that are
    /// there already are verified, and fetched again if damaged.
    pub fn download(
        &self,
        repo: &RepoId,
        cancel: &Cancel,
        mut progress: impl FnMut(&Progress),
    ) -> Result<PathBuf, HubError> {
        self.download_logged(repo, &mut Meter::new(cancel, &mut progress))
    }

    /// Then also fetches the draft model that the user's `draft` setting gives it. The model works
    /// without one, so a failure there is only logged.
    pub fn download_with_draft(
        &self,
        repo: &RepoId,
        setting: &str,
        cancel: &Cancel,
        mut progress: impl FnMut(&Progress),
    ) -> Result<PathBuf, HubError> {
        let draft = self.missing_draft(repo, setting);
        let mut meter = Meter::new(cancel, &mut progress);
        let known = draft.as_ref().and_then(|draft| suggestions::draft_named(&draft.id()));
        meter.expected_next = known.map_or(0, |draft| draft.bytes);
        let folder = self.download_logged(repo, &mut meter)?;
        meter.expected_next = 0;
        match draft.map(|draft| self.download_logged(&draft, &mut meter)) {
            Some(Err(HubError::Cancelled)) => Err(HubError::Cancelled),
            _ => Ok(folder),
        }
    }

    fn download_logged(&self, repo: &RepoId, meter: &mut Meter<'_>) -> Result<PathBuf, HubError> {
        let downloaded = self.download_with(repo, true, meter);
        match &downloaded {
            Ok(folder) => tracing::info!(%repo, folder = %folder.display(), "downloaded"),
            Err(error) => tracing::warn!(%repo, %error, "not downloaded"),
        }
        downloaded
    }

    /// Only the config, the tokenizer and the template, which are enough to build a prompt.
    pub fn download_without_weights(&self, repo: &RepoId) -> Result<PathBuf, HubError> {
        self.download_with(repo, false, &mut Meter::new(&Cancel::default(), &mut |_| ()))
    }

    fn download_with(
        &self,
        repo: &RepoId,
        with_weights: bool,
        meter: &mut Meter<'_>,
    ) -> Result<PathBuf, HubError> {
        let mut job = self.connect(repo, meter)?;
        let (support, weights) = choose_files(&job.client, repo, &job.commit)
            .map_err(|refusal| self.with_nearest(refusal, repo, &job.tags))?;
        let weights = if with_weights { weights } else { Vec::new() };
        let _lock = job.prepare(support.iter().chain(&weights), &self.cache)?;
        let snapshot = job.cached.snapshot(&job.commit);
        // Weights come last, so a snapshot that has them all has everything.
        support.iter().try_for_each(|file| job.fetch(file))?;
        ChatFormat::open(&snapshot)?;
        if with_weights {
            weights.iter().try_for_each(|file| job.fetch(file))?;
            job.cached.set_ref(&job.commit)?;
        }
        Ok(snapshot)
    }

    /// Brings these files of any repository into the cache, and gives their folder. Their names may
    /// lead into subfolders.
    pub fn download_files(
        &self,
        repo: &RepoId,
        names: &[&str],
        cancel: &Cancel,
        mut progress: impl FnMut(&Progress),
    ) -> Result<PathBuf, HubError> {
        let mut meter = Meter::new(cancel, &mut progress);
        let mut job = self.connect(repo, &mut meter)?;
        let listed = job.client.files(&job.commit, names)?;
        let find = |&name: &&str| {
            let lacking = || HubError::NoSuchFile { repo: repo.clone(), name: name.to_owned() };
            listed.iter().find(|file| file.name == name).ok_or_else(lacking)
        };
        let files = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let _lock = job.prepare(files.iter().copied(), &self.cache)?;
        files.iter().try_for_each(|file| job.fetch(file))?;
        job.cached.set_ref(&job.commit)?;
        tracing::info!(%repo, ?names, "downloaded");
        Ok(job.cached.snapshot(&job.commit))
    }

    fn connect<'a, 'listener>(
        &self,
        repo: &RepoId,
        meter: &'a mut Meter<'listener>,
    ) -> Result<Download<'a, 'listener>, HubError> {
        if self.is_offline() {
            return Err(HubError::Offline(repo.clone()));
        }
        meter.update(Stage::Connecting, 0)?;
        let client = Client::new(self, repo)?;
        let revision = client.revision()?;
        let spelled = revision.id.parse().ok().and_then(|id| repo.spelled_as(&id));
        let cached = self.cached(spelled.as_ref().unwrap_or(repo));
        Ok(Download { client, cached, commit: revision.commit, tags: revision.tags, meter })
    }
}

/// Refuses a download that the disk of `folder` cannot hold.
pub fn check_disk_space(folder: &Path, needed: u64) -> Result<(), HubError> {
    match fs4::available_space(folder).map_err(HubError::at(folder))? {
        free if free < needed => {
            Err(HubError::DiskSpace { needed, free, folder: folder.to_owned() })
        }
        _ => Ok(()),
    }
}

/// The small files and the weights. A model that we cannot run is refused before anything is written.
pub(crate) fn choose_files(
    client: &Client,
    repo: &RepoId,
    commit: &str,
) -> Result<(Vec<RemoteFile>, Vec<RemoteFile>), HubError> {
    let files = client.files(commit, &SUPPORT_FILES)?;
    let names: Vec<_> = files.iter().map(|file| file.name.clone()).collect();
    let has = |name: &str| names.iter().any(|listed| listed == name);
    let text = |name| has(name).then(|| client.text(commit, name)).transpose();
    let place = PathBuf::from(repo.to_string());
    let lacking = |name: &str| ModelError::unsupported(&place, format!("a model without {name}"));

    if let Some(config) = text(CONFIG)? {
        ModelConfig::parse(&config, &place.join(CONFIG))?;
    }
    let chosen = prompt::choose_weights(&place, &names, text(WEIGHT_INDEX)?.as_deref());
    let chosen = chosen.map_err(|error| match error {
        ModelError::Missing(file) => {
            lacking(&file.file_name().unwrap_or_default().to_string_lossy())
        }
        other => other,
    })?;
    if let Some(name) = [CONFIG, TOKENIZER].into_iter().find(|name| !has(name)) {
        return Err(lacking(name).into());
    }
    let is_support = |file: &RemoteFile| SUPPORT_FILES.contains(&file.name.as_str());
    let wanted = files.into_iter().filter(|file| is_support(file) || chosen.contains(&file.name));
    let (mut support, weights): (Vec<_>, _) = wanted.partition(is_support);
    // A snapshot with files but no config is then known not to be a chat model's.
    support.sort_by_key(|file| file.name != CONFIG);
    Ok((support, weights))
}

struct Download<'a, 'listener> {
    client: Client,
    cached: Cached,
    commit: String,
    tags: Vec<String>,
    meter: &'a mut Meter<'listener>,
}

impl Download<'_, '_> {
    /// Takes the repository's lock, and refuses `files` unless the disk that has `cache` can hold them.
    fn prepare<'f>(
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

    fn fetch(&mut self, file: &RemoteFile) -> Result<(), HubError> {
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
