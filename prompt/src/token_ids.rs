//! Whether two models mean the same by each token id, without building their tokenizers.

use std::{collections::HashMap, path::Path};

use serde::Deserialize;

use crate::{ModelError, TOKENIZER, files::read_text};

/// The part of `tokenizer.json` that gives tokens their ids.
#[derive(Deserialize)]
struct Spellings {
    #[serde(default)]
    added_tokens: Vec<Added>,
    model: Model,
}

#[derive(Deserialize)]
struct Added {
    id: usize,
    content: String,
}

#[derive(Deserialize)]
struct Model {
    vocab: Vocab,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Vocab {
    Bpe(HashMap<String, usize>),
    /// Pieces with their scores, in the order of their ids.
    Unigram(Vec<(String, f64)>),
}

/// Whether each id has the same spelling in the tokenizers of both folders.
pub fn same_token_ids(one: &Path, other: &Path) -> Result<bool, ModelError> {
    let (one, other) = (one.join(TOKENIZER), other.join(TOKENIZER));
    let (text, other_text) = (read_text(&one)?, read_text(&other)?);
    // The sizes of one family share the very file, which spares parsing it.
    Ok(text == other_text || spellings(&text, &one)? == spellings(&other_text, &other)?)
}

fn spellings(json: &str, file: &Path) -> Result<HashMap<usize, String>, ModelError> {
    let Spellings { added_tokens, model } =
        serde_json::from_str(json).map_err(|cause| ModelError::damaged(file, cause))?;
    let mut by_id: HashMap<_, _> = match model.vocab {
        Vocab::Bpe(ids) => ids.into_iter().map(|(spelling, id)| (id, spelling)).collect(),
        Vocab::Unigram(pieces) => pieces.into_iter().map(|(piece, _)| piece).enumerate().collect(),
    };
    by_id.extend(added_tokens.into_iter().map(|token| (token.id, token.content)));
    Ok(by_id)
}
