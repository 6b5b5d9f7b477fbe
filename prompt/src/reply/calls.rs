//! Takes tool calls out of an answer. A call is held until it is whole; a malformed one stays text.

use std::mem::take;

use protocol::{Tool, ToolCall};

use super::{Scanner, call_forms};
use crate::{markers::CallStyle, vocabulary::Vocabulary};

/// How a call without an opener begins, white space aside. It has to be first in the answer.
const BARE_BEGINNINGS: [&str; 4] =
    ["{\"name\":", "[{\"name\":", "{\"type\":\"function\"", "[{\"type\":\"function\""];

pub(super) struct Calls {
    tools: Vec<Tool>,
    openers: Vec<String>,
    closer: String,
    state: State,
    /// White space, which is only padding if a call follows.
    blank: String,
    follows_call: bool,
}

enum State {
    /// The answer so far could begin a call without an opener.
    Beginning(String),
    Text(Scanner),
    Call {
        opener: String,
        body: String,
        /// Finds the places where the call may have ended.
        ends: Scanner,
    },
}

impl Calls {
    pub fn new(style: &CallStyle, tools: &[Tool], vocabulary: &Vocabulary) -> Self {
        let openers = [style.opener].into_iter().chain(style.other_openers.iter().copied());
        Self {
            tools: tools.to_vec(),
            openers: openers.map(|opener| vocabulary.signed(opener)).collect(),
            closer: vocabulary.signed(style.closer),
            state: State::Beginning(String::new()),
            blank: String::new(),
            follows_call: false,
        }
    }

    /// The text that is surely no part of a call. Whole calls go to `found`.
    pub fn push(&mut self, text: &str, is_last: bool, found: &mut Vec<ToolCall>) -> String {
        let mut answer = String::new();
        let mut unread = Some(text.to_owned());
        while let Some(text) = unread {
            let certain;
            (certain, unread) = self.step(&text, is_last, found);
            let certain = if self.follows_call { certain.trim_start() } else { &certain };
            let words = certain.trim_end();
            if !words.is_empty() {
                answer.extend([take(&mut self.blank).as_str(), words]);
                self.follows_call = false;
            }
            self.blank.push_str(&certain[words.len()..]);
        }
        if is_last && !self.follows_call {
            answer.push_str(&take(&mut self.blank));
        }
        answer
    }

    /// Certain text and, after a change of state, the text that the new state has to read.
    fn step(
        &mut self,
        text: &str,
        is_last: bool,
        found: &mut Vec<ToolCall>,
    ) -> (String, Option<String>) {
        match &mut self.state {
            State::Beginning(begun) => {
                begun.push_str(text);
                let dense: String = begun.chars().filter(|c| !c.is_whitespace()).take(32).collect();
                let is_call = BARE_BEGINNINGS.iter().any(|bare| dense.starts_with(bare));
                let may_be = BARE_BEGINNINGS.iter().any(|bare| bare.starts_with(&dense));
                if may_be && !is_call && !is_last {
                    return (String::new(), None);
                }
                let begun = take(begun);
                self.state = if is_call { self.in_call(String::new()) } else { self.in_text() };
                (String::new(), Some(begun))
            }
            State::Text(scanner) => match scanner.push(text, is_last) {
                (before, None) => (before, None),
                (before, Some(hit)) => {
                    self.state = self.in_call(hit.marker);
                    (before, Some(hit.rest))
                }
            },
            State::Call { opener, body, ends } => {
                body.push_str(text);
                if ends.push(text, is_last).1.is_none() && !is_last {
                    return (String::new(), None);
                }
                let (certain, rest) = match call_forms::read(body, &self.tools) {
                    Some((calls, rest)) => {
                        found.extend(calls);
                        self.follows_call = true;
                        (String::new(), after_closer(rest, &self.closer).to_owned())
                    }
                    None if is_last => (take(opener), take(body)),
                    // The closer may have been inside a string.
                    None => return (String::new(), None),
                };
                self.state = self.in_text();
                (certain, Some(rest))
            }
        }
    }

    fn in_text(&self) -> State {
        State::Text(Scanner::new(&self.openers))
    }

    fn in_call(&self, opener: String) -> State {
        let ends = [self.openers.as_slice(), std::slice::from_ref(&self.closer)].concat();
        State::Call { opener, body: String::new(), ends: Scanner::new(&ends) }
    }
}

/// Models sometimes write a bracket too many, which is no answer.
fn after_closer<'a>(rest: &'a str, closer: &str) -> &'a str {
    let rest = rest.trim_start_matches(|c: char| c.is_whitespace() || "}];".contains(c));
    rest.strip_prefix(closer).unwrap_or(rest)
}
