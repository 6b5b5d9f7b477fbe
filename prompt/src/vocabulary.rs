//! Text to tokens, keeping what messages say apart from what the template says.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;
use tokenizers::{EncodeOptions, Tokenizer, pipeline::Model};

use crate::{
    ModelError, PromptError,
    files::Settings,
    markers::{self, THINK_CLOSE, THINK_OPEN},
    tokenizer,
};

/// llguidance knows a control token by this first byte, which no text has.
const CONTROL_BYTE: u8 = 0xff;

/// A noncharacter. While a message passes through the template, each special token in it is
/// replaced by its number between two of these.
const MASK: &str = "\u{fdd0}";

pub(crate) struct Vocabulary {
    pub tokenizer: Tokenizer,
    /// Tokens that structure a chat and are no part of a reply's text, with the signs of markers.
    pub controls: Arc<BTreeMap<u32, Option<char>>>,
    /// Their spellings, and [`MASK`] itself.
    reserved: Vec<String>,
    finder: AhoCorasick,
}

impl Vocabulary {
    /// `settings` are the tokenizer's, and `family` is the model's type.
    pub fn read(file: &Path, settings: &Settings, family: &str) -> Result<Self, ModelError> {
        let tokenizer = tokenizer::read(file, settings, family)?;
        let sign = |token: &str| Some(markers::signs().find(|&(marker, _)| marker == token)?.1);
        let (controls, mut reserved): (_, Vec<_>) = tokenizer
            .get_added_vocabulary()
            .get_added_tokens_decoder()
            .filter(|(_, token)| token.special)
            .filter(|(_, token)| !["", THINK_OPEN, THINK_CLOSE].contains(&token.content.as_str()))
            .map(|(id, token)| ((id, sign(&token.content)), token.content))
            .unzip();
        reserved.push(MASK.to_owned());
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(&reserved)
            .map_err(|cause| ModelError::damaged(file, cause))?;
        Ok(Self { tokenizer, controls: Arc::new(controls), reserved, finder })
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token)
    }

    /// The control token that `text` begins with.
    pub fn control_token_at(&self, text: &str) -> Option<u32> {
        self.id(&text[self.finder.find(text).filter(|found| found.start() == 0)?.range()])
    }

    /// `text` as it would appear in a reply: with signs for the markers that are special tokens.
    pub fn signed(&self, text: &str) -> String {
        let special = markers::signs()
            .filter(|&(marker, sign)| text.contains(marker) && self.token_of_sign(sign).is_some());
        special
            .fold(text.to_owned(), |text, (marker, sign)| text.replace(marker, &sign.to_string()))
    }

    pub fn token_of_sign(&self, sign: char) -> Option<u32> {
        let (marker, _) = markers::signs().find(|&(_, one)| one == sign)?;
        self.id(marker).filter(|id| self.controls.contains_key(id))
    }

    /// What each of the first `count` ids adds to a text.
    pub fn token_bytes(&self, count: usize) -> Vec<Vec<u8>> {
        let is_byte_level =
            matches!(self.tokenizer.get_model(), Model::BPE(bpe) if bpe.is_byte_level());
        let added: BTreeMap<_, _> =
            self.tokenizer.get_added_vocabulary().get_added_tokens_decoder().collect();
        let bytes = |id| {
            let token = self.tokenizer.id_to_token(id).unwrap_or_default();
            if self.controls.contains_key(&id) {
                [&[CONTROL_BYTE], token.as_bytes()].concat()
            } else if !is_byte_level {
                sentencepiece_bytes(&token)
            } else if added.contains_key(&id) {
                token.into_bytes()
            } else {
                token.chars().map(byte_of).collect()
            }
        };
        // A lone 0xFF is in no text, and would pass for a control token.
        let usable = |bytes: Vec<u8>| if bytes == [CONTROL_BYTE] { Vec::new() } else { bytes };
        (0..).take(count).map(bytes).map(usable).collect()
    }

    pub fn mask_json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.mask(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.mask_json(item)).collect(),
            Value::Object(entries) => entries
                .into_iter()
                .map(|(key, item)| (self.mask(&key), self.mask_json(item)))
                .collect(),
            other => other,
        }
    }

    /// Hides the special tokens of a message from the template and from [`Self::encode_masked`].
    pub fn mask(&self, message: &str) -> String {
        let mut masked = String::with_capacity(message.len());
        self.finder.replace_all_with(message, &mut masked, |found, _, out| {
            out.push_str(&format!("{MASK}{}{MASK}", found.pattern().as_usize()));
            true
        });
        masked
    }

    pub fn unmask(&self, masked: &str) -> String {
        let spelling = |number: &str| self.reserved.get(number.parse::<usize>().ok()?);
        let parts = masked.split(MASK).enumerate();
        parts
            .map(|(at, part)| if at % 2 == 1 { spelling(part).map_or(part, |s| s) } else { part })
            .collect()
    }

    /// Encodes a rendered prompt, in which masked special tokens are ordinary text.
    pub fn encode_masked(&self, masked: &str) -> Result<Vec<u32>, PromptError> {
        let mut tokens = Vec::new();
        let (mut encoded_to, mut stretch_start) = (0, 0);
        let specials = self.finder.find_iter(masked).map(|found| found.range());
        let specials = specials.filter(|range| &masked[range.clone()] != MASK);
        // No token spans a special token, so the stretch between two can be encoded by itself.
        for special in specials.chain(std::iter::once(masked.len()..masked.len())) {
            let stretch = &masked[stretch_start..special.start];
            if stretch.contains(MASK) {
                tokens.extend(self.encode(&masked[encoded_to..stretch_start], false)?);
                tokens.extend(self.encode_text(&self.unmask(stretch))?);
                encoded_to = special.start;
            }
            stretch_start = special.end;
        }
        tokens.extend(self.encode(&masked[encoded_to..], false)?);
        Ok(tokens)
    }

    /// Encodes text in which nothing is special.
    pub fn encode_text(&self, text: &str) -> Result<Vec<u32>, PromptError> {
        self.encode(text, true)
    }

    /// Encodes text that no template has seen: its special tokens count, and BOS is added.
    pub fn encode_raw(&self, text: &str) -> Result<Vec<u32>, PromptError> {
        let bos = self.encode_with("", EncodeOptions::default())?.first().copied();
        let mut tokens = self.encode(text, false)?;
        if let Some(bos) = bos.filter(|bos| tokens.first() != Some(bos)) {
            tokens.insert(0, bos);
        }
        Ok(tokens)
    }

    fn encode(&self, text: &str, specials_as_text: bool) -> Result<Vec<u32>, PromptError> {
        // The template writes BOS where the model wants one, so the tokenizer adds nothing.
        self.encode_with(
            text,
            EncodeOptions::no_specials().with_encode_special_tokens(specials_as_text),
        )
    }

    fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>, PromptError> {
        let mut tokens = Vec::new();
        let options = options.without_truncation().without_padding();
        self.tokenizer.encode_into(text, &options, &mut tokens).map_err(tokenizer_failed)?;
        Ok(tokens.into_iter().map(|token| token.id()).collect())
    }
}

fn sentencepiece_bytes(token: &str) -> Vec<u8> {
    let digits = token.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
        Some(byte) => vec![byte],
        None => token.replace('▁', " ").into_bytes(),
    }
}

/// A byte-level vocabulary spells the bytes that do not print as U+0100 and up, in their order.
fn byte_of(character: char) -> u8 {
    let code = u32::from(character);
    (match code {
        0x100..=0x120 => code - 0x100,
        0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        _ => code,
    }) as u8
}

pub(crate) fn tokenizer_failed(cause: tokenizers::Error) -> PromptError {
    PromptError::Tokenizer(cause.to_string())
}
