//! The speech models that a request may name.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use hub::Located;
use protocol::Failure;

use super::{Service, catalog::DEFAULT, error::ApiError};

/// What clients call OpenAI's own speech models. Each stands for the one in the config.
const OPENAI_NAMES: [&str; 3] = ["whisper-1", "tts-1", "tts-1-hd"];

pub enum Kind {
    Whisper,
    Kokoro { voice: String },
}

impl Service {
    /// The folder of the configured model, or of another in the known folders.
    pub(super) async fn speech_model(
        self: &Arc<Self>,
        kind: Kind,
        name: Option<String>,
    ) -> Result<PathBuf, ApiError> {
        self.aside(move |service| {
            let settings = service.catalog.settings();
            let (config, hub) = (&settings.config, &settings.hub);
            let (configured, files, command) = match kind {
                Kind::Whisper => {
                    let files = speech::WHISPER_FILES.map(String::from).to_vec();
                    (config.whisper_model(), files, "transcribe".to_owned())
                }
                Kind::Kokoro { voice } => {
                    let files = speech::kokoro_files(&voice)?.to_vec();
                    (config.kokoro_model(), files, format!("speak --voice {voice}"))
                }
            };
            let files: Vec<_> = files.iter().map(String::as_str).collect();
            let is_alias = |name: &String| name == DEFAULT || OPENAI_NAMES.contains(&&**name);
            let name = name.filter(|name| !is_alias(name)).unwrap_or(configured.clone());
            let located = match name == configured {
                true => Some(hub.resolve_files(&name, &files).map_err(Failure::from)?),
                false => hub.resolve_files(&name, &files).ok(),
            };
            let folder = match located {
                // What was found by its path is named by it, and only the config may give a path.
                Some(Located::OnDisk { name: found, folder }) => {
                    (name == configured || Path::new(&found).is_relative()).then_some(folder)
                }
                _ => None,
            };
            folder.ok_or_else(|| {
                ApiError::no_model(format!(
                    "The files of `{name}` are not on disk. Ask for `{DEFAULT}`, which \
                     `mlxchat {command}` downloads at its first use."
                ))
            })
        })
        .await
    }
}
