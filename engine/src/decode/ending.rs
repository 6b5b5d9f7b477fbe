//! How runs leave: one by one when they are over, or together when their step fails.

use protocol::{Event, FinishReason};

use super::{Decoder, run::Run};
use crate::{
    Error, Result,
    backend::Backend,
    recovery::Recovery,
    report::{Outbox, Report},
};

impl<B: Backend> Decoder<B> {
    pub(super) fn end_what_is_over(&mut self, out: &mut Outbox) {
        self.waiting.retain_mut(|job| {
            let is_cancelled = job.is_cancelled();
            if is_cancelled {
                job.reply.flush(out);
                let (id, stats) = (job.reply.id, job.stats());
                out.send(Event::Finished { id, reason: FinishReason::Cancelled, stats });
            }
            !is_cancelled
        });
        while let Some(index) = self.runs.iter().position(|run| !run.goes_on()) {
            let mut run = self.runs.remove(index);
            let ending = run.ending.take().unwrap_or(Ok(FinishReason::Cancelled));
            self.end(vec![run], ending, true, out);
        }
    }

    /// Fails the runs that were in the step, and no others.
    pub(super) fn fail_step(&mut self, error: Error, out: &mut Outbox) {
        let harmless = self.building && matches!(error, Error::Thrown(_));
        (self.ahead, self.building) = (None, false);
        // If none was in it yet, the same failure would come again for ever.
        let all = !self.runs.iter().any(|run| run.in_step);
        let members = self.runs.extract_if(.., |run| all || run.in_step).collect();
        self.end(members, Err(error), harmless, out);
    }

    fn end(
        &mut self,
        mut runs: Vec<Run<B>>,
        ending: Result<FinishReason>,
        harmless: bool,
        out: &mut Outbox,
    ) {
        let drills: Vec<_> = runs.iter().map(|run| run.job.drill).collect();
        let mut recovery = Recovery::begin(ending, harmless, &drills);
        let spoilt = recovery.spoilt;
        if spoilt {
            recovery.attempt(|| {
                self.forget_spoilt(&mut runs);
                Ok(())
            });
        }
        let mut requests = Vec::new();
        for mut run in runs {
            recovery.attempt(|| {
                run.job.reply.flush(out);
                Ok(())
            });
            if run.job.reply.text.called() {
                recovery.rename(FinishReason::Stop, FinishReason::ToolCalls);
            }
            requests.push((run.job.reply.id, run.job.stats()));
            let saves = !recovery.has_failed() && !run.job.reading_ahead;
            recovery.attempt(|| {
                let sound = if spoilt { run.confirmed } else { run.scheduled };
                run.roll_back(sound.min(run.job.tokens.len()));
                self.shelf.put(run, saves);
                Ok(())
            });
        }
        if self.runs.is_empty() && self.shelf.has_unsaved() {
            out.0.push(Report::Saving(true));
        }
        recovery.conclude(requests, out);
    }

    pub(super) fn forget_spoilt(&mut self, failed: &mut [Run<B>]) {
        self.drafter.forget();
        if !B::FAILURE_SPARES_CACHE {
            // Any cache may share its arrays with one that was in the step.
            self.shelf.clear();
            failed.iter_mut().chain(&mut self.runs).for_each(|run| run.lose_cache(&self.backend));
        }
    }
}
