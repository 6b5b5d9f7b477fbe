//! A reply's tokens to text: whole characters, then reasoning apart from the answer, then stops.

mod detokenizer;
mod reasoning;
mod scanner;

use protocol::Part;

pub(crate) use self::reasoning::{Opening, THINK_CLOSE, THINK_OPEN};
use self::{detokenizer::Detokenizer, reasoning::Splitter, scanner::Scanner};
use crate::{PromptError, vocabulary::Vocabulary};

/// Gives out each piece of text once no later token can change it.
pub struct ReplyStream {
    detokenizer: Detokenizer,
    splitter: Splitter,
    /// Watches the answer only, so that a stop string in the reasoning leaves an answer to read.
    stops: Scanner,
    stopped: bool,
}

impl ReplyStream {
    pub(crate) fn new(vocabulary: &Vocabulary, opening: Opening, stop: &[String]) -> Self {
        Self {
            detokenizer: Detokenizer::new(vocabulary, opening.follows_text()),
            splitter: Splitter::new(opening),
            stops: Scanner::new(stop),
            stopped: false,
        }
    }

    pub fn push(&mut self, token: u32) -> Result<Vec<(Part, String)>, PromptError> {
        let text = self.detokenizer.push(token)?;
        Ok(self.pass_on(&text, false))
    }

    /// Whether a stop string has ended the reply.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    /// The text that was held back in case more would follow.
    pub fn finish(&mut self) -> Vec<(Part, String)> {
        let text = self.detokenizer.finish();
        self.pass_on(&text, true)
    }

    fn pass_on(&mut self, text: &str, is_last: bool) -> Vec<(Part, String)> {
        if self.stopped {
            return Vec::new();
        }
        let (reasoning, answer) = self.splitter.push(text, is_last);
        let (answer, after_stop) = self.stops.push(&answer, is_last);
        self.stopped = after_stop.is_some();
        let parts = [(Part::Reasoning, reasoning), (Part::Answer, answer)];
        parts.into_iter().filter(|(_, text)| !text.is_empty()).collect()
    }
}
