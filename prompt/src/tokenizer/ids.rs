//! Whether two models mean the same by each token id, without building their tokenizers.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};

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

/// Each id with its spelling. It is read straight into a list, since launches wait for it.
#[derive(Default)]
struct Vocab(Vec<(usize, String)>);

impl<'de> Deserialize<'de> for Vocab {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Vocab {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("BPE's ids by spelling, or Unigram's pieces with their scores")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut ids: A) -> Result<Self, A::Error> {
        while let Some((spelling, id)) = ids.next_entry()? {
            self.0.push((id, spelling));
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut pieces: A) -> Result<Self, A::Error> {
        while let Some((spelling, IgnoredAny)) = pieces.next_element()? {
            self.0.push((self.0.len(), spelling));
        }
        Ok(self)
    }
}

/// Compares one model's token ids with those of any number of others.
pub struct TokenIds {
    file: PathBuf,
    /// Parsed only for a file that is no copy of ours. The sizes of one family share the very file.
    by_id: Option<BTreeMap<usize, String>>,
    /// The lengths of the files that differed, so that another family's file is parsed only once.
    foreign_lengths: HashSet<u64>,
}

impl TokenIds {
    pub fn of(folder: &Path) -> Self {
        Self { file: folder.join(TOKENIZER), by_id: None, foreign_lengths: HashSet::new() }
    }

    /// Whether each id has the same spelling in the tokenizer in `folder`.
    pub fn are_those_of(&mut self, folder: &Path) -> Result<bool, ModelError> {
        let other = folder.join(TOKENIZER);
        let length = other.metadata().map_err(|cause| ModelError::io(&other, cause))?.len();
        // A file that cannot be read is reported by the parse below.
        if same_bytes(&self.file, &other).unwrap_or(false) {
            return Ok(true);
        }
        if self.foreign_lengths.contains(&length) {
            return Ok(false);
        }
        let ours = match &mut self.by_id {
            Some(ours) => ours,
            unread => unread.insert(spellings(&self.file)?),
        };
        let is_same = *ours == spellings(&other)?;
        if !is_same {
            self.foreign_lengths.insert(length);
        }
        Ok(is_same)
    }
}

/// Stops at the first difference.
fn same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let (mut one, mut other) =
        (BufReader::new(File::open(one)?), BufReader::new(File::open(other)?));
    loop {
        let (block, other_block) = (one.fill_buf()?, other.fill_buf()?);
        let length = block.len();
        if length == 0 || block != other_block {
            return Ok(block == other_block);
        }
        one.consume(length);
        other.consume(length);
    }
}

fn spellings(file: &Path) -> Result<BTreeMap<usize, String>, ModelError> {
    let Spellings { added_tokens, model } = serde_json::from_str(&read_text(file)?)
        .map_err(|cause| ModelError::damaged(file, cause))?;
    let mut by_id = BTreeMap::from_iter(model.vocab.0);
    by_id.extend(added_tokens.into_iter().map(|token| (token.id, token.content)));
    Ok(by_id)
}
