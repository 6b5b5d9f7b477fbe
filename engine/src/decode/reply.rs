//! The host's side of a reply: what ends it, its text, and its timings.

use std::time::Instant;

use prompt::{ChatFormat, ReplyStream};
use protocol::{Event, FinishReason, Part, RequestId, Stats};

use crate::Result;

pub struct Reply<'a> {
    pub id: RequestId,
    pub text: ReplyStream,
    /// Knows the tokens that end the reply, if any do.
    pub end_tokens: Option<&'a ChatFormat>,
    pub limit: usize,
    pub stats: Stats,
    pub started: Instant,
    pub emit: &'a mut dyn FnMut(Event),
}

impl Reply<'_> {
    /// Tokens that may still come.
    pub fn room(&self) -> usize {
        self.limit - self.stats.reply_tokens
    }

    pub fn prefilled(&mut self, done: usize) {
        (self.emit)(Event::Prefill { id: self.id, done, total: self.stats.prompt_tokens });
    }

    /// Passes a token on, and says why the reply ends with it, if it does.
    pub fn push(&mut self, token: u32) -> Result<Option<FinishReason>> {
        let elapsed = self.started.elapsed();
        if self.end_tokens.is_some_and(|format| format.is_end(token)) {
            if self.stats.reply_tokens == 0 {
                self.stats.first_token = elapsed;
            }
            return Ok(Some(FinishReason::Stop));
        }
        self.stats.count_token(elapsed);
        (self.emit)(Event::Token { id: self.id, token });
        let pieces = self.text.push(token)?;
        self.say(pieces);
        Ok(if self.text.stopped() {
            Some(FinishReason::Stop)
        } else {
            (self.room() == 0).then_some(FinishReason::Length)
        })
    }

    /// Passes on the text that was held back in case more would follow.
    pub fn flush(&mut self) {
        let pieces = self.text.finish();
        self.say(pieces);
    }

    fn say(&mut self, pieces: Vec<(Part, String)>) {
        for (part, text) in pieces {
            (self.emit)(Event::Text { id: self.id, part, text });
        }
    }
}
