//! What transformers changes in a `tokenizer.json` while loading it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{ModelError, TOKENIZER, files::Settings};

/// How Mistral's Tekken tokenizer splits words. Many of its conversions have Llama 3's pattern.
const TEKKEN_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// Qwen3.5 keeps combining marks in their word. Some of its conversions have Qwen2's pattern.
const QWEN3_5_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const FLAGS: [&str; 5] = ["single_word", "lstrip", "rstrip", "normalized", "special"];

/// The parts of the file that may change.
#[derive(Deserialize, Serialize)]
struct Parts {
    #[serde(default)]
    added_tokens: Vec<Map<String, Value>>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
}

pub(super) fn correct(
    file: &mut Map<String, Value>,
    settings: &Settings,
    family: &str,
) -> Result<(), ModelError> {
    let damaged = |cause| ModelError::damaged(&settings.file.with_file_name(TOKENIZER), cause);
    let mut parts = Parts::deserialize(&*file).map_err(damaged)?;
    parts.add_configured_tokens(settings)?;
    parts.correct_word_pattern(family);
    if family == "llama" {
        parts.follow_llama_settings(settings)?;
    }
    file.extend(Map::deserialize(json!(parts)).map_err(damaged)?);
    Ok(())
}

impl Parts {
    /// `tokenizer_config.json` has the last word on added tokens, and may know of more.
    fn add_configured_tokens(&mut self, settings: &Settings) -> Result<(), ModelError> {
        let configured: Map<String, Value> =
            settings.get("added_tokens_decoder")?.unwrap_or_default();
        let mut configured: Vec<(u64, _)> =
            configured.iter().filter_map(|(id, token)| Some((id.parse().ok()?, token))).collect();
        configured.sort_by_key(|&(id, _)| id);
        let places = self.added_tokens.iter().enumerate();
        let places: HashMap<_, _> =
            places.filter_map(|(place, token)| Some((token.get("id")?.as_u64()?, place))).collect();
        for (id, token) in configured {
            let flags = FLAGS.map(|flag| (flag.to_owned(), Value::Bool(token[flag] == true)));
            match places.get(&id).map(|&place| &mut self.added_tokens[place]) {
                Some(known) if known.get("content") == token.get("content") => known.extend(flags),
                Some(_) => {}
                None => {
                    let named = [
                        ("id".to_owned(), id.into()),
                        ("content".to_owned(), token["content"].clone()),
                    ];
                    self.added_tokens.push(named.into_iter().chain(flags).collect());
                }
            }
        }
        Ok(())
    }

    fn correct_word_pattern(&mut self, family: &str) {
        let is_tekken = self.added_tokens.get(3).and_then(|token| token.get("content"))
            == Some(&json!("[INST]"));
        let Some(pattern) = self.pre_tokenizer.pointer_mut("/pretokenizers/0/pattern/Regex") else {
            return;
        };
        if is_tekken && pattern.as_str().is_some_and(|pattern| pattern.starts_with("(?i:'s")) {
            *pattern = TEKKEN_WORDS.into();
        } else if family.starts_with("qwen3_5") {
            *pattern = QWEN3_5_WORDS.into();
        }
    }

    /// Older SentencePiece conversions put a space after every special token, whatever the settings.
    fn follow_llama_settings(&mut self, settings: &Settings) -> Result<(), ModelError> {
        let class: &str = settings.get("tokenizer_class")?.unwrap_or_default();
        let is_sentencepiece =
            self.pre_tokenizer.is_null() || self.pre_tokenizer["type"] == "Metaspace";
        if class.starts_with("LlamaTokenizer") && is_sentencepiece {
            let scheme = match (settings.get("add_prefix_space")?, settings.get("legacy")?) {
                (Some(false), _) => "never",
                (_, Some(true)) => "always",
                _ => "first",
            };
            self.normalizer = Value::Null;
            self.pre_tokenizer = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false});
        }
        Ok(())
    }
}
