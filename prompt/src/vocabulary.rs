//! Text to tokens, keeping what messages say apart from what the template says.

use std::{collections::BTreeSet, path::Path};

use aho_corasick::{AhoCorasick, MatchKind};
use tokenizers::{EncodeOptions, Tokenizer};

use crate::{
    ModelError, PromptError,
    files::read_text,
    reply::{THINK_CLOSE, THINK_OPEN},
};

/// A noncharacter. While a message passes through the template, each special token in it is
/// replaced by its number between two of these.
const MASK: &str = "\u{fdd0}";

pub(crate) struct Vocabulary {
    pub tokenizer: Tokenizer,
    /// Tokens that structure a chat and are no part of a reply's text.
    pub control_ids: BTreeSet<u32>,
    /// Their spellings, and [`MASK`] itself.
    reserved: Vec<String>,
    finder: AhoCorasick,
}

impl Vocabulary {
    pub fn read(file: &Path) -> Result<Self, ModelError> {
        let tokenizer =
            tokenizers::from_str(&read_text(file)?).map_err(|e| ModelError::damaged(file, e))?;
        let (control_ids, mut reserved): (_, Vec<_>) = tokenizer
            .get_added_vocabulary()
            .get_added_tokens_decoder()
            .filter(|(_, token)| token.special)
            .filter(|(_, token)| !["", THINK_OPEN, THINK_CLOSE].contains(&token.content.as_str()))
            .map(|(id, token)| (id, token.content))
            .unzip();
        reserved.push(MASK.to_owned());
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(&reserved)
            .map_err(|cause| ModelError::damaged(file, cause))?;
        Ok(Self { tokenizer, control_ids, reserved, finder })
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

    fn encode(&self, text: &str, specials_as_text: bool) -> Result<Vec<u32>, PromptError> {
        // The template writes BOS where the model wants one, so the tokenizer adds nothing.
        let options = EncodeOptions::no_specials()
            .with_encode_special_tokens(specials_as_text)
            .without_truncation();
        let mut tokens = Vec::new();
        self.tokenizer.encode_into(text, &options, &mut tokens).map_err(tokenizer_failed)?;
        Ok(tokens.into_iter().map(|token| token.id()).collect())
    }
}

pub(crate) fn tokenizer_failed(cause: tokenizers::Error) -> PromptError {
    PromptError::Tokenizer(cause.to_string())
}
