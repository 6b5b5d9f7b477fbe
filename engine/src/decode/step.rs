//! One sequence's steps: building and scheduling them, reading their tokens, and keeping track of how
//! much of the cache can be trusted.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Instant,
};

use kernels::PENALTY_WINDOW;
use mlx_bridge::{Array, try_async_eval, try_concatenate};

use super::{Decoder, drill::Step, run::Run};
use crate::{
    Error, Result,
    backend::{Backend, Draw, Feed, StepOptions},
};

/// A step that is scheduled and whose tokens have not been read.
pub struct InFlight {
    step: Step,
    /// One for each row that was sampled.
    pub tokens: Array,
    /// The cache's positions once the first of those rows is in it.
    first_position: usize,
    pub launched: Instant,
}

impl<B: Backend> Run<'_, B> {
    /// Builds and schedules the step that feeds `tokens`. A prefill step samples after its last token, and
    /// a decode step after each.
    pub fn launch(
        &mut self,
        step: Step,
        tokens: Array,
        interrupt: Option<Arc<AtomicBool>>,
    ) -> Result<InFlight> {
        let launched = Instant::now();
        self.building = true;
        let Decoder { backend, cache, tokens: known, .. } = &mut *self.decoder;
        let (drill, start, count) = (self.drill, cache.checkpoint().position(), tokens.rows());
        let wanted = if matches!(step, Step::Prefill(_)) { count - 1..count } else { 0..count };

        let mut history = None;
        if self.sampler.repetition_penalty != 1.0 {
            let earlier = &known[start.saturating_sub(PENALTY_WINDOW)..start];
            history = Some(try_concatenate(
                &[Array::try_from_slice(earlier, &[earlier.len()])?, tokens.clone()],
                0,
            )?);
        }
        let draw = |row: usize| {
            let recent = history.as_ref().map(|history| {
                let end = history.rows() - count + row + 1;
                history.try_slice(0, end.saturating_sub(PENALTY_WINDOW)..end)
            });
            Ok(Draw {
                sampler: self.sampler,
                position: start + row + 1,
                recent: recent.transpose()?,
            })
        };
        let draws = wanted.clone().map(draw).collect::<Result<Vec<_>>>()?;

        let halfway = (backend.graph().layers - 1) / 2;
        let after_layer =
            |layer| if layer == halfway { drill.halfway_through_layers(step) } else { Ok(()) };
        let options = StepOptions { interrupt, after_layer: Some(&after_layer) };
        let first_position = start + wanted.start + 1;
        let logits = backend.forward(&mut [Feed { cache, tokens, wanted }], &options)?;
        let tokens = drill.to_schedule(step, backend.sample(&logits, &draws)?)?;
        self.building = false;

        try_async_eval(&[&tokens])?;
        self.scheduled = cache.checkpoint();
        Ok(InFlight { step, tokens, first_position, launched })
    }

    /// The step's tokens as far as they follow from right `guesses`. The wrong ones leave the cache.
    pub fn read(&mut self, flight: InFlight, guesses: &[u32]) -> Result<Vec<u32>> {
        let Decoder { backend, cache, .. } = &mut *self.decoder;
        let mut tokens = self.drill.to_read(flight.step, flight.tokens)?.try_to_vec::<u32>()?;
        let right = tokens.iter().zip(guesses).take_while(|(token, guess)| token == guess).count();
        tokens.truncate(right + 1);
        if tokens.iter().any(|&token| token as usize >= backend.graph().vocabulary) {
            // Or a kernel failed and MLX lost its error, which recovery finds out.
            return Err(Error::not_a_number());
        }
        self.confirmed = cache.checkpoint_within(flight.first_position + right);
        if right < guesses.len() {
            cache.rollback(self.confirmed);
            self.scheduled = self.confirmed;
        }
        Ok(tokens)
    }
}
