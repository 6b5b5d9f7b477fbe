//! A reply's tokens to text: whole characters, then reasoning and tool calls apart from the answer,
//! then stops.

pub(crate) mod call_forms;
mod calls;
mod channels;
mod detokenizer;
mod literal;
mod reasoning;
mod scanner;
#[cfg(test)]
mod tests;

use protocol::{Part, ToolCall, Tools};

pub(crate) use self::reasoning::Opening;
pub use self::reasoning::ReasoningSplitter;
use self::{calls::Calls, channels::Channels, detokenizer::Detokenizer, scanner::Scanner};
use crate::{
    PromptError,
    markers::{self, Dialect, Reasoning},
    vocabulary::Vocabulary,
};

/// What a prompt leads its reply to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Expected {
    pub opening: Opening,
    pub dialect: Dialect,
    /// Has only the tools that the model may call.
    pub tools: Tools,
}

impl Expected {
    pub fn plain(opening: Opening) -> Self {
        Self { opening, dialect: Dialect::PLAIN, tools: Tools::default() }
    }
}

/// Gives out each piece of text once no later token can change it.
pub struct ReplyStream {
    detokenizer: Detokenizer,
    parts: Parts,
    /// Watches the answer only, so that a stop string in the reasoning leaves an answer to read.
    stops: Scanner,
    stopped: bool,
    single_call: bool,
    /// Those that have not been taken.
    calls: Vec<ToolCall>,
    called: bool,
}

enum Parts {
    Tags(ReasoningSplitter, Option<Calls>),
    Channels(Channels),
}

impl ReplyStream {
    pub(crate) fn new(vocabulary: &Vocabulary, expected: &Expected, stop: &[String]) -> Self {
        let Expected { opening, dialect, ref tools } = *expected;
        let signed = |marker: &str| vocabulary.signed(marker);
        let parts = match dialect.reasoning {
            Reasoning::Channels => Parts::Channels(Channels::new(opening, &tools.offered, signed)),
            Reasoning::Tags(tags) => {
                let style = dialect.calls.filter(|_| !tools.offered.is_empty());
                let calls = style.map(|style| Calls::new(style, &tools.offered, signed));
                Parts::Tags(ReasoningSplitter::new(opening, tags, signed), calls)
            }
        };
        Self {
            detokenizer: Detokenizer::new(vocabulary, opening.follows_text()),
            parts,
            stops: Scanner::new(stop),
            stopped: false,
            single_call: tools.single_call,
            calls: Vec::new(),
            called: false,
        }
    }

    pub fn push(&mut self, token: u32) -> Result<Vec<(Part, String)>, PromptError> {
        let text = self.detokenizer.push(token)?;
        Ok(self.pass_on(&text, false))
    }

    /// The text that was held back in case more would follow. It may complete a call too.
    pub fn finish(&mut self) -> Vec<(Part, String)> {
        let text = self.detokenizer.finish();
        self.pass_on(&text, true)
    }

    /// The tool calls that have become whole since it was last asked.
    pub fn take_calls(&mut self) -> Vec<ToolCall> {
        std::mem::take(&mut self.calls)
    }

    /// Whether the reply has called any tool.
    pub fn called(&self) -> bool {
        self.called
    }

    /// Whether a stop string, or the one call that was allowed, has ended the reply.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    pub fn in_reasoning(&self) -> bool {
        match &self.parts {
            Parts::Tags(splitter, _) => splitter.in_reasoning(),
            Parts::Channels(channels) => channels.in_reasoning(),
        }
    }

    fn pass_on(&mut self, text: &str, is_last: bool) -> Vec<(Part, String)> {
        if self.stopped {
            return Vec::new();
        }
        let mut found = Vec::new();
        let (mut reasoning, mut answer) = match &mut self.parts {
            Parts::Channels(channels) => channels.push(text, is_last, &mut found),
            Parts::Tags(splitter, None) => splitter.push(text, is_last),
            Parts::Tags(splitter, Some(calls)) => {
                let (reasoning, answer) = splitter.push(text, is_last);
                (reasoning, calls.push(&answer, is_last, &mut found))
            }
        };
        for text in [&mut reasoning, &mut answer] {
            text.retain(|character| !markers::is_sign(character));
        }
        let is_done = self.single_call && !found.is_empty();
        let (answer, stop) = self.stops.push(&answer, is_last || is_done);
        self.stopped = stop.is_some() || is_done;
        self.called |= !found.is_empty();
        self.calls.extend(found.into_iter().take(if is_done { 1 } else { usize::MAX }));
        let parts = [(Part::Reasoning, reasoning), (Part::Answer, answer)];
        parts.into_iter().filter(|(_, text)| !text.is_empty()).collect()
    }
}
