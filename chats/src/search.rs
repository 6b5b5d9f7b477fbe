//! Matching text in any script, whatever its case and accents.
//!
//! A query's words match anywhere, also inside words, since many scripts have no spaces. The index
//! holds each message's runs of one to four characters, and finds the messages that have all the
//! runs of a query. [`Query::preview`] then checks each against the text itself.

use std::{collections::HashSet, ops::Range};

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

use crate::text::words;

const LONGEST_RUN: usize = 4;
/// More runs would cost more to look up than the messages that they rule out.
const QUERY_RUNS: usize = 16;
const CHARS_BEFORE: usize = 24;
const CHARS_AFTER: usize = 160;

/// One line of text around a hit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preview {
    pub text: String,
    /// The bytes of `text` that matched the query's first word.
    pub matched: Range<usize>,
}

/// Folds one character at a time, so that a place in folded text leads back to one in the text.
fn fold_char(c: char, folded: &mut String) {
    if c.is_ascii() {
        return folded.push(c.to_ascii_lowercase());
    }
    // Decomposing before folding too lets compatibility forms, such as ㎒, lose their case.
    for c in std::iter::once(c).nfkd().default_case_fold().nfkd() {
        match c {
            // Accents, Hebrew points, Arabic vowel marks and emoji variation. Other marks, such as
            // Indic vowel signs, are part of the spelling.
            '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5bd}' | '\u{5c1}'..='\u{5c2}' => {}
            '\u{64b}'..='\u{655}' | '\u{fe00}'..='\u{fe0f}' => {}
            'ı' => folded.push('i'),
            'ł' => folded.push('l'),
            'ø' => folded.push('o'),
            'đ' => folded.push('d'),
            '‘' | '’' => folded.push('\''),
            c => folded.push(c),
        }
    }
}

fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    let mut rest = text;
    // ASCII goes in bulk, which is several times faster.
    while let Some(at) = rest.bytes().position(|byte| !byte.is_ascii()) {
        let mut chars = rest[at..].chars();
        folded.push_str(&rest[..at]);
        chars.next().into_iter().for_each(|c| fold_char(c, &mut folded));
        rest = chars.as_str();
    }
    folded.push_str(rest);
    folded.make_ascii_lowercase();
    folded
}

/// FTS5's `ascii` tokenizer splits at punctuation, so that becomes its full-width form, which
/// folding never leaves. No query can then hold FTS syntax either.
fn without_punctuation(folded: &str) -> impl Iterator<Item = char> {
    let wide = |c: char| char::from_u32(c as u32 + 0xfee0).filter(|_| c.is_ascii_punctuation());
    folded.chars().map(move |c| wide(c).unwrap_or(c))
}

fn runs(word: &str, length: usize) -> impl Iterator<Item = &str> {
    let starts = word.char_indices().map(|(at, _)| at);
    let ends = starts.clone().chain([word.len()]).skip(length);
    starts.zip(ends).map(|(start, end)| &word[start..end])
}

/// What the index holds for `text`. A change here or in [`fold_char`] needs a migration that builds
/// the index again.
pub(crate) fn index_terms(text: &str) -> String {
    let folded = fold(text);
    let different: HashSet<_> = words(&folded).collect();
    let all = |word| (1..=LONGEST_RUN).flat_map(move |length| runs(word, length));
    let different: HashSet<_> = different.into_iter().flat_map(all).collect();
    different.into_iter().flat_map(|run| without_punctuation(run).chain([' '])).collect()
}

pub(crate) struct Query {
    /// Folded, and at least one.
    words: Vec<String>,
}

impl Query {
    pub fn new(text: &str) -> Option<Self> {
        let words: Vec<_> = words(&fold(text)).map(String::from).collect();
        (!words.is_empty()).then_some(Self { words })
    }

    pub fn index_expression(&self) -> String {
        let words: Vec<String> =
            self.words.iter().map(|word| without_punctuation(word).collect()).collect();
        let all = words.iter().flat_map(|word| runs(word, word.chars().count().min(LONGEST_RUN)));
        let all: Vec<_> = all.collect();
        let spread = all.iter().step_by(all.len().div_ceil(QUERY_RUNS));
        spread.map(|run| format!("\"{run}\" ")).collect()
    }

    /// `None` unless `text` holds every word.
    pub fn preview(&self, text: &str) -> Option<Preview> {
        let folded = fold(text);
        let (first, others) = self.words.split_first()?;
        let start = folded.find(first)?;
        if !others.iter().all(|word| folded.contains(word)) {
            return None;
        }
        let hit = unfold(text, start..start + first.len());

        let before = text[..hit.start].char_indices().rev().nth(CHARS_BEFORE - 1);
        let from = before.map_or(0, |(at, _)| at);
        let after = text[hit.end..].char_indices().nth(CHARS_AFTER);
        let to = after.map_or(text.len(), |(at, _)| hit.end + at);
        let mut line = String::from(if from > 0 { "…" } else { "" });
        push_flat(&mut line, &text[from..hit.start]);
        let start = line.len();
        push_flat(&mut line, &text[hit.clone()]);
        let matched = start..line.len();
        push_flat(&mut line, &text[hit.end..to]);
        line.extend((to < text.len()).then_some('…'));
        Some(Preview { text: line, matched })
    }
}

/// The bytes of `text` that became `range` of its folded form.
fn unfold(text: &str, range: Range<usize>) -> Range<usize> {
    let (mut folded, mut start) = (String::new(), 0);
    for (at, c) in text.char_indices() {
        let before = folded.len();
        fold_char(c, &mut folded);
        if before <= range.start {
            start = at;
        } else if before >= range.end && folded.len() > before {
            return start..at;
        }
    }
    start..text.len()
}

fn push_flat(line: &mut String, text: &str) {
    for c in text.chars() {
        if !c.is_whitespace() && !c.is_control() {
            line.push(c);
        } else if !line.is_empty() && !line.ends_with(' ') {
            line.push(' ');
        }
    }
}
