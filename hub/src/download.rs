//! Which files of a repository to download, and in what order.

use std::path::PathBuf;

use prompt::{CONFIG, ChatFormat, ModelConfig, ModelError, SUPPORT_FILES, TOKENIZER, WEIGHT_INDEX};

use crate::{
    Cancel, Hub, HubError, Progress, RepoId, Stage,
    client::{Client, RemoteFile},
    progress::Meter,
    suggestions,
    transfer::Download,
};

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
