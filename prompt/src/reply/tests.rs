//! However a reply's text is divided into tokens, it reads the same.

use fastrand::Rng;
use protocol::Tool;

use super::{Calls, Channels, Opening, ReasoningSplitter, Scanner};
use crate::{
    fuzz::{cases, pick, soup},
    markers::{CallStyle, Tags},
};

/// `text` in pieces of a few characters, and an empty last one as at a reply's end.
fn pieces<'a>(random: &mut Rng, mut text: &'a str) -> Vec<(&'a str, bool)> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let piece;
        (piece, text) = text.split_at(text.ceil_char_boundary(random.usize(..8)));
        pieces.push((piece, false));
    }
    pieces.push(("", true));
    pieces
}

fn tools() -> [Tool; 1] {
    [Tool { name: "f".to_owned(), description: None, parameters: None, strict: false }]
}

#[test]
fn a_scanner_stops_at_the_marker_that_ends_first() {
    let (mut random, kinds) = (Rng::with_seed(1), ["a", "b", "é", "è"]);
    for _ in 0..cases(2000) {
        let markers = [(); 3].map(|()| soup(&mut random, &kinds, 4));
        let text = soup(&mut random, &kinds, 20);
        let places = markers.iter().filter(|marker| !marker.is_empty());
        let places = places.filter_map(|one| text.find(one).map(|at| (at + one.len(), at)));
        let first = places.min().map(|(_, start)| start);

        let (mut scanner, mut before) = (Scanner::new(&markers), String::new());
        let is_found = pieces(&mut random, &text).into_iter().any(|(piece, is_last)| {
            let (certain, rest) = scanner.push(piece, is_last);
            before += &certain;
            rest.is_some()
        });
        let want = (first.is_some(), &text[..first.unwrap_or(text.len())]);
        assert_eq!((is_found, before.as_str()), want, "{markers:?} in {text}");
    }
}

#[test]
fn reasoning_is_the_same_in_any_pieces() {
    let kinds = ["<think>", "</think>", "<r>", "</r>", "</th", "<", "\n", " ", "é", "a"];
    let openings =
        [Opening::Fresh, Opening::FreshReasoning, Opening::MidReasoning, Opening::MidAnswer];
    let mut random = Rng::with_seed(2);
    for _ in 0..cases(2000) {
        let (text, opening) = (soup(&mut random, &kinds, 8), *pick(&mut random, &openings));
        let tags = Tags { answer: random.bool().then_some(["<r>", "</r>"]), ..Tags::THINK };
        let new = || ReasoningSplitter::new(opening, tags, str::to_owned);
        let (whole, mut splitter) = (new().push(&text, true), new());
        let streamed = pieces(&mut random, &text).into_iter();
        let streamed = streamed.map(|(piece, is_last)| splitter.push(piece, is_last));
        assert_eq!(streamed.collect::<(String, String)>(), whole, "{text:?}");
        let letters = |text: &str| text.matches(['é', 'a']).count();
        assert_eq!(letters(&whole.0) + letters(&whole.1), letters(&text), "{text:?}");
    }
}

#[test]
fn channels_give_each_message_to_its_part() {
    let kinds = ["<|", "end", "<|channel|>", "<|message|>", " to=functions.f", "\n", "é", "{"];
    let mut random = Rng::with_seed(3);
    for _ in 0..cases(1000) {
        let (mut parts, mut calls, mut messages) = ([vec![], vec![]], 0, Vec::new());
        for _ in 0..random.usize(1..5) {
            let (kind, mut body) = (random.usize(..3), soup(&mut random, &kinds, 6));
            match parts.get_mut(kind) {
                Some(part) => part.push(body.clone()),
                None => (body, calls) = (r#"{"a": 1}"#.to_owned(), calls + 1),
            }
            let channel = ["analysis", "final", "commentary to=functions.f json"][kind];
            messages.push(format!("<|channel|>{channel}<|message|>{body}"));
        }
        let text = messages.join("<|end|><|start|>assistant");
        let mut channels = Channels::new(Opening::Fresh, &tools(), str::to_owned);
        let mut found = Vec::new();
        let streamed = pieces(&mut random, &text).into_iter();
        let streamed = streamed.map(|(piece, is_last)| channels.push(piece, is_last, &mut found));
        let streamed: (String, String) = streamed.collect();
        assert_eq!(streamed, parts.map(|part| part.join("\n\n")).into(), "{text:?}");
        assert_eq!(found.len(), calls, "{text:?}");
    }
}

#[test]
fn calls_are_the_same_in_any_pieces_and_without_one_no_text_is_lost() {
    let call = r#"<tool_call>{"name": "f", "arguments": {"a": "</tool_call>"}}</tool_call>"#;
    let kinds = [call, "<tool_call>", "</tool_call>", "<tool_", "{\"name\":", "\n", " ", "é", "["];
    let mut random = Rng::with_seed(4);
    for _ in 0..cases(2000) {
        let text = soup(&mut random, &kinds, 8);
        let read = |pieces: Vec<(&str, bool)>| {
            let mut calls = Calls::new(&CallStyle::HERMES, &tools(), str::to_owned);
            let mut found = Vec::new();
            let answer =
                pieces.into_iter().map(|(piece, last)| calls.push(piece, last, &mut found));
            (answer.collect::<String>(), found.len())
        };
        let whole = read(vec![(&text, true)]);
        assert_eq!(read(pieces(&mut random, &text)), whole, "{text:?}");
        assert_eq!(whole.1, text.matches(call).count(), "{text:?}");
        assert!(whole.1 > 0 || whole.0 == text, "{text:?}");
    }
}
