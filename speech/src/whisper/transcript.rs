//! From a window's tokens to timed text, and to the start of the next window.

use std::{ops::Range, path::Path, time::Duration};

use prompt::ModelError;
use protocol::{Samples, Segment};
use tokenizers::{DecodeOptions, Tokenizer};

use super::{Rules, WINDOW_FRAMES, spectrogram::HOP};

const FRAMES_PER_TIMESTAMP: usize = 2;

pub struct Transcriber {
    tokenizer: Tokenizer,
    end_token: u32,
    first_timestamp: u32,
}

impl Transcriber {
    pub fn read(folder: &Path, rules: &Rules) -> Result<Self, ModelError> {
        let file = &folder.join(prompt::TOKENIZER);
        let tokenizer = tokenizers::from_str(&prompt::read_text(file)?)
            .map_err(|cause| ModelError::damaged(file, cause))?;
        Ok(Self {
            tokenizer,
            end_token: rules.end_token(),
            first_timestamp: rules.first_timestamp(),
        })
    }

    /// Takes the tokens of the window at the start of the frames that are `left`, and moves that start
    /// on. A segment that the window's end cut short is left for the next window.
    pub fn segments(
        &self,
        mut tokens: &[u32],
        left: &mut Range<usize>,
    ) -> Result<Vec<Segment>, prompt::PromptError> {
        let frame_of = |token: &u32| {
            token.checked_sub(self.first_timestamp).map(|at| at as usize * FRAMES_PER_TIMESTAMP)
        };
        let is_time = |token: &u32| frame_of(token).is_some();
        let is_seam = |pair: &[u32]| pair.iter().all(is_time);
        let mut advance = WINDOW_FRAMES;
        let is_complete = matches!(tokens, [.., word, time] if !is_time(word) && is_time(time));
        if let Some(seam) = tokens.windows(2).rposition(is_seam).filter(|_| !is_complete) {
            advance = frame_of(&tokens[seam]).unwrap_or(advance).max(1);
            tokens = &tokens[..seam + 2];
        }

        let time = |frame: usize| {
            let samples = (left.start + frame).min(left.end) * HOP;
            Duration::from_secs(samples as u64) / Samples::HEARD_RATE
        };
        let mut segments: Vec<Segment> = Vec::new();
        for tokens in tokens.chunk_by(|a, b| !is_seam(&[*a, *b])) {
            let words: Vec<u32> =
                tokens.iter().copied().filter(|&id| id < self.end_token).collect();
            match segments.last_mut() {
                Some(last) if words.is_empty() => last.tokens.extend(tokens),
                _ => segments.push(Segment {
                    start: time(tokens.first().and_then(frame_of).unwrap_or(0)),
                    end: time(tokens[1..].last().and_then(frame_of).unwrap_or(WINDOW_FRAMES)),
                    text: (self.tokenizer.decode(&words, &DecodeOptions::keep_specials()))
                        .map_err(|cause| prompt::PromptError::Tokenizer(cause.to_string()))?,
                    tokens: tokens.to_vec(),
                }),
            }
        }
        segments.retain(|segment| !segment.text.trim().is_empty());
        left.start += advance;
        Ok(segments)
    }
}
