//! Greedy decoding of one window, under Whisper's rules for timestamps.

use std::{collections::BTreeMap, path::Path};

use futures_lite::future::yield_now;
use prompt::ModelError;
use protocol::Failure;
use serde::Deserialize;

use super::Config;
use crate::{catalog::bad_input, check_language, files::read_json};

/// Above this probability of no speech, a transcript has to earn its place.
const NO_SPEECH: f32 = 0.6;
/// The mean log probability that earns it.
const CONFIDENT: f32 = -1.0;
/// Whisper finds words with confidence in a cough or a knock, so there must be this much sound too.
const FEWEST_DOUBTFUL_FRAMES: usize = 50;

/// What `generation_config.json` says of the special tokens.
#[derive(Deserialize)]
pub struct Rules {
    decoder_start_token_id: u32,
    eos_token_id: u32,
    no_timestamps_token_id: u32,
    max_initial_timestamp_index: Option<u16>,
    suppress_tokens: Option<Vec<u32>>,
    begin_suppress_tokens: Option<Vec<u32>>,
    /// Empty in a model for English alone.
    #[serde(default)]
    lang_to_id: BTreeMap<String, u32>,
    #[serde(default)]
    task_to_id: BTreeMap<String, u32>,
    #[serde(skip)]
    positions: usize,
}

/// What one window was found to hold.
#[derive(Debug, PartialEq)]
pub struct Heard {
    /// The language's token, or the start token from a model for English alone.
    pub language: u32,
    /// None if there was no speech.
    pub tokens: Vec<u32>,
}

impl Rules {
    pub fn read(folder: &Path, config: &Config) -> Result<Self, ModelError> {
        let file = &folder.join("generation_config.json");
        let rules = Self { positions: config.decoder.positions, ..read_json(file)? };
        let special = [rules.decoder_start_token_id, rules.eos_token_id];
        let mut ids =
            special.iter().chain(rules.lang_to_id.values()).chain(rules.task_to_id.values());
        if rules.no_timestamps_token_id as usize + 1 >= config.vocabulary
            || ids.any(|&id| id >= rules.no_timestamps_token_id)
        {
            return Err(ModelError::damaged(file, "its special tokens do not fit the vocabulary"));
        }
        Ok(rules)
    }

    pub fn language_token(&self, language: &str) -> Result<u32, Failure> {
        let code = check_language(language)?;
        let english = Some(self.decoder_start_token_id).filter(|_| code == "en");
        self.lang_to_id.get(&format!("<|{code}|>")).copied().or(english).ok_or_else(|| {
            bad_input(
                format!("this Whisper model does not know the language {code}"),
                "Leave the language out, or choose another model.",
            )
        })
    }

    pub fn language_code(&self, token: u32) -> &str {
        let found = self.lang_to_id.iter().find(|&(_, &id)| id == token);
        found.map_or("en", |(name, _)| name.trim_matches(['<', '|', '>']))
    }

    pub(super) fn end_token(&self) -> u32 {
        self.eos_token_id
    }

    pub(super) fn first_timestamp(&self) -> u32 {
        self.no_timestamps_token_id + 1
    }

    /// `feed` gives the decoder a token and returns the logits of the next. Without a `language`, it
    /// is detected. Returns nothing if a logit is not a number. It pauses after each token.
    pub async fn decode(
        &self,
        language: Option<u32>,
        sounding_frames: usize,
        mut feed: impl FnMut(u32) -> Vec<f32>,
    ) -> Option<Heard> {
        let mut feed =
            |token| Some(feed(token)).filter(|logits| logits.iter().sum::<f32>().is_finite());
        let (start, mut room) = (self.decoder_start_token_id, self.positions - 1);
        let mut logits = feed(start)?;
        let no_speech = logits[self.no_timestamps_token_id as usize - 1] - log_total(&logits);
        let doubtful = no_speech.exp() > NO_SPEECH;
        let likelier = |a: &u32, b: &u32| logits[*a as usize].total_cmp(&logits[*b as usize]);
        let detected = self.lang_to_id.values().copied().max_by(likelier);
        let mut heard =
            Heard { language: language.or(detected).unwrap_or(start), tokens: Vec::new() };
        if doubtful && sounding_frames < FEWEST_DOUBTFUL_FRAMES {
            return Some(heard);
        }
        if heard.language != start {
            for &token in [&heard.language].into_iter().chain(self.task_to_id.get("transcribe")) {
                (logits, room) = (feed(token)?, room - 1);
            }
        }
        let mut log_probability = 0.0;
        loop {
            let token = self.pick(&heard.tokens, &mut logits);
            if doubtful {
                log_probability += logits[token as usize] - log_total(&logits);
            }
            heard.tokens.push(token);
            if token == self.eos_token_id || heard.tokens.len() == room {
                break;
            }
            yield_now().await;
            logits = feed(token)?;
        }
        if log_probability < CONFIDENT * heard.tokens.len() as f32 {
            heard.tokens.clear();
        }
        heard.tokens.pop_if(|token| *token == self.eos_token_id);
        Some(heard)
    }

    /// The best token that may follow `earlier`. It leaves the others' logits at minus infinity.
    fn pick(&self, earlier: &[u32], logits: &mut [f32]) -> u32 {
        const NEVER: f32 = f32::NEG_INFINITY;
        let at_start = self.begin_suppress_tokens.iter().filter(|_| earlier.is_empty());
        for &token in self.suppress_tokens.iter().chain(at_start).flatten() {
            logits.get_mut(token as usize).into_iter().for_each(|logit| *logit = NEVER);
        }
        let first = self.first_timestamp();
        logits[first as usize - 1] = NEVER;
        let (words, times) = logits.split_at_mut(first as usize);
        let latest = earlier.iter().rev().find_map(|token| token.checked_sub(first));
        let latest = latest.unwrap_or(0) as usize;
        // A segment is a timestamp, words and a later timestamp, at which the next may start.
        match *earlier {
            [] => {
                words.fill(NEVER);
                let allowed =
                    self.max_initial_timestamp_index.map_or(usize::MAX, |at| usize::from(at) + 1);
                times.iter_mut().skip(allowed).for_each(|logit| *logit = NEVER);
            }
            [.., last] if last < first => times[..=latest].fill(NEVER),
            [.., before, _] if before < first => {
                words[..self.eos_token_id as usize].fill(NEVER);
                times[..latest].fill(NEVER);
            }
            _ => times.fill(NEVER),
        }
        if log_total(times) > largest(words) {
            words.fill(NEVER);
        }
        let best = largest(logits);
        logits.iter().position(|&logit| logit == best).unwrap_or(0) as u32
    }
}

fn largest(logits: &[f32]) -> f32 {
    logits.iter().copied().fold(f32::NEG_INFINITY, f32::max)
}

/// The logarithm of the sum of the exponentials.
fn log_total(logits: &[f32]) -> f32 {
    let peak = largest(logits).max(f32::MIN);
    peak + logits.iter().map(|logit| (logit - peak).exp()).sum::<f32>().ln()
}

#[cfg(test)]
mod tests {
    use futures_lite::future::block_on;

    use super::*;

    /// Words are 0 to 4, then come the end, the start, no speech, no timestamps, and timestamps from 9.
    fn english_only() -> Rules {
        let text =
            r#"{"eos_token_id": 5, "decoder_start_token_id": 6, "no_timestamps_token_id": 8}"#;
        Rules { positions: 6, ..serde_json::from_str(text).unwrap() }
    }

    fn preferring(tokens: &[usize]) -> Vec<f32> {
        let rank = |id| tokens.iter().position(|&token| token == id).unwrap_or(9);
        (0..12).map(|id| -10.0 * rank(id) as f32).collect()
    }

    #[test]
    fn a_model_for_english_gets_no_language_token_and_an_endless_reply_stops_at_its_last_position()
    {
        let (rules, mut fed) = (english_only(), Vec::new());
        let language = rules.language_token("English").ok();
        let heard = block_on(rules.decode(language, 99, |token| {
            fed.push(token);
            preferring(&[2, 10])
        }));
        assert_eq!((fed, heard.unwrap().tokens), (vec![6, 10, 2, 2, 2], vec![10, 2, 2, 2, 2]));
        assert!(rules.language_token("de").is_err() && rules.language_code(6) == "en");
    }

    #[test]
    fn doubted_speech_is_kept_only_if_it_is_long_and_its_words_are_sure() {
        let hear = |frames, later: Vec<f32>| {
            let feed = |token| if token == 6 { preferring(&[7, 9]) } else { later.clone() };
            block_on(english_only().decode(None, frames, feed)).map(|heard| heard.tokens.len())
        };
        assert_eq!(hear(99, preferring(&[1])), Some(5));
        assert_eq!(hear(20, preferring(&[1])), Some(0));
        assert_eq!(hear(99, [vec![0.0; 9], vec![-9.0; 3]].concat()), Some(0));
        assert_eq!(hear(99, vec![f32::NAN; 12]), None);
    }
}
