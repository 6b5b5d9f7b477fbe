//! Chunked prefill, then decode with one step of lookahead: the next step is built on a token that has
//! not been read yet, so the backend never waits for the host.
//!
//! Nothing here cleans up. However the loop ends, `recovery` takes the speculative position back.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kernels::Sampler;
use mlx_bridge::{Array, try_async_eval, try_concatenate};
use protocol::FinishReason;

use super::{
    Decoder,
    drill::{Drill, Step},
    reply::Reply,
};
use crate::{
    Error, Result,
    backend::{Backend, Draw, Feed, Mark, StepOptions},
};

/// The repetition penalty applies to this many of the latest tokens.
const PENALTY_WINDOW: usize = 64;

pub struct Run<'a, B: Backend> {
    pub decoder: &'a mut Decoder<B>,
    pub reply: Reply<'a>,
    pub drill: Drill,
    sampler: Sampler,
    cancel: &'a Arc<AtomicBool>,
    /// The cache after the last step whose token was read.
    pub confirmed: Mark,
    /// The cache after the last step that is sure to run to its end, unless it fails.
    pub scheduled: Mark,
    /// Whether the loop ended in the middle of building a step, which spoils nothing.
    pub building: bool,
}

/// A step that is scheduled and whose token has not been read.
struct InFlight {
    step: Step,
    token: Array,
    cache_after: Mark,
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

    pub fn decode(&mut self) -> Result<FinishReason> {
        if self.reply.room() == 0 {
            return Ok(FinishReason::Length);
        }
        let Some(first) = self.prefill()? else { return Ok(FinishReason::Cancelled) };
        // Before priming, since scheduling can block for most of a step.
        if let Some(reason) = self.accept(first)? {
            return Ok(reason);
        }
        let mut current = self.launch(Step::Decode(0), Array::try_from_slice(&[first], &[1])?)?;
        loop {
            if self.cancelled() {
                return Ok(FinishReason::Cancelled);
            }
            let step = Step::Decode(self.reply.stats.reply_tokens);
            let next = if self.reply.room() > 1 {
                Some(self.launch(step, current.token.clone())?)
            } else {
                None
            };
            let token = self.read(current)?;
            match (self.accept(token)?, next) {
                (None, Some(next)) => current = next,
                (reason, _) => return Ok(reason.unwrap_or(FinishReason::Length)),
            }
        }
    }

    /// Feeds what the cache lacks of the prompt, and returns the first token, unless cancelled.
    fn prefill(&mut self) -> Result<Option<u32>> {
        let mut first = None;
        let (cached, total) = (self.confirmed.position(), self.decoder.tokens.len());
        for (index, start) in (cached..total).step_by(B::PREFILL_CHUNK).enumerate() {
            self.reply.prefilled(start);
            let chunk = &self.decoder.tokens[start..total.min(start + B::PREFILL_CHUNK)];
            let chunk =
                self.launch(Step::Prefill(index), Array::try_from_slice(chunk, &[chunk.len()])?)?;
            let before = self.confirmed;
            first = Some(self.read(chunk)?);
            if self.cancelled() {
                // The chunk may have been cut short.
                (self.confirmed, self.scheduled) = (before, before);
                return Ok(None);
            }
        }
        self.reply.prefilled(total);
        Ok(first)
    }

    /// Builds and schedules the step that feeds `tokens` and samples the token after them.
    fn launch(&mut self, step: Step, tokens: Array) -> Result<InFlight> {
        self.building = true;
        let Decoder { backend, cache, tokens: known } = &mut *self.decoder;
        let (drill, count) = (self.drill, tokens.rows());
        let position = cache.checkpoint().position() + count;
        let mut recent = None;
        if self.sampler.repetition_penalty != 1.0 {
            let earlier = &known[position.saturating_sub(PENALTY_WINDOW)..position - 1];
            let latest = tokens.try_slice(0, count - 1..count)?;
            recent = Some(try_concatenate(
                &[Array::try_from_slice(earlier, &[earlier.len()])?, latest],
                0,
            )?);
        }
        let halfway = (backend.graph().layers - 1) / 2;
        let options = StepOptions {
            interrupt: matches!(step, Step::Prefill(_)).then(|| Arc::clone(self.cancel)),
            after_layer: Some(&|layer| {
                if layer == halfway { drill.halfway_through_layers(step) } else { Ok(()) }
            }),
        };
        let logits =
            backend.forward(&mut [Feed { cache, tokens, wanted: count - 1..count }], &options)?;
        let token = backend.sample(&logits, &[Draw { sampler: self.sampler, position, recent }])?;
        let token = drill.to_schedule(step, token)?;
        self.building = false;

        try_async_eval(&[&token])?;
        self.scheduled = cache.checkpoint();
        Ok(InFlight { step, token, cache_after: self.scheduled })
    }

    fn read(&mut self, InFlight { step, token, cache_after }: InFlight) -> Result<u32> {
        match self.drill.to_read(step, token)?.try_to_vec::<u32>()?[..] {
            [token] if (token as usize) < self.decoder.backend.graph().vocabulary => {
                self.confirmed = cache_after;
                Ok(token)
            }
            // Or a kernel failed and MLX lost its error, which recovery finds out.
            _ => Err(Error::not_a_number()),
        }
    }

    /// A token that stops the reply does not join the sequence.
    fn accept(&mut self, token: u32) -> Result<Option<FinishReason>> {
        let ending = self.reply.push(token)?;
        if ending != Some(FinishReason::Stop) {
            self.decoder.tokens.push(token);
        }
        Ok(ending)
    }

    fn cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }
}
