use std::{fmt, str::FromStr};

use crate::HubError;

pub(crate) const MAIN: &str = "main";
const HUB_HOSTS: [&str; 3] = ["huggingface.co", "www.huggingface.co", "hf.co"];
const FOLDER_PREFIX: &str = "models--";

/// A model on the hub: `owner/name`, or `owner/name@revision`. Each part is safe in a path and a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RepoId {
    owner: String,
    name: String,
    revision: String,
}

impl RepoId {
    fn new(owner: &str, name: &str, revision: &str) -> Option<Self> {
        let [owner, name, revision] = [owner, name, revision].map(valid_part);
        Some(Self { owner: owner?, name: name?, revision: revision? })
    }

    /// `owner/name`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }

    pub(crate) fn revision(&self) -> &str {
        &self.revision
    }

    pub(crate) fn at(&self, revision: &str) -> Option<Self> {
        Self::new(&self.owner, &self.name, revision)
    }

    /// The hub ignores case, so this is the same model if `other` differs only in that.
    pub(crate) fn spelled_as(&self, other: &Self) -> Option<Self> {
        other.at(&self.revision).filter(|_| self.id().eq_ignore_ascii_case(&other.id()))
    }

    pub(crate) fn folder_name(&self) -> String {
        format!("{FOLDER_PREFIX}{}--{}", self.owner, self.name)
    }

    pub(crate) fn from_folder_name(folder: &str) -> Option<Self> {
        let (owner, name) = folder.strip_prefix(FOLDER_PREFIX)?.split_once("--")?;
        Self::new(owner, name, MAIN)
    }
}

fn valid_part(part: &str) -> Option<String> {
    let is_valid = (1..=96).contains(&part.len())
        && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !part.starts_with(['.', '-'])
        && !part.ends_with('-')
        && !part.contains("--");
    is_valid.then(|| part.to_owned())
}

impl FromStr for RepoId {
    type Err = HubError;

    /// Also takes the address of any of a model's pages.
    fn from_str(text: &str) -> Result<Self, HubError> {
        let text = text.trim();
        let address = text.split_once("://").map_or(text, |(_, rest)| rest);
        let address = address.split(['?', '#']).next().unwrap_or_default();
        let parts: Vec<_> = address.trim_end_matches('/').split('/').collect();
        let repo = match parts[..] {
            [host, ref path @ ..] if HUB_HOSTS.contains(&&*host.to_lowercase()) => match *path {
                ["datasets" | "spaces", ..] => None,
                [owner, name, "tree" | "blob" | "resolve", revision, ..] => {
                    Self::new(owner, name, revision)
                }
                [owner, name, ..] => Self::new(owner, name, MAIN),
                _ => None,
            },
            [owner, name] if address == text => {
                let (name, revision) = name.split_once('@').unwrap_or((name, MAIN));
                Self::new(owner, name, revision)
            }
            _ => None,
        };
        repo.ok_or_else(|| HubError::BadName(text.to_owned()))
    }
}

impl fmt::Display for RepoId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.revision() {
            MAIN => f.write_str(&self.id()),
            revision => write!(f, "{}@{revision}", self.id()),
        }
    }
}
