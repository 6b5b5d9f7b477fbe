use std::mem::take;

use super::Scanner;
use crate::markers::{Reasoning, Tags};

/// Where the prompt leaves the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    Fresh,
    /// The template has opened the reasoning itself.
    FreshReasoning,
    MidReasoning,
    MidAnswer,
}

impl Opening {
    pub fn after(prompt: &str, reasoning: Reasoning) -> Self {
        match reasoning {
            Reasoning::Tags(tags) if prompt.trim_end().ends_with(tags.open) => Self::FreshReasoning,
            _ => Self::Fresh,
        }
    }

    pub fn continuing(reply: &str, reasoning: Reasoning) -> Self {
        let is_open =
            |tags: Tags| reply.trim_start().starts_with(tags.open) && !reply.contains(tags.close);
        match reasoning {
            Reasoning::Tags(tags) if is_open(tags) => Self::MidReasoning,
            _ => Self::MidAnswer,
        }
    }

    pub fn follows_text(self) -> bool {
        matches!(self, Self::MidReasoning | Self::MidAnswer)
    }

    pub fn is_reasoning(self) -> bool {
        matches!(self, Self::FreshReasoning | Self::MidReasoning)
    }
}

/// Separates reasoning from the answer. Only a reply that begins with the tag has reasoning, so
/// an answer that mentions the tag keeps it.
pub struct ReasoningSplitter {
    /// The opening and closing tag of the reasoning, and then of the answer if it has any.
    pairs: Vec<[String; 2]>,
    /// The pair that the text is before or inside.
    pair: usize,
    state: State,
    /// Whether there has been no text since a tag, so that line ends are only its padding.
    after_tag: bool,
}

enum State {
    /// The text so far is `blank` white space, then `begun` of the opening tag.
    Before {
        blank: String,
        begun: String,
    },
    Inside(Scanner),
    Answer,
}

/// For plain text with `<think>` tags.
impl Default for ReasoningSplitter {
    fn default() -> Self {
        Self::new(Opening::Fresh, Tags::THINK, str::to_owned)
    }
}

impl ReasoningSplitter {
    /// `signed` gives a tag as it would appear in the text.
    pub(super) fn new(opening: Opening, tags: Tags, signed: impl Fn(&str) -> String) -> Self {
        let pairs = [[tags.open, tags.close]].into_iter().chain(tags.answer);
        let pairs: Vec<_> = pairs.map(|pair| pair.map(&signed)).collect();
        let state = match opening {
            Opening::Fresh => State::Before { blank: String::new(), begun: String::new() },
            Opening::MidAnswer => State::Answer,
            _ => State::Inside(Scanner::new(&pairs[0][1..])),
        };
        Self { pairs, pair: 0, state, after_tag: opening == Opening::FreshReasoning }
    }

    pub(super) fn in_reasoning(&self) -> bool {
        self.pair == 0 && matches!(self.state, State::Inside(_))
    }

    /// The reasoning and the answer that `text` makes certain.
    pub fn push(&mut self, mut text: &str, is_last: bool) -> (String, String) {
        if self.after_tag {
            text = text.trim_start_matches(['\n', '\r']);
            self.after_tag = text.is_empty();
        }
        match &mut self.state {
            State::Answer => (String::new(), text.to_owned()),
            State::Inside(scanner) => {
                let (inside, rest) = scanner.push(text, is_last);
                let is_reasoning = self.pair == 0;
                let after = rest.map_or(String::new(), |rest| {
                    self.pair += 1;
                    let before = State::Before { blank: String::new(), begun: String::new() };
                    let next = if self.pair < self.pairs.len() { before } else { State::Answer };
                    self.enter(next, &rest, is_last).1
                });
                if is_reasoning { (inside, after) } else { (String::new(), inside + &after) }
            }
            State::Before { blank, begun } => {
                let [open, close] = &self.pairs[self.pair];
                begun.push_str(text);
                blank.extend(begun.drain(..begun.len() - begun.trim_start().len()));
                if let Some(rest) = begun.strip_prefix(open).map(str::to_owned) {
                    let inside = State::Inside(Scanner::new(std::slice::from_ref(close)));
                    self.enter(inside, &rest, is_last)
                } else if open.starts_with(begun.as_str()) && !is_last {
                    Default::default()
                } else {
                    let answer = take(blank) + begun;
                    self.state = State::Answer;
                    (String::new(), answer)
                }
            }
        }
    }

    fn enter(&mut self, state: State, rest: &str, is_last: bool) -> (String, String) {
        (self.state, self.after_tag) = (state, true);
        self.push(rest, is_last)
    }
}
