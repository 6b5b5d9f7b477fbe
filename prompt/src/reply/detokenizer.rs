use std::{collections::BTreeMap, sync::Arc};

use tokenizers::{DecodeOptions, DecodeStream, Tokenizer};

use crate::{
    PromptError,
    vocabulary::{Vocabulary, tokenizer_failed},
};

/// The library's stream waits, and decodes again, for as long as the bytes are not valid UTF-8.
/// Text that ends mid-character this many tokens in a row is not going to become valid.
const MOST_HELD_TOKENS: usize = 64;

pub(super) struct Detokenizer {
    tokenizer: Tokenizer,
    controls: Arc<BTreeMap<u32, Option<char>>>,
    stream: DecodeStream,
    /// Stands for earlier text, since SentencePiece drops the space before a text's first word.
    some_word: Vec<u32>,
    /// The tokens whose text the stream has not given out yet.
    held: Vec<u32>,
}

impl Detokenizer {
    pub fn new(vocabulary: &Vocabulary, follows_text: bool) -> Self {
        let tokenizer = vocabulary.tokenizer.clone();
        let some_word = vocabulary.encode_text("a").unwrap_or_default();
        let before = if follows_text { some_word.clone() } else { Vec::new() };
        let stream = tokenizer.decode_stream(before, DecodeOptions::keep_specials());
        let controls = Arc::clone(&vocabulary.controls);
        Self { tokenizer, controls, stream, some_word, held: Vec::new() }
    }

    pub fn push(&mut self, token: u32) -> Result<String, PromptError> {
        if let Some(sign) = self.controls.get(&token) {
            return Ok(sign.map(String::from).unwrap_or_default());
        }
        // A model's head is often padded beyond the tokenizer's last id.
        if self.tokenizer.id_to_token(token).is_none() {
            return Ok(String::new());
        }
        self.held.push(token);
        match self.stream.step(&[token]) {
            Ok(Some(text)) => {
                self.held.clear();
                Ok(text)
            }
            Ok(None) if self.held.len() < MOST_HELD_TOKENS => Ok(String::new()),
            // The stream fails when an invalid byte spoils the byte tokens before it.
            Ok(None) | Err(_) => self.release(),
        }
    }

    /// What is left, without a character that was cut in half.
    pub fn finish(&mut self) -> String {
        let text = self.release().unwrap_or_default();
        text.trim_end_matches(char::REPLACEMENT_CHARACTER).to_owned()
    }

    fn release(&mut self) -> Result<String, PromptError> {
        let options = DecodeOptions::keep_specials();
        let text = self.tokenizer.decode(&std::mem::take(&mut self.held), &options);
        self.stream = self.tokenizer.decode_stream(self.some_word.clone(), options);
        text.map_err(tokenizer_failed)
    }
}
