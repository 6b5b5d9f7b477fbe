//! How jobs join: when there is memory for them, on the cache that has the most of their prompt.
//!
//! Memory is claimed as a reply grows, since few fill their context. When it runs out, the youngest run
//! gives up its cache and waits; its tokens are the truth, so it goes on later as if nothing had happened.

use protocol::Event;

use super::{Decoder, job::Job, run::Run, shelf::FEW_TOKENS};
use crate::{
    Result,
    backend::{Backend, Cache},
    draft::MOST_GUESSES,
    panics::contain,
    recovery::Recovery,
    report::Outbox,
};

/// The positions that the steps in flight can add to a run's tokens.
const HEADROOM: usize = MOST_GUESSES + 1;
/// A job joins others only if it can grow this much, so that it is not sent back at once.
const ROOM_TO_GROW: usize = 256;

fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl<B: Backend> Decoder<B> {
    pub(super) fn start_what_fits(&mut self, out: &mut Outbox) {
        self.newcomers = false;
        while self.runs.len() > 1 && self.claimed() > self.cache_budget {
            self.runs.pop().into_iter().for_each(|youngest| self.waiting.push_front(youngest.job));
        }
        let mut index = 0;
        // One that does not fit is not overtaken, or smaller ones could keep it out for ever.
        while let Some(job) = self.waiting.get(index).filter(|job| self.fits(job)) {
            if self.gains_by_waiting(job) {
                index += 1;
            } else if let Some(job) = self.waiting.remove(index) {
                self.start(job, out);
            }
        }
        if !self.runs.is_empty() {
            self.shelf.shrink_to(self.cache_budget.saturating_sub(self.claimed()), &self.backend);
        }
    }

    /// What the runs' caches may hold after two more steps. Shared pages count once for each.
    fn claimed(&self) -> usize {
        self.runs.iter().map(|run| self.backend.cache_bytes(run.job.tokens.len() + HEADROOM)).sum()
    }

    /// Whether something has to give way before the runs go on.
    pub(super) fn is_short_of_memory(&self) -> bool {
        let kept: usize = self.shelf.positions().map(|held| self.backend.cache_bytes(held)).sum();
        (kept > 0 || self.runs.len() > 1) && self.claimed() + kept > self.cache_budget
    }

    fn fits(&self, job: &Job) -> bool {
        let positions = job.tokens.len() + HEADROOM + job.reply.room().min(ROOM_TO_GROW);
        self.runs.is_empty()
            || self.claimed() + self.backend.cache_bytes(positions) <= self.cache_budget
    }

    /// Whether a run is about to prefill what `job` could then share.
    fn gains_by_waiting(&self, job: &Job) -> bool {
        let mut prefilling = self.runs.iter().filter(|run| !run.decoding);
        prefilling.any(|run| {
            common_prefix(&run.job.tokens, job.reusable()) >= run.position() + FEW_TOKENS
        })
    }

    fn start(&mut self, mut job: Job, out: &mut Outbox) {
        let id = job.reply.id;
        let cache = match contain(|| self.cache_for(&job)) {
            Ok(cache) => cache,
            Err(error) => {
                let recovery = Recovery::begin(Err(error), false, &[job.drill]);
                self.forget_spoilt(&mut []);
                return recovery.conclude(vec![(id, job.stats())], out);
            }
        };
        if let Some(mut prompt) = job.info.take() {
            let held = cache.checkpoint().position();
            (prompt.cached_tokens, job.reply.stats.cached_tokens) = (held, held);
            out.send(Event::Started { id, prompt });
            job.reply.prefilled(held, out);
        }
        if let Err(error) = contain(|| self.drafter.load(&job.draft, &self.backend, &self.options))
        {
            out.warn(Some(id), format!("the draft model is not used: {error}"));
        }
        self.runs.push(Run::new(job, cache));
    }

    /// A cache with as much of the job's tokens as a run, the shelf or its file has.
    fn cache_for(&mut self, job: &Job) -> Result<Cache<B::Kv>> {
        let shelved = self.shelf.0.iter().map(|kept| (&kept.tokens, &kept.cache));
        let running = self.runs.iter().map(|run| (&run.job.tokens, &run.cache));
        let first_shelved = self.runs.len();
        // Of equals the last wins, which is the latest on the shelf.
        let best = (running.chain(shelved).enumerate())
            .map(|(index, (tokens, cache))| {
                let common = common_prefix(tokens, job.reusable());
                (index.checked_sub(first_shelved), common, cache, cache.checkpoint_within(common))
            })
            .max_by_key(|(.., mark)| mark.position());
        let mut cache = match best {
            Some((Some(index), common, _, mark))
                if self.shelf.0[index].is_replaced_by(job, common) =>
            {
                let mut cache = self.shelf.0.remove(index).cache;
                cache.rollback(mark);
                cache
            }
            Some((_, _, cache, mark)) if mark.position() > 0 => self.backend.share(cache, mark)?,
            _ => self.backend.new_cache(),
        };
        if let Some(file) = &job.kv_file {
            // A file can fill the cache at once, so the shelf makes room first.
            let needed = self.claimed() + self.backend.cache_bytes(job.tokens.len());
            self.shelf.shrink_to(self.cache_budget.saturating_sub(needed), &self.backend);
            self.backend.restore(&mut cache, job.reusable(), file, &job.cancel);
        }
        Ok(cache)
    }
}
