//! Chunked prefill, then the decode loop. A decode step either checks drafted tokens, or is followed at
//! once by one step of lookahead, built on its unread token so that the backend never waits for the host.
//!
//! Nothing here cleans up. However the loop ends, `recovery` takes the speculative position back.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use kernels::Sampler;
use mlx_bridge::Array;
use protocol::FinishReason;

use super::{
    Decoder,
    drill::{Drill, Step},
    reply::Reply,
    step::InFlight,
};
use crate::{
    Result,
    backend::{Backend, Mark},
};

/// Reading ahead gives way only between chunks, so that none of its work is lost. Its chunks are this
/// much shorter.
const READ_AHEAD_DIVISOR: usize = 4;

pub struct Run<'a, B: Backend> {
    pub decoder: &'a mut Decoder<B>,
    pub reply: Reply<'a>,
    pub drill: Drill,
    pub sampler: Sampler,
    cancel: &'a Arc<AtomicBool>,
    /// The cache after the last step whose token was read.
    pub confirmed: Mark,
    /// The cache after the last step that is sure to run to its end, unless it fails.
    pub scheduled: Mark,
    /// Whether the loop ended in the middle of building a step, which spoils nothing.
    pub building: bool,
}

impl<'a, B: Backend> Run<'a, B> {
    pub fn new(
        decoder: &'a mut Decoder<B>,
        reply: Reply<'a>,
        sampler: Sampler,
        drill: Drill,
        cancel: &'a Arc<AtomicBool>,
    ) -> Self {
        let start = decoder.cache.checkpoint();
        Self {
            decoder,
            reply,
            drill,
            sampler,
            cancel,
            confirmed: start,
            scheduled: start,
            building: false,
        }
    }

    pub fn answer(&mut self) -> Result<FinishReason> {
        let Some(first) = self.prefill(B::PREFILL_CHUNK, Some(self.cancel))? else {
            return Ok(FinishReason::Cancelled);
        };
        if self.reply.room() == 0 {
            return Ok(FinishReason::Length);
        }
        // Before priming, since scheduling can block for most of a step.
        match self.accept(&[first])? {
            Some(reason) => Ok(reason),
            None => self.decode(),
        }
    }

    pub fn read_ahead(&mut self) -> Result<FinishReason> {
        if self.prefill(B::PREFILL_CHUNK / READ_AHEAD_DIVISOR, None)?.is_none() || self.cancelled()
        {
            return Ok(FinishReason::Cancelled);
        }
        self.decoder.drafter.read_ahead(&self.decoder.tokens, &self.sampler)?;
        Ok(FinishReason::Length)
    }

    /// Feeds what the cache lacks of the prompt, and returns the first token, unless cancelled.
    fn prefill(
        &mut self,
        chunk: usize,
        interrupt: Option<&Arc<AtomicBool>>,
    ) -> Result<Option<u32>> {
        let mut first = None;
        let (cached, total) = (self.confirmed.position(), self.decoder.tokens.len());
        for (index, start) in (cached..total).step_by(chunk).enumerate() {
            self.reply.prefilled(start);
            let tokens = &self.decoder.tokens[start..total.min(start + chunk)];
            let tokens = Array::try_from_slice(tokens, &[tokens.len()])?;
            let flight = self.launch(Step::Prefill(index), tokens, interrupt.cloned())?;
            let before = self.confirmed;
            first = self.read(flight, &[])?.pop();
            if self.cancelled() {
                if interrupt.is_some() {
                    // The chunk may have been cut short.
                    (self.confirmed, self.scheduled) = (before, before);
                }
                return Ok(None);
            }
        }
        self.reply.prefilled(total);
        Ok(first)
    }

    /// At the top of each round, the last accepted token is the next to be fed, or is in `ahead`.
    fn decode(&mut self) -> Result<FinishReason> {
        self.decoder.drafter.record_prefill(self.reply.stats.first_token);
        let mut ahead: Option<InFlight> = None;
        let mut last_read = Instant::now();
        while !self.cancelled() {
            let (index, room) = (self.reply.stats.reply_tokens - 1, self.reply.room());
            let Decoder { drafter, tokens, .. } = &mut *self.decoder;
            let plan = drafter.plan(tokens, room - 1, ahead.is_some(), &self.sampler)?;
            let fed: Vec<u32> = tokens.last().copied().into_iter().chain(plan.checked()).collect();
            let current = match ahead.take() {
                Some(flight) => flight,
                None => {
                    let step = Step::Decode { index, rows: fed.len() };
                    self.launch(step, Array::try_from_slice(&fed, &[fed.len()])?, None)?
                }
            };
            if fed.len() == 1 && room > 1 && !plan.wants_next {
                let step = Step::Decode { index: index + 1, rows: 1 };
                ahead = Some(self.launch(step, current.tokens.clone(), None)?);
            }

            let began = current.launched.max(last_read);
            let tokens = self.read(current, &fed[1..])?;
            last_read = Instant::now();
            self.decoder.drafter.record(&plan, &tokens, last_read - began);
            if let Some(reason) = self.accept(&tokens)? {
                return Ok(reason);
            }
        }
        Ok(FinishReason::Cancelled)
    }

    /// Says why the reply ends, if it does. A token that stops it does not join the sequence.
    fn accept(&mut self, tokens: &[u32]) -> Result<Option<FinishReason>> {
        for &token in tokens {
            let ending = self.reply.push(token)?;
            if ending != Some(FinishReason::Stop) {
                self.decoder.tokens.push(token);
            }
            if ending.is_some() {
                return Ok(ending);
            }
        }
        Ok(None)
    }

    fn cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }
}
