//! One step for all runs: a token for each that decodes, the guesses worth checking, and a chunk of the
//! waiting prompts. A step of plain decode is followed at once by one step of lookahead, built on its
//! unread tokens so that the backend never waits for the host.
//!
//! Nothing here cleans up. However a run ends, `ending` takes the speculative position back.

use std::{
    ops::Range,
    sync::{Arc, atomic::AtomicBool},
    time::Instant,
};

use mlx_bridge::{Array, try_async_eval};

use super::{
    Decoder,
    drill::{Drill, Step},
    job::Job,
    run::Run,
};
use crate::{
    Error, Result,
    backend::{Backend, Feed, StepOptions},
    draft::{Plan, Wish},
    panics::contain,
    report::Outbox,
};

/// Chunks are this much shorter while a reply streams, and when reading ahead, which gives way only
/// between chunks so that none of its work is lost.
const COURTESY_DIVISOR: usize = 4;

/// A step that is scheduled and whose tokens have not been read.
pub struct InFlight {
    parts: Vec<Part>,
    /// One for each row that was sampled.
    tokens: Array,
    /// Whether a stop can cut it short.
    interruptible: bool,
    /// When the backend was free to start on it.
    began: Instant,
}

/// One run's share of a step. It samples after the last token that it is fed, and after each guess.
struct Part {
    run: usize,
    step: Step,
    /// The guesses come last.
    fed: Array,
    guesses: Vec<u32>,
    /// The cache's positions before the step.
    start: usize,
}

impl Part {
    fn wanted(&self) -> Range<usize> {
        self.fed.rows() - 1 - self.guesses.len()..self.fed.rows()
    }
}

impl<B: Backend> Decoder<B> {
    pub(super) fn advance(&mut self, may_look_ahead: bool, out: &mut Outbox) -> Result<()> {
        if self.runs.is_empty() {
            return Ok(());
        }
        let under_way = self.ahead.take();
        let plan = self.plan(under_way.is_some())?;
        let current = match under_way {
            Some(flight) => flight,
            None => {
                let parts = self.compose(plan.as_ref())?;
                self.launch(parts)?
            }
        };
        let is_plain = plan.as_ref().is_some_and(|plan| !plan.needs_host());
        if may_look_ahead && is_plain && self.nothing_changes() {
            let parts = self.compose_ahead(&current)?;
            self.ahead = Some(self.launch(parts)?);
        }

        let tokens = self.read(&current)?;
        let now = Instant::now();
        self.ahead.iter_mut().for_each(|flight| flight.began = now);
        if let Some(plan) = plan {
            let gain = self.drafter.record(&plan, &tokens, now - current.began);
            for (index, run) in self.runs.iter_mut().enumerate() {
                run.job.gain.add(gain, !plan.checked(index).is_empty());
            }
        }
        for (part, tokens) in current.parts.iter().zip(tokens) {
            self.pass_on(part, &tokens, out)?;
        }
        self.runs.iter_mut().for_each(|run| run.in_step = self.ahead.is_some());
        Ok(())
    }

    /// The guesses for a step in which every run decodes. Any other step has none.
    fn plan(&mut self, under_way: bool) -> Result<Option<Plan>> {
        self.runs.iter_mut().for_each(|run| run.in_step = run.decoding);
        if !self.runs.iter().all(|run| run.decoding && run.goes_on()) {
            return Ok(None);
        }
        let wishes: Vec<Wish<'_>> = self.runs.iter().map(wish).collect();
        self.drafter.plan(&wishes, under_way).map(Some)
    }

    /// Whether the next step has the same runs as this one, whatever tokens this one gives.
    fn nothing_changes(&self) -> bool {
        let is_steady = |run: &Run<B>| {
            run.goes_on() && run.job.reply.room() > 1 && !run.job.picker.needs_each_token()
        };
        !self.newcomers
            && self.runs.iter().all(is_steady)
            && !self.waiting.iter().any(Job::is_cancelled)
            && !self.is_short_of_memory()
    }

    fn compose(&mut self, plan: Option<&Plan>) -> Result<Vec<Part>> {
        let (shares, mut parts) = (self.prefill_shares(), Vec::new());
        for (index, (run, share)) in self.runs.iter_mut().zip(shares).enumerate() {
            let guesses = plan.map_or_else(Vec::new, |plan| plan.checked(index));
            run.in_step = run.decoding || share > 0;
            let (step, count) = if run.decoding {
                let index = run.job.reply.stats.reply_tokens - 1;
                (Step::Decode { index, rows: 1 + guesses.len() }, run.unfed().len())
            } else if share > 0 {
                run.job.chunks += 1;
                let count = run.cache.plan_prefill(run.job.tokens.len(), share);
                (Step::Prefill(run.job.chunks - 1), count)
            } else {
                continue;
            };
            let fed = [&run.unfed()[..count], &guesses].concat();
            let fed = Array::try_from_slice(&fed, &[fed.len()])?;
            parts.push(Part { run: index, step, fed, guesses, start: run.position() });
        }
        Ok(parts)
    }

    /// How many of its prompt's tokens each run may feed. Half a chunk goes to the oldest, so that none
    /// starves, and the rest to the shortest first, so that none waits behind a long one.
    fn prefill_shares(&self) -> Vec<usize> {
        let is_courteous = self.runs.iter().any(|run| run.decoding || run.job.reading_ahead);
        let mut left = B::PREFILL_CHUNK / if is_courteous { COURTESY_DIVISOR } else { 1 };
        let lacks = |&index: &usize| self.runs[index].unfed().len();
        let mut order: Vec<usize> =
            (0..self.runs.len()).filter(|&index| !self.runs[index].decoding).collect();
        let oldest = order.first().map(|&index| (index, left / 2));
        order.sort_by_key(lacks);

        let mut shares = vec![0; self.runs.len()];
        for (index, most) in
            oldest.into_iter().chain(order.iter().map(|&index| (index, usize::MAX)))
        {
            let more = (lacks(&index) - shares[index]).min(most).min(left);
            shares[index] += more;
            left -= more;
        }
        shares
    }

    fn compose_ahead(&self, current: &InFlight) -> Result<Vec<Part>> {
        let part = |(index, run): (usize, &Run<B>)| {
            Ok(Part {
                run: index,
                step: Step::Decode { index: run.job.reply.stats.reply_tokens, rows: 1 },
                fed: current.tokens.try_slice(0, index..index + 1)?,
                guesses: Vec::new(),
                start: run.position(),
            })
        };
        self.runs.iter().enumerate().map(part).collect()
    }

    fn drills(&self, parts: &[Part]) -> Vec<(Drill, Step)> {
        parts.iter().map(|part| (self.runs[part.run].job.drill, part.step)).collect()
    }

    /// A stop may cut a chunk short only if nobody else is in its step.
    fn interrupt(&self, parts: &[Part]) -> Option<Arc<AtomicBool>> {
        let [Part { run, step: Step::Prefill(_), .. }] = parts else { return None };
        let job = &self.runs[*run].job;
        (!job.reading_ahead).then(|| Arc::clone(&job.cancel))
    }

    fn launch(&mut self, parts: Vec<Part>) -> Result<InFlight> {
        let began = Instant::now();
        self.building = true;
        let mut draws = Vec::new();
        for part in &parts {
            draws.extend(self.runs[part.run].draws(&part.fed, part.wanted(), &part.guesses)?);
        }
        let (drills, halfway) = (self.drills(&parts), (self.backend.graph().layers - 1) / 2);
        let after_layer = |layer| {
            let mut due = drills.iter().filter(|_| layer == halfway);
            due.try_for_each(|(drill, step)| drill.halfway_through_layers(*step))
        };
        let options =
            StepOptions { interrupt: self.interrupt(&parts), after_layer: Some(&after_layer) };
        let members = self.runs.iter_mut().filter(|run| run.in_step).zip(&parts);
        let mut feeds: Vec<Feed<'_, B>> = members
            .map(|(run, part)| Feed {
                cache: &mut run.cache,
                tokens: part.fed.clone(),
                wanted: part.wanted(),
            })
            .collect();
        let mut tokens =
            self.backend.sample(&self.backend.forward(&mut feeds, &options)?, &draws)?;
        for (drill, step) in &drills {
            tokens = drill.to_schedule(*step, tokens)?;
        }
        self.building = false;

        try_async_eval(&[&tokens])?;
        self.runs.iter_mut().for_each(|run| run.scheduled = run.position());
        Ok(InFlight { parts, tokens, interruptible: options.interrupt.is_some(), began })
    }

    /// Each part's tokens, as far as they follow from right guesses. The wrong ones leave the cache.
    fn read(&mut self, flight: &InFlight) -> Result<Vec<Vec<u32>>> {
        let mut sampled = flight.tokens.clone();
        for (drill, step) in self.drills(&flight.parts) {
            sampled = drill.to_read(step, sampled)?;
        }
        let mut sampled = sampled.try_to_vec::<u32>()?.into_iter();
        let of_part = |part: &Part| {
            let mut tokens: Vec<u32> = sampled.by_ref().take(part.wanted().len()).collect();
            let right = tokens.iter().zip(&part.guesses).take_while(|(got, guess)| got == guess);
            tokens.truncate(right.count() + 1);
            tokens
        };
        let tokens: Vec<Vec<u32>> = flight.parts.iter().map(of_part).collect();
        let vocabulary = self.backend.graph().vocabulary;
        if tokens.iter().flatten().any(|&token| token as usize >= vocabulary) {
            // Or a kernel failed and MLX lost its error, which recovery finds out.
            return Err(Error::not_a_number());
        }
        for (part, tokens) in flight.parts.iter().zip(&tokens) {
            let run = &mut self.runs[part.run];
            run.confirmed = part.start + part.wanted().start + tokens.len();
            if flight.interruptible && run.job.is_cancelled() {
                run.roll_back(part.start);
            } else if tokens.len() <= part.guesses.len() {
                run.roll_back(run.confirmed);
            }
        }
        Ok(tokens)
    }

    fn pass_on(&mut self, part: &Part, tokens: &[u32], out: &mut Outbox) -> Result<()> {
        let run = &mut self.runs[part.run];
        if !run.goes_on() {
            return Ok(());
        }
        if !run.decoding {
            run.job.reply.prefilled(run.confirmed, out);
            run.decoding = run.unfed().is_empty();
            if !run.decoding {
                return Ok(());
            }
            if run.job.reading_ahead {
                self.drafter.read_ahead(&wish(run))?;
            } else if run.job.reply.stats.reply_tokens == 0 {
                self.drafter.begin_reply(run.job.reply.started.elapsed());
            }
        }
        // What goes wrong with its text or its grammar concerns no other run.
        run.ending = contain(|| run.accept(tokens, out)).transpose();
        Ok(())
    }
}

fn wish<B: Backend>(run: &Run<B>) -> Wish<'_> {
    let Job { tokens, draft, picker, reply, .. } = &run.job;
    Wish {
        tokens,
        draft,
        sampler: &picker.sampler,
        room: reply.room().saturating_sub(1),
        refed: run.unfed().len().saturating_sub(1),
    }
}
