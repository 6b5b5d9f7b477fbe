//! What the engine is given next, and when it is replaced for new settings.

use protocol::{Applies, Command, Event, Failure, FailureKind, Stats};

use super::{
    Running, Supervisor,
    queue::{Active, Work},
};
use crate::{host::Host, tuning};

/// Requests that share steps. More would slow each reply and add little to their sum.
pub const MOST_AT_ONCE: usize = 16;
/// So that dictation is answered while something long is read aloud.
const MOST_SPEECH: usize = 2;

impl Supervisor {
    /// Starts whatever can start: an engine, new settings, a load or requests.
    pub(super) fn advance(&mut self) {
        while self.running.is_none() || !self.follow_settings() {
            if let Some(halt) = self.guard.halt().cloned() {
                for work in self.queue.remove(|_| true) {
                    self.end_failed(work, Stats::default(), &halt);
                }
                return;
            }
            if self.running.is_some() {
                return;
            }
            self.start_engine();
        }
        while let Some(work) = self.next_speech().or_else(|| self.next_for_chat_model()) {
            self.running.iter_mut().for_each(|running| running.host.send(work.clone().command()));
            self.active.push(Active::new(work));
        }
    }

    fn next_speech(&mut self) -> Option<Work> {
        let under_way = self.active.iter().filter(|active| active.work.is_speech()).count();
        let next = self.queue.0.iter().position(Work::is_speech)?;
        if under_way < MOST_SPEECH { self.queue.0.remove(next) } else { None }
    }

    /// Nothing overtakes a request that waits for another model, so that one cannot starve.
    fn next_for_chat_model(&mut self) -> Option<Work> {
        let unloads_another = |work: &Work| {
            matches!((work, &self.standing_model), (Work::Chat(request), Some(standing))
                if request.keep_model && request.model != *standing)
        };
        let next = loop {
            match self.queue.0.iter().position(|work| !work.is_speech()) {
                Some(next) if unloads_another(&self.queue.0[next]) => {
                    let work = self.queue.0.remove(next)?;
                    self.end_other_model(&work);
                }
                next => break next,
            }
        };
        let loaded = self.running.as_ref()?.model.as_ref();
        let Some(next) = next else {
            // A guess at what is coming is no reason to load a model.
            let ahead = self.read_ahead.take_if(|_| self.active.is_empty());
            return ahead
                .filter(|work| matches!(work, Work::ReadAhead(r) if Some(&r.model) == loaded));
        };
        let chats = || self.active.iter().filter(|active| !active.work.is_speech());
        match &self.queue.0[next] {
            Work::Chat(request) if Some(&request.model) == loaded => {
                let is_loading = chats().any(|active| matches!(active.work, Work::Load(_)));
                let has_room = !is_loading && chats().count() < MOST_AT_ONCE;
                if has_room { self.queue.0.remove(next) } else { None }
            }
            _ if chats().next().is_some() => None,
            Work::Chat(request) => Some(Work::Load(request.model.clone())),
            _ => self.queue.0.remove(next),
        }
    }

    /// Passes new settings on, and says whether the engine may be given work. One that they need
    /// replaced gets none, and is ended once it is idle.
    fn follow_settings(&mut self) -> bool {
        let Some(running) = &mut self.running else { return false };
        let helps = |need| {
            need == Applies::NewEngine || (need == Applies::NewProcess && self.runner.is_some())
        };
        if running.retiring
            || tuning::change_needs(&running.settings, &self.settings).into_iter().any(helps)
        {
            self.running.take_if(|running| self.active.is_empty() && !running.saving);
            return false;
        }
        let is_loading = self.active.iter().any(|active| matches!(active.work, Work::Load(_)));
        if !is_loading && running.settings != self.settings {
            if running.settings.limits.memory != self.settings.limits.memory {
                // The next request loads it again, which only checks that it fits.
                running.model = None;
            }
            running.settings = self.settings.clone();
            running.host.send(Command::Configure(self.settings.clone()));
        }
        true
    }

    fn start_engine(&mut self) {
        self.serial += 1;
        match Host::start(self.runner.as_deref(), &self.settings, self.serial, &self.mailbox) {
            Ok(host) => {
                tracing::info!(in_process = self.runner.is_none(), "engine started");
                self.running = Some(Running {
                    host,
                    settings: self.settings.clone(),
                    model: None,
                    silent_since: None,
                    retiring: false,
                    saving: false,
                });
                if self.queue.0.iter().all(Work::is_speech) {
                    self.queue.0.extend(self.standing_model.clone().map(Work::Load));
                }
            }
            Err(failure) => self.lose_engine(failure),
        }
    }

    fn end_other_model(&self, work: &Work) {
        let (Some(id), Some(standing)) = (work.id(), &self.standing_model) else { return };
        let message = format!("{} is loaded, and this request may not unload it", standing.name);
        let failure = Failure::new(FailureKind::OtherModel, message, "Ask for that model.");
        self.announce(Event::Failed { id, failure, stats: Stats::default() });
    }
}
