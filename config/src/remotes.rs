//! `[remotes.NAME]`: OpenAI-compatible servers, whose models go by `NAME:model`.

use protocol::{ModelSpec, Remote};

use crate::Config;

/// A name may not hold what sets a model apart from it, or pass for a path or an address.
pub(crate) fn is_name(name: &str) -> bool {
    let is_scheme = ["http", "https"].iter().any(|scheme| name.eq_ignore_ascii_case(scheme));
    name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        && !is_scheme
}

/// The host and port of an HTTP address, which is all of it that is ever shown.
pub fn host(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    let is_http = ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    rest.split(['/', '?', '#']).next().filter(|host| is_http && !host.is_empty())
}

impl Config {
    /// In the file's order, each with an empty `model`.
    pub fn remotes(&self) -> &[Remote] {
        &self.file.remotes
    }

    /// The model that `name` stands for, if it starts with a remote's name and a colon.
    pub fn remote_model(&self, name: &str) -> Option<ModelSpec> {
        let (prefix, model) = name.trim().split_once(':').filter(|(_, model)| !model.is_empty())?;
        let remote =
            self.remotes().iter().find(|remote| remote.name.eq_ignore_ascii_case(prefix))?;
        Some(ModelSpec {
            name: format!("{}:{model}", remote.name),
            remote: Some(Remote { model: model.into(), ..remote.clone() }),
            ..ModelSpec::default()
        })
    }
}
