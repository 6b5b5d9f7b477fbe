//! Another form of a model that cannot run in the form that was asked for.

use prompt::ModelError;

use crate::{Hub, HubError, RepoId, client::Client, download::choose_files};

/// Where one of these begins, the rest of a name describes the format.
const FORMAT_WORDS: [&str; 11] =
    ["gguf", "gptq", "awq", "onnx", "fp8", "bnb", "unsloth", "exl2", "int4", "int8", "w4a16"];

impl Hub {
    /// Adds to the refusal of `repo` a form that does run, if the hub has one. `tags` are those of `repo`.
    pub(crate) fn with_nearest(
        &self,
        refusal: HubError,
        repo: &RepoId,
        tags: &[String],
    ) -> HubError {
        let cause = match refusal {
            HubError::Model(cause @ ModelError::Unsupported { .. }) if !cause.is_architecture() => {
                cause
            }
            other => return other,
        };
        let source = |tag: &String| {
            let (kind, id) = tag.strip_prefix("base_model:")?.split_once(':')?;
            id.parse::<RepoId>().ok().filter(|_| kind == "quantized")
        };
        let original = tags.iter().find_map(source);
        let converted = [repo].into_iter().chain(&original).filter_map(mlx_form);
        let mut candidates: Vec<_> =
            converted.chain(original.clone()).filter(|one| one != repo).collect();
        candidates.dedup();
        match candidates.into_iter().find(|candidate| self.would_run(candidate)) {
            Some(nearest) => HubError::OtherForm { cause: cause.into(), nearest },
            None => cause.into(),
        }
    }

    /// A gated model cannot be looked at, and is given the benefit of the doubt.
    fn would_run(&self, repo: &RepoId) -> bool {
        let Ok(client) = Client::new(self, repo) else { return false };
        let Ok(revision) = client.revision() else { return false };
        matches!(choose_files(&client, repo, &revision.commit), Ok(_) | Err(HubError::Gated(_)))
    }
}

fn mlx_form(repo: &RepoId) -> Option<RepoId> {
    let id = repo.id();
    let words = id.split_once('/')?.1.split('-');
    let model = words.take_while(|word| !FORMAT_WORDS.contains(&word.to_lowercase().as_str()));
    format!("mlx-community/{}-4bit", model.collect::<Vec<_>>().join("-")).parse().ok()
}
