//! The usual kind of tokenizer, read in one pass.
//!
//! The library parses a whole file, writes it in its newer format and parses that, which for a large
//! vocabulary is half of a launch. Here it gets only the small parts that way.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_json::{Map, Value, json};
use tokenizers::{
    Result, Tokenizer,
    models::bpe::{BPE, BpeConfig, Vocab},
    pipeline::{Model, Normalizer, NormalizerChain, PieceNormalizer, PostProcessor},
    vocab::{AddedToken, AddedVocabulary},
};

#[derive(Deserialize)]
pub(super) struct BpeFile {
    model: StoredModel,
    /// Everything but the model.
    #[serde(flatten)]
    pub parts: Map<String, Value>,
}

#[derive(Deserialize)]
struct StoredModel {
    vocab: Vocab,
    merges: Vec<Merge>,
    #[serde(flatten)]
    options: Map<String, Value>,
}

/// Stored as `["a", "b"]`, or in older files as `"a b"`.
struct Merge((String, String));

#[derive(Deserialize)]
struct Added {
    content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: bool,
    special: bool,
    control: bool,
}

impl BpeFile {
    /// Fails for a damaged file, and for one with a part that only the library's own way can carry.
    pub fn build(self) -> Result<Tokenizer> {
        let Self { model: StoredModel { vocab, merges, mut options }, mut parts } = self;
        options.insert("merges".to_owned(), json!([]));
        parts.insert("model".to_owned(), options.into());
        let mut parts: Value = tokenizers::canonicalize_str(&json!(parts).to_string())?.parse()?;
        let empty = json!({"type": "BPE", "byte_level": false, "vocab": {"a": 0}, "merges": []});
        let mut config = config(&std::mem::replace(&mut parts["model"], empty))?;
        let added = Option::<Vec<Added>>::deserialize(parts["added_tokens"].take())?;
        let frame = tokenizers::from_json(&parts.to_string())?;

        let normalizers = frame.get_normalizers().iter().map(copy_normalizer);
        let normalizers = normalizers.collect::<Result<Vec<_>>>()?;
        let mut added_vocabulary = AddedVocabulary::new();
        added_vocabulary.add_tokens(
            added.into_iter().flatten().map(Into::into),
            vocab.len(),
            |token| vocab.get(token).copied(),
            Some(&NormalizerChain(&normalizers)),
        )?;
        (config.vocab, config.merges) = (vocab, merges.into_iter().map(|merge| merge.0).collect());
        let templates = frame.get_post_processor();
        Ok(Tokenizer::from_parts(
            added_vocabulary,
            normalizers,
            frame.get_piece_normalizer().map(copy_piece_normalizer).transpose()?,
            frame.get_pre_tokenizer().clone(),
            Model::BPE(BPE::from_config(config)?),
            PostProcessor::new(templates.single().clone(), templates.pair().clone())?,
            frame.get_decoder().cloned(),
            // We use no roles, padding or truncation.
            BTreeMap::new(),
            None,
            None,
        ))
    }
}

fn config(options: &Value) -> Result<BpeConfig> {
    if options["type"] != "BPE" {
        return Err("another kind of model".into());
    }
    let text = |key: &str| options[key].as_str().map(str::to_owned);
    let mut config = BpeConfig::default();
    config.dropout = options["dropout"].as_f64().map(|share| share as f32);
    config.unk_token = text("unk_token");
    config.continuing_subword_prefix = text("continuing_subword_prefix");
    config.end_of_word_suffix = text("end_of_word_suffix");
    [config.byte_level, config.byte_fallback, config.fuse_unk, config.ignore_merges] =
        ["byte_level", "byte_fallback", "fuse_unk", "ignore_merges"]
            .map(|key| options[key] == true);
    Ok(config)
}

impl From<Added> for AddedToken {
    fn from(stored: Added) -> Self {
        Self::from(stored.content, stored.special)
            .single_word(stored.single_word)
            .lstrip(stored.lstrip)
            .rstrip(stored.rstrip)
            .normalized(stored.normalized)
            .control(stored.control)
    }
}

/// The library's enums are not `Clone`. These are the kinds that chat models have.
fn copy_normalizer(normalizer: &Normalizer) -> Result<Normalizer> {
    match normalizer {
        Normalizer::NFC(own) => Ok(Normalizer::NFC(*own)),
        Normalizer::Prepend(own) => Ok(Normalizer::Prepend(own.clone())),
        Normalizer::Replace(own) => Ok(Normalizer::Replace(own.clone())),
        _ => Err("another kind of normalizer".into()),
    }
}

fn copy_piece_normalizer(normalizer: &PieceNormalizer) -> Result<PieceNormalizer> {
    match normalizer {
        PieceNormalizer::Metaspace(own) => Ok(PieceNormalizer::Metaspace(own.clone())),
        _ => Err("another kind of piece normalizer".into()),
    }
}

/// An untagged enum would copy each of half a million merges twice.
impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(EitherForm)
    }
}

struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = Merge;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("two tokens")
    }

    fn visit_str<E: de::Error>(self, both: &str) -> std::result::Result<Merge, E> {
        let (left, right) = both.split_once(' ').ok_or_else(|| E::invalid_length(1, &self))?;
        Ok(Merge((left.to_owned(), right.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> std::result::Result<Merge, A::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(pair)).map(Merge)
    }
}

#[cfg(test)]
mod tests {
    use tokenizers::{DecodeOptions, EncodeOptions};

    use super::*;

    #[test]
    fn it_is_the_tokenizer_that_the_library_reads() {
        let folder = hub::fetch("HuggingFaceTB/SmolLM2-135M-Instruct").expect("the test model");
        let real = crate::read_text(&folder.join(crate::TOKENIZER)).expect("its tokenizer");
        let flags = |content: &str, special: bool| {
            json!({"id": 0, "content": content, "special": special, "normalized": !special,
                   "single_word": false, "lstrip": special, "rstrip": !special})
        };
        let pieces = json!({
            "added_tokens": [flags("<|im_end|>", true), flags("é 1", false), flags("?", true)],
            "normalizer": {"type": "Sequence", "normalizers": [
                {"type": "NFC"}, {"type": "Replace", "pattern": {"String": "\n"}, "content": "t"},
            ]},
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
            "model": {
                "type": "BPE", "unk_token": "?", "fuse_unk": true, "ignore_merges": true,
                "vocab": {"?": 0, "▁": 1, "t": 2, "h": 3, "e": 4, "é": 5, "th": 6, "▁the": 7},
                "merges": [["t", "h"]],
            },
        });
        let kinds =
            [" the", "th", "e\u{301}", "é", " 1", "40", "日本", "\n", " ", "<|im_end|>", "?"];
        let mut random = fastrand::Rng::with_seed(1);
        for file in [real, pieces.to_string()] {
            let ours = serde_json::from_str::<BpeFile>(&file).expect("a BPE").build();
            let both = [ours, tokenizers::from_str(&file)].map(|one| one.expect("a tokenizer"));
            for _ in 0..crate::fuzz::cases(200) {
                let text = crate::fuzz::soup(&mut random, &kinds, 12);
                let [ours, theirs] = both.each_ref().map(|tokenizer| {
                    let mut tokens = Vec::new();
                    let encoded =
                        tokenizer.encode_into(&text, &EncodeOptions::default(), &mut tokens);
                    let ids: Vec<_> = tokens.iter().map(|token| token.id()).collect();
                    (encoded.is_ok(), tokenizer.decode(&ids, &DecodeOptions::default()).ok(), ids)
                });
                assert!(ours.0 && ours == theirs, "{text:?}: {ours:?} and {theirs:?}");
            }
        }
    }
}
