use super::Scanner;

pub(crate) const THINK_OPEN: &str = "<think>";
pub(crate) const THINK_CLOSE: &str = "</think>";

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
    pub fn after(prompt: &str) -> Self {
        if prompt.trim_end().ends_with(THINK_OPEN) { Self::FreshReasoning } else { Self::Fresh }
    }

    pub fn continuing(reply: &str) -> Self {
        let is_open = reply.trim_start().starts_with(THINK_OPEN) && !reply.contains(THINK_CLOSE);
        if is_open { Self::MidReasoning } else { Self::MidAnswer }
    }

    pub fn follows_text(self) -> bool {
        matches!(self, Self::MidReasoning | Self::MidAnswer)
    }
}

/// Separates reasoning from the answer. Only a reply that begins with the tag has reasoning, so
/// an answer that mentions the tag keeps it.
pub(super) struct Splitter {
    state: State,
    /// Whether the current part has had no text yet, so that white space is only the tag's padding.
    after_tag: bool,
}

enum State {
    /// The reply so far is `blank` white space, then `begun` of the opening tag.
    Undecided {
        blank: String,
        begun: String,
    },
    Reasoning(Scanner),
    Answer,
}

impl State {
    fn reasoning() -> Self {
        Self::Reasoning(Scanner::new(&[THINK_CLOSE.to_owned()]))
    }
}

impl Splitter {
    pub fn new(opening: Opening) -> Self {
        let state = match opening {
            Opening::Fresh => State::Undecided { blank: String::new(), begun: String::new() },
            Opening::FreshReasoning | Opening::MidReasoning => State::reasoning(),
            Opening::MidAnswer => State::Answer,
        };
        Self { state, after_tag: opening == Opening::FreshReasoning }
    }

    /// The reasoning and the answer that `text` makes certain.
    pub fn push(&mut self, mut text: &str, is_last: bool) -> (String, String) {
        if self.after_tag {
            text = text.trim_start_matches(['\n', '\r']);
            self.after_tag = text.is_empty();
        }
        match &mut self.state {
            State::Answer => (String::new(), text.to_owned()),
            State::Reasoning(scanner) => match scanner.push(text, is_last) {
                (reasoning, None) => (reasoning, String::new()),
                (reasoning, Some(rest)) => (reasoning, self.enter(State::Answer, &rest, is_last).1),
            },
            State::Undecided { blank, begun } => {
                begun.push_str(text);
                blank.extend(begun.drain(..begun.len() - begun.trim_start().len()));
                if let Some(rest) = begun.strip_prefix(THINK_OPEN).map(str::to_owned) {
                    self.enter(State::reasoning(), &rest, is_last)
                } else if THINK_OPEN.starts_with(begun.as_str()) && !is_last {
                    Default::default()
                } else {
                    let answer = std::mem::take(blank) + begun;
                    self.state = State::Answer;
                    (String::new(), answer)
                }
            }
        }
    }

    fn enter(&mut self, state: State, rest: &str, is_last: bool) -> (String, String) {
        *self = Self { state, after_tag: true };
        self.push(rest, is_last)
    }
}
