//! A job that has a cache: its part in a step, and how much of that cache can be trusted.

use std::ops::Range;

use kernels::PENALTY_WINDOW;
use mlx_bridge::{Array, try_concatenate};
use protocol::FinishReason;

use super::job::Job;
use crate::{
    Result,
    backend::{Backend, Cache, Draw},
    report::Outbox,
};

pub struct Run<B: Backend> {
    pub job: Job,
    /// A prefix of the job's tokens, and what the steps in flight add.
    pub cache: Cache<B::Kv>,
    /// Whether its prefill is done.
    pub decoding: bool,
    /// Whether it is in a step that is being built or has not been read.
    pub in_step: bool,
    /// The positions after the last step whose token was read.
    pub confirmed: usize,
    /// The positions after the last step that is sure to run to its end, unless it fails.
    pub scheduled: usize,
    /// Set once it has its last token. It ends when nothing is in flight.
    pub ending: Option<Result<FinishReason>>,
}

impl<B: Backend> Run<B> {
    pub fn new(job: Job, cache: Cache<B::Kv>) -> Self {
        let held = cache.checkpoint().position();
        Self {
            job,
            cache,
            decoding: false,
            in_step: false,
            confirmed: held,
            scheduled: held,
            ending: None,
        }
    }

    pub fn position(&self) -> usize {
        self.cache.checkpoint().position()
    }

    /// The tokens that the cache lacks. After a rollback to an earlier state, that is more than one.
    pub fn unfed(&self) -> &[u32] {
        self.job.tokens.get(self.position()..).unwrap_or_default()
    }

    pub fn goes_on(&self) -> bool {
        self.ending.is_none() && !self.job.is_cancelled()
    }

    /// Goes back to the latest state that holds no more than `positions`.
    pub fn roll_back(&mut self, positions: usize) {
        self.cache.rollback(self.cache.checkpoint_within(positions));
        (self.confirmed, self.scheduled) = (self.position(), self.position());
    }

    /// It will prefill again, from its tokens.
    pub fn lose_cache(&mut self, backend: &B) {
        (self.cache, self.decoding) = (backend.new_cache(), false);
        (self.confirmed, self.scheduled) = (0, 0);
    }

    /// How to pick after each `wanted` row of `fed`, of which the last are the `guesses`.
    pub fn draws(&self, fed: &Array, wanted: Range<usize>, guesses: &[u32]) -> Result<Vec<Draw>> {
        let Job { tokens, picker, .. } = &self.job;
        let start = self.position();
        let mut history = None;
        if picker.sampler.repetition_penalty != 1.0 {
            let earlier = &tokens[start.saturating_sub(PENALTY_WINDOW)..start];
            let earlier = Array::try_from_slice(earlier, &[earlier.len()])?;
            history = Some(try_concatenate(&[earlier, fed.clone()], 0)?);
        }
        // A row without a mask follows a guess that cannot be sampled, so it is never used.
        let masks = picker.grammar.as_ref().map_or_else(Vec::new, |it| it.allowed_along(guesses));
        let draw = |(guessed, row): (usize, usize)| {
            let recent = history.as_ref().map(|history| {
                let end = history.rows() - fed.rows() + row + 1;
                history.try_slice(0, end.saturating_sub(PENALTY_WINDOW)..end)
            });
            let reply = tokens[self.job.prompt_tokens()..].iter().chain(&guesses[..guessed]);
            Ok(Draw {
                sampler: picker.sampler,
                position: start + row + 1,
                recent: recent.transpose()?,
                offsets: picker.offsets(reply.copied(), masks.get(guessed))?,
            })
        };
        wanted.enumerate().map(draw).collect()
    }

    /// Says why the reply ends, if it does. A token that stops it does not join the sequence.
    pub fn accept(&mut self, tokens: &[u32], out: &mut Outbox) -> Result<Option<FinishReason>> {
        let job = &mut self.job;
        if job.reading_ahead || job.reply.room() == 0 {
            return Ok(Some(FinishReason::Length));
        }
        for &token in tokens {
            let ending = job.reply.push(token, out)?;
            if ending != Some(FinishReason::Stop) {
                job.tokens.push(token);
            }
            if ending.is_some() {
                return Ok(ending);
            }
            job.picker.grammar.as_mut().map(|grammar| grammar.follow(token)).transpose()?;
        }
        Ok(None)
    }
}
