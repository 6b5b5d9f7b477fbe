//! Where a folder keeps its templates.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{
    ModelError,
    files::{Settings, TEMPLATE, TEMPLATE_JSON, TOOL_TEMPLATE, read_if_present},
};

pub(crate) struct Source {
    pub text: String,
    pub file: PathBuf,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    One(String),
    List(Vec<Named>),
    ByName(std::collections::HashMap<String, String>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

impl Source {
    /// The default template, and the one for chats with tools if that is another.
    pub fn find(
        folder: &Path,
        tokenizer_config: &Settings,
    ) -> Result<[Option<Self>; 2], ModelError> {
        let in_file = |name| {
            let file = folder.join(name);
            Ok::<_, ModelError>(read_if_present(&file)?.and_then(|text| Self::new(text, &file)))
        };
        if let Some(default) = in_file(TEMPLATE)? {
            return Ok([Some(default), in_file(TOOL_TEMPLATE)?]);
        }
        for settings in [tokenizer_config, &Settings::read_or_empty(&folder.join(TEMPLATE_JSON))?] {
            let mut by_name = match settings.get("chat_template")? {
                None => continue,
                Some(Stored::One(text)) => [("default".to_owned(), text)].into(),
                Some(Stored::List(all)) => {
                    all.into_iter().map(|one| (one.name, one.template)).collect()
                }
                Some(Stored::ByName(all)) => all,
            };
            let found = ["default", "tool_use"]
                .map(|name| Self::new(by_name.remove(name)?, &settings.file));
            if found[0].is_some() {
                return Ok(found);
            }
        }
        Ok([None, None])
    }

    fn new(text: String, file: &Path) -> Option<Self> {
        // Jinja reads every kind of line end as `\n`.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        (!text.trim().is_empty()).then(|| Self { text, file: file.to_owned() })
    }
}
