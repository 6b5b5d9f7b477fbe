//! A text as the pieces that Kokoro speaks one by one: its lines, split further if they are long.

use std::{
    collections::{HashMap, VecDeque},
    path::Path,
};

use prompt::ModelError;
use protocol::Failure;
use serde::Deserialize;

use super::Phonemizer;
use crate::{catalog::bad_input, files::read_json};

/// In a piece. The model's other two positions are for the marks at its ends.
pub const MAX_PHONEMES: usize = 510;
const MAX_FRAMES_PER_TOKEN: f32 = 100.0;
const END_MARK: u32 = 0;
/// How much text becomes phonemes at a time, which keeps the first sound of a long text from waiting.
const PASSAGE_CHARACTERS: usize = 600;

const SENTENCE_ENDS: [char; 4] = ['.', '!', '?', '…'];
const CLAUSE_ENDS: [char; 4] = [',', ';', ':', '—'];
const CLOSERS: [char; 5] = ['"', '”', ')', '\'', '’'];

pub struct PhonemeTable(HashMap<char, u32>);

impl PhonemeTable {
    /// Ids from `limit` on have no embedding.
    pub fn read(file: &Path, limit: usize) -> Result<Self, ModelError> {
        #[derive(Deserialize)]
        struct Stored {
            model: Model,
        }
        #[derive(Deserialize)]
        struct Model {
            vocab: HashMap<char, u32>,
        }
        let ids = read_json::<Stored>(file)?.model.vocab;
        if ids.values().any(|&id| id as usize >= limit) {
            return Err(ModelError::damaged(file, "it has phonemes that the model does not"));
        }
        Ok(Self(ids))
    }

    pub fn tokens(&self, piece: &[char]) -> Vec<u32> {
        let ids = piece.iter().filter_map(|phoneme| self.0.get(phoneme).copied());
        [END_MARK].into_iter().chain(ids).chain([END_MARK]).collect()
    }
}

pub struct Script {
    text: Vec<char>,
    read: usize,
    pieces: VecDeque<Vec<char>>,
    has_spoken: bool,
}

impl Script {
    pub fn new(text: &str) -> Self {
        Self { text: text.chars().collect(), read: 0, pieces: VecDeque::new(), has_spoken: false }
    }

    /// The phonemes of the next piece.
    pub fn next_piece(&mut self, phonemizer: &Phonemizer) -> Result<Option<Vec<char>>, Failure> {
        loop {
            match self.pieces.pop_front() {
                Some(piece) if piece.len() > MAX_PHONEMES => self.split(&piece),
                Some(piece) if piece.iter().any(|phoneme| phoneme.is_alphabetic()) => {
                    self.has_spoken = true;
                    return Ok(Some(piece));
                }
                Some(_) => {}
                None if self.read < self.text.len() => self.read_passage(phonemizer),
                None if self.has_spoken || !self.text.iter().any(|c| c.is_alphabetic()) => {
                    return Ok(None);
                }
                None => {
                    let message = "the text has no words in the Latin alphabet";
                    return Err(bad_input(message, "These voices speak only English."));
                }
            }
        }
    }

    /// Puts a piece of two or more phonemes back, as two.
    pub fn split(&mut self, piece: &[char]) {
        let (first, second) = piece.split_at(best_break(piece, (2 * piece.len() / 3).max(1)));
        self.pieces.push_front(trimmed(second));
        self.pieces.push_front(trimmed(first));
    }

    fn read_passage(&mut self, phonemizer: &Phonemizer) {
        let rest = &self.text[self.read..];
        let line = rest.iter().take(PASSAGE_CHARACTERS).position(|&c| c == '\n');
        let len = line.map_or_else(|| best_break(rest, PASSAGE_CHARACTERS), |end| end + 1);
        self.read += len;
        self.pieces
            .push_back(phonemizer.phonemes(&String::from_iter(&rest[..len])).chars().collect());
    }
}

/// How many frames each token lasts, from the model's own `paces`. Nothing if one is not a number.
pub fn frames_of(paces: &[f32], speed: f32) -> Option<Vec<usize>> {
    let frames = |pace: f32| (pace / speed).round_ties_even().clamp(1.0, MAX_FRAMES_PER_TOKEN);
    paces.iter().map(|&pace| (!pace.is_nan()).then(|| frames(pace) as usize)).collect()
}

/// Whether `text[at]` is a space that follows one of `marks`.
fn breaks_after(text: &[char], at: usize, marks: &[char]) -> bool {
    let mark = || text[..at].iter().rfind(|c| !CLOSERS.contains(c));
    text[at].is_whitespace() && mark().is_some_and(|mark| marks.contains(mark))
}

/// Where to end the first part, of 1 to `limit` characters: after a sentence, a clause or a word.
fn best_break(text: &[char], limit: usize) -> usize {
    if text.len() <= limit {
        return text.len();
    }
    let places = || (limit.div_ceil(3)..=limit).rev();
    let after = |marks: &[char]| places().find(|&at| breaks_after(text, at, marks));
    let after_word = || places().find(|&at| text[at].is_whitespace());
    after(&SENTENCE_ENDS).or_else(|| after(&CLAUSE_ENDS)).or_else(after_word).unwrap_or(limit)
}

fn trimmed(piece: &[char]) -> Vec<char> {
    String::from_iter(piece).trim().chars().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kokoro::phonemes::tests::american;

    fn pieces(text: &str) -> Result<Vec<String>, Failure> {
        let mut script = Script::new(text);
        let pieces = std::iter::from_fn(|| script.next_piece(american()).transpose());
        pieces.map(|piece| piece.map(String::from_iter)).collect()
    }

    #[test]
    fn a_piece_is_a_line() {
        let pieces = pieces("Title\r\n\r\nDr. Smith paid $3.\nWhy?").unwrap();
        assert_eq!(pieces, ["tˈITᵊl", "dˈɑktəɹ smˈɪθ pˈAd θɹˈi dˈɑləɹz.", "wˌI?"]);
    }

    #[test]
    fn long_text_is_split_and_nothing_is_lost() {
        for (unit, count) in [("seven, ", 300), ("seven ", 300), ("7", 700)] {
            let pieces = pieces(&unit.repeat(count)).unwrap();
            assert!(pieces.iter().all(|piece| piece.chars().count() <= MAX_PHONEMES));
            assert_eq!(pieces.concat().matches("ɛv").count(), count, "{unit}");
        }
    }

    #[test]
    fn marks_alone_are_silent_and_another_script_is_refused() {
        assert_eq!(pieces(" ... --- \n\n"), Ok(Vec::new()));
        assert!(pieces("你好，世界").unwrap_err().advice.contains("English"));
    }

    #[test]
    fn any_text_ends_without_a_panic() {
        let parts = [
            "a", "Zq", " ", "\n", ".", "-", "'", "’", "9", "00", "$", "%", "é", "ß", "İ", "😀",
            "[", "](", "/", ")", "th", "_", ",", "²", "٣", "\u{301}", "\0", "\"", "£", ":",
        ];
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..100 {
            let text: String = (0..12).map(|_| parts[random.usize(..parts.len())]).collect();
            let pieces = pieces(&format!("so {text}")).unwrap();
            assert!(!pieces.is_empty() && !pieces.concat().contains('❓'), "{text:?}");
        }
    }

    #[test]
    fn a_token_lasts_from_1_to_100_frames_at_any_speed() {
        assert_eq!(frames_of(&[0.2, 2.5, 49.0], 1.0), Some(vec![1, 2, 49]));
        assert_eq!(frames_of(&[0.2, 49.0], 1e-45), Some(vec![100, 100]));
        assert_eq!(frames_of(&[49.0], f32::MAX), Some(vec![1]));
        assert_eq!(frames_of(&[1.0, f32::NAN], 1.0), None);
    }
}
