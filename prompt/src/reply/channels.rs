//! gpt-oss's replies: `<|channel|>analysis<|message|>…<|end|><|start|>assistant<|channel|>final…`.

use std::mem::take;

use protocol::{Part, Tool, ToolCall};

use super::{Opening, Scanner, call_forms};
use crate::markers::{self, CHANNEL, END, MESSAGE, START};

/// A model that writes this much without ending its header is answering without one.
const LONGEST_HEADER: usize = 256;

pub(super) struct Channels {
    tools: Vec<Tool>,
    header_end: [String; 1],
    message_ends: [String; 2],
    state: State,
    scanner: Scanner,
    /// A header, or the arguments of a call.
    held: String,
    /// The parts that have had a message, so that the next one needs a break before it.
    begun: Vec<Part>,
}

#[derive(PartialEq)]
enum State {
    Header,
    Text(Part),
    Call(String),
}

impl Channels {
    pub fn new(opening: Opening, tools: &[Tool], signed: impl Fn(&str) -> String) -> Self {
        let mut channels = Self {
            tools: tools.to_vec(),
            header_end: [signed(MESSAGE)],
            message_ends: [END, START].map(signed),
            state: State::Header,
            scanner: Scanner::new(&[]),
            held: String::new(),
            begun: Vec::new(),
        };
        channels.enter(if opening.follows_text() {
            State::Text(Part::Answer)
        } else {
            State::Header
        });
        channels
    }

    pub fn in_reasoning(&self) -> bool {
        self.state == State::Text(Part::Reasoning)
    }

    /// The reasoning and the answer that `text` makes certain. Whole calls go to `found`.
    pub fn push(
        &mut self,
        text: &str,
        is_last: bool,
        found: &mut Vec<ToolCall>,
    ) -> (String, String) {
        let (mut reasoning, mut answer) = (String::new(), String::new());
        let mut say = |part, text: &str| match part {
            Part::Reasoning => reasoning.push_str(text),
            Part::Answer => answer.push_str(text),
        };
        let mut unread = Some(text.to_owned());
        while let Some(text) = unread {
            let certain;
            (certain, unread) = self.scanner.push(&text, is_last);
            let has_ended = unread.is_some();
            match &self.state {
                State::Text(part) => say(*part, &certain),
                _ => self.held.push_str(&certain),
            }
            match &self.state {
                State::Header if has_ended => {
                    let state = addressed(&take(&mut self.held));
                    if let State::Text(part) = state {
                        say(part, if self.begun.contains(&part) { "\n\n" } else { "" });
                    }
                    self.enter(state);
                }
                State::Header if self.held.len() > LONGEST_HEADER || is_last => {
                    let held = take(&mut self.held);
                    let is_cut_off =
                        markers::split(&held, CHANNEL).is_some() || !self.begun.is_empty();
                    if !(is_last && is_cut_off) {
                        say(Part::Answer, &held);
                    }
                    self.enter(State::Text(Part::Answer));
                }
                State::Call(name) if has_ended || is_last => {
                    let arguments = take(&mut self.held);
                    match call_forms::with_name(name, &arguments, &self.tools) {
                        Some(call) => found.push(call),
                        None => say(Part::Answer, &arguments),
                    }
                    self.enter(State::Header);
                }
                State::Text(_) if has_ended => self.enter(State::Header),
                _ => {}
            }
        }
        (reasoning, answer)
    }

    fn enter(&mut self, state: State) {
        let ends = if state == State::Header { &self.header_end[..] } else { &self.message_ends };
        self.scanner = Scanner::new(ends);
        if let State::Text(part) = state
            && !self.begun.contains(&part)
        {
            self.begun.push(part);
        }
        self.state = state;
    }
}

/// The recipient may stand before or after the channel.
fn addressed(header: &str) -> State {
    if let Some((_, recipient)) = header.split_once("to=functions.") {
        let mut words =
            recipient.split(|c: char| c.is_whitespace() || c == '<' || markers::is_sign(c));
        return State::Call(words.next().unwrap_or_default().to_owned());
    }
    let is_analysis =
        markers::split(header, CHANNEL).is_some_and(|(_, name)| name.starts_with("analysis"));
    State::Text(if is_analysis { Part::Reasoning } else { Part::Answer })
}
