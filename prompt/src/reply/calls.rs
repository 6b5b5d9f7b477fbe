//! Takes tool calls out of an answer. A call is held until it is whole; a malformed one stays text.

use std::mem::take;

use protocol::{Tool, ToolCall};

use super::{call_forms, scanner::Markers};
use crate::markers::CallStyle;

/// How a call without an opener begins, white space aside. It has to be first in the answer.
const BARE_BEGINNINGS: [&str; 4] =
    ["{\"name\":", "[{\"name\":", "{\"type\":\"function\"", "[{\"type\":\"function\""];

pub(super) struct Calls {
    tools: Vec<Tool>,
    openers: Markers,
    /// The openers and the closer: the places where a call may have ended.
    ends: Markers,
    closer: String,
    state: State,
    /// The text that may yet be part of a call.
    held: String,
    /// White space, which is only padding if a call follows.
    blank: String,
    follows_call: bool,
}

#[derive(Clone, Copy)]
enum State {
    /// The answer so far could begin a call without an opener.
    Beginning,
    Text,
    /// What is held begins with an `opener` of this length, and has no end before `searched`.
    Call {
        opener: usize,
        searched: usize,
    },
}

impl Calls {
    /// `signed` gives a marker as it would appear in the text.
    pub fn new(style: &CallStyle, tools: &[Tool], signed: impl Fn(&str) -> String) -> Self {
        let openers = [&style.opener].into_iter().chain(style.other_openers);
        let openers: Vec<_> = openers.map(|opener| signed(opener)).collect();
        let closer = signed(style.closer);
        Self {
            tools: tools.to_vec(),
            openers: Markers::new(&openers),
            ends: Markers::new(&[openers, vec![closer.clone()]].concat()),
            closer,
            state: State::Beginning,
            held: String::new(),
            blank: String::new(),
            follows_call: false,
        }
    }

    /// The text that is surely no part of a call. Whole calls go to `found`.
    pub fn push(&mut self, text: &str, is_last: bool, found: &mut Vec<ToolCall>) -> String {
        let mut held = take(&mut self.held) + text;
        let (mut unread, mut answer) = (held.as_str(), String::new());
        while let Some(certain) = self.step(&mut unread, is_last, found) {
            let certain = if self.follows_call { certain.trim_start() } else { certain };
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
        held.drain(..held.len() - unread.len());
        self.held = held;
        answer
    }

    /// Takes a call or certain text from `unread`, and gives the text. `None` until there is more.
    fn step<'a>(
        &mut self,
        unread: &mut &'a str,
        is_last: bool,
        found: &mut Vec<ToolCall>,
    ) -> Option<&'a str> {
        let text = *unread;
        let certain = match self.state {
            State::Beginning => {
                let dense: String = text.chars().filter(|c| !c.is_whitespace()).take(32).collect();
                if BARE_BEGINNINGS.iter().any(|bare| dense.starts_with(bare)) {
                    self.state = State::Call { opener: 0, searched: 0 };
                } else if is_last || !BARE_BEGINNINGS.iter().any(|bare| bare.starts_with(&dense)) {
                    self.state = State::Text;
                } else {
                    return None;
                }
                0
            }
            State::Text => match self.openers.find(text) {
                Some(opener) => {
                    self.state = State::Call { opener: opener.len(), searched: opener.len() };
                    opener.start
                }
                None => Some(self.openers.certain(text, is_last)).filter(|&length| length > 0)?,
            },
            State::Call { opener, searched } => {
                let end = self.ends.find(&text[searched..]).map(|marker| searched + marker.end);
                if end.is_none() && !is_last {
                    let searched = searched + self.ends.certain(&text[searched..], is_last);
                    self.state = State::Call { opener, searched };
                    return None;
                }
                let is_whole = |rest: &str| is_last || Some(text.len() - rest.len()) < end;
                let read = call_forms::read(&text[opener..], &self.tools);
                match (read.filter(|(_, rest)| is_whole(rest)), end) {
                    (Some((calls, rest)), _) => {
                        found.extend(calls);
                        (self.state, self.follows_call) = (State::Text, true);
                        *unread = after_closer(rest, &self.closer);
                        return Some("");
                    }
                    // The closer may have been inside a string.
                    (None, Some(searched)) if !is_last => {
                        self.state = State::Call { opener, searched };
                        0
                    }
                    (None, _) => {
                        self.state = State::Text;
                        opener
                    }
                }
            }
        };
        *unread = &text[certain..];
        Some(&text[..certain])
    }
}

/// Models sometimes write a bracket too many, which is no answer.
fn after_closer<'a>(rest: &'a str, closer: &str) -> &'a str {
    let rest = rest.trim_start_matches(|c: char| c.is_whitespace() || "}];".contains(c));
    rest.strip_prefix(closer).unwrap_or(rest)
}
