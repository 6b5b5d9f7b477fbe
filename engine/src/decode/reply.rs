//! The host's side of a reply: what ends it, its text, and its timings.

use std::{sync::Arc, time::Instant};

use prompt::{ChatFormat, ReplyStream};
use protocol::{Event, FinishReason, Part, RequestId, Stats};

use crate::{Result, report::Outbox};

pub struct Reply {
    pub id: RequestId,
    pub text: ReplyStream,
    /// Knows the tokens that end the reply, if any do.
    pub end_tokens: Option<Arc<ChatFormat>>,
    pub limit: usize,
    pub stats: Stats,
    pub started: Instant,
}

impl Reply {
    /// Tokens that may still come.
    pub fn room(&self) -> usize {
        self.limit - self.stats.reply_tokens
    }

    pub fn prefilled(&self, done: usize, out: &mut Outbox) {
        if self.stats.reply_tokens == 0 {
            out.send(Event::Prefill { id: self.id, done, total: self.stats.prompt_tokens });
        }
    }

    /// Passes a token on, and says why the reply ends with it, if it does.
    pub fn push(&mut self, token: u32, out: &mut Outbox) -> Result<Option<FinishReason>> {
        let elapsed = self.started.elapsed();
        if self.end_tokens.as_ref().is_some_and(|format| format.is_end(token)) {
            if self.stats.reply_tokens == 0 {
                self.stats.first_token = elapsed;
            }
            return Ok(Some(FinishReason::Stop));
        }
        self.stats.count_token(elapsed);
        out.send(Event::Token { id: self.id, token });
        let pieces = self.text.push(token)?;
        self.say(pieces, out);
        Ok(if self.text.stopped() {
            Some(FinishReason::Stop)
        } else {
            (self.room() == 0).then_some(FinishReason::Length)
        })
    }

    /// Passes on the text that was held back in case more would follow.
    pub fn flush(&mut self, out: &mut Outbox) {
        let pieces = self.text.finish();
        self.say(pieces, out);
    }

    fn say(&mut self, pieces: Vec<(Part, String)>, out: &mut Outbox) {
        for (part, text) in pieces {
            out.send(Event::Text { id: self.id, part, text });
        }
        for call in self.text.take_calls() {
            out.send(Event::ToolCall { id: self.id, call });
        }
    }
}
