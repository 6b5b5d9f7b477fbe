//! Queues work for the engine thread, replaces it when it dies, and gives up when it keeps failing.
//! It lives in the app's process, so every request gets its last event whatever happens to the runner.

mod dispatch;
mod queue;

use std::{
    mem,
    path::PathBuf,
    sync::mpsc::{Receiver, RecvTimeoutError, Sender},
    time::{Duration, Instant},
};

use protocol::{
    Command, EngineSettings, Event, Failure, FailureKind, FinishReason, ModelSpec, RequestId, Stats,
};
use tokio::sync::mpsc::UnboundedSender;

pub use self::dispatch::MOST_AT_ONCE;
use self::queue::{Active, Queue, Work};
use super::{Host, Mail, guard::Guard, journal};
use crate::report::Report;

/// How long a runner may stay silent after a stop. Reading ahead finishes its chunk first, a load is
/// silent for a whole matrix at a time, and a step that others share is not cut short.
const STOP_PATIENCE: Duration = Duration::from_secs(5);
const READ_AHEAD_PATIENCE: Duration = Duration::from_secs(10);
const LONG_PATIENCE: Duration = Duration::from_secs(60);

/// What lasts as long as one engine thread.
struct Running {
    host: Host,
    settings: EngineSettings,
    model: Option<ModelSpec>,
    /// Since when it has owed an answer to a stop, and said nothing.
    silent_since: Option<Instant>,
    /// It is replaced once it is idle.
    retiring: bool,
    saving: bool,
}

pub struct Supervisor {
    /// The program that hosts the engine thread. Without one, this process does.
    runner: Option<PathBuf>,
    settings: EngineSettings,
    mailbox: Sender<Mail>,
    events: UnboundedSender<Event>,
    running: Option<Running>,
    serial: u64,
    queue: Queue,
    /// The oldest first.
    active: Vec<Active>,
    /// The model that was last loaded, which a new engine loads if nothing is waiting.
    standing_model: Option<ModelSpec>,
    /// Waits until nothing else does.
    read_ahead: Option<Work>,
    guard: Guard,
}

impl Supervisor {
    pub fn new(
        runner: Option<PathBuf>,
        settings: EngineSettings,
        mailbox: Sender<Mail>,
        events: UnboundedSender<Event>,
    ) -> Self {
        Self {
            runner,
            settings,
            mailbox,
            events,
            running: None,
            serial: 0,
            queue: Queue::default(),
            active: Vec::new(),
            standing_model: None,
            read_ahead: None,
            guard: Guard::default(),
        }
    }

    pub fn serve(mut self, mail: &Receiver<Mail>) {
        loop {
            self.advance();
            let next = match self.deadline() {
                Some(deadline) => {
                    mail.recv_timeout(deadline.saturating_duration_since(Instant::now()))
                }
                None => mail.recv().map_err(RecvTimeoutError::from),
            };
            match next {
                Ok(Mail::Command(Command::Shutdown)) | Err(RecvTimeoutError::Disconnected) => break,
                Ok(Mail::Command(command)) => self.obey(command),
                Ok(mail) => self.hear(mail),
                Err(RecvTimeoutError::Timeout) => {
                    let message = "the engine did not answer a stop, so it was replaced";
                    self.lose_engine(Failure::new(FailureKind::Crash, message, "Try again."));
                }
            }
        }
        let deadline = Instant::now() + STOP_PATIENCE;
        while self.running.as_ref().is_some_and(|running| running.saving)
            && let Ok(mail) = mail.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.hear(mail);
        }
        self.running = None;
        for Active { work, stats, .. } in mem::take(&mut self.active) {
            self.end_cancelled(work, stats);
        }
        for work in self.queue.remove(|_| true) {
            self.end_cancelled(work, Stats::default());
        }
    }

    fn deadline(&self) -> Option<Instant> {
        // A thread cannot be killed.
        let since = self.running.as_ref().filter(|_| self.runner.is_some())?.silent_since?;
        let mut busy = self.active.iter().filter(|active| active.started || active.stopping);
        let patience = match (busy.next().map(|active| &active.work), busy.next()) {
            (Some(Work::Chat(_)), None) => STOP_PATIENCE,
            (Some(Work::ReadAhead(_)), None) => READ_AHEAD_PATIENCE,
            _ => LONG_PATIENCE,
        };
        Some(since + patience)
    }

    fn obey(&mut self, command: Command) {
        let work = match command {
            Command::Load(spec) => Work::Load(spec),
            Command::Generate(request) => Work::Chat(request),
            Command::Speech(request) => Work::Speech(request),
            Command::ReadAhead(request) => Work::ReadAhead(request),
            Command::Cancel(id) => return self.cancel(id),
            Command::Configure(settings) => return self.settings = settings,
            Command::Report => {
                return self
                    .running
                    .iter_mut()
                    .for_each(|running| running.host.send(Command::Report));
            }
            Command::Restart => {
                self.guard = Guard::default();
                return self.running.iter_mut().for_each(|running| running.retiring = true);
            }
            Command::Shutdown => return,
        };
        self.read_ahead = None;
        let ahead = self.active.iter().find(|active| matches!(active.work, Work::ReadAhead(_)));
        if let Some(id) = ahead.and_then(|active| active.work.id()) {
            self.cancel(id);
        }
        match work {
            Work::ReadAhead(_) => self.read_ahead = Some(work),
            _ => self.queue.0.push_back(work),
        }
    }

    fn cancel(&mut self, id: RequestId) {
        for work in self.queue.remove(|work| work.id() == Some(id)) {
            self.end_cancelled(work, Stats::default());
        }
        let Some(running) = &mut self.running else { return };
        if let Some(active) = self.active.iter_mut().find(|active| active.work.id() == Some(id)) {
            active.stopping = true;
            running.host.send(Command::Cancel(id));
        } else if self.active.iter().any(|active| matches!(active.work, Work::Load(_))) {
            // The load goes on, as long as it shows signs of life.
            running.host.send(Command::Report);
        } else {
            return;
        }
        running.silent_since.get_or_insert_with(Instant::now);
    }

    fn hear(&mut self, mail: Mail) {
        match mail {
            Mail::Reports(serial, reports) if serial == self.serial => {
                reports.into_iter().for_each(|report| self.hear_report(report));
                let owes = self.active.iter().any(|active| active.stopping);
                if let Some(running) = &mut self.running {
                    running.silent_since = (owes || running.saving).then(Instant::now);
                }
            }
            Mail::Exited(serial) if serial == self.serial => {
                if let Some(running) = self.running.take() {
                    self.lose_engine(running.host.autopsy());
                }
            }
            _ => {}
        }
    }

    fn hear_report(&mut self, report: Report) {
        let Some(running) = &mut self.running else { return };
        match report {
            Report::Saving(saving) => running.saving = saving,
            Report::Warning(request, text) => journal::warning(request, &text),
            Report::Failed { requests, failure, broken } => {
                let mut counts = false;
                for (id, stats) in requests {
                    let Some(Active { work, .. }) = self.take_active(Some(id)) else { continue };
                    counts |= !matches!(work, Work::ReadAhead(_));
                    self.end_failed(work, stats, &failure);
                }
                if broken {
                    self.abandon_engine(&failure);
                }
                if counts {
                    self.count(failure);
                }
            }
            Report::Event(Event::Loaded(info)) => {
                running.model = Some(info.spec.clone());
                self.standing_model = Some(info.spec.clone());
                self.take_active(None);
                self.queue.favour(&info.spec);
                self.announce(Event::Loaded(info));
            }
            Report::Event(Event::LoadFailed { model, failure }) => {
                // The previous model may be gone. If it is not, loading it again costs nothing.
                running.model = None;
                self.take_active(None);
                self.end_failed(Work::Load(model), Stats::default(), &failure);
                self.count(failure);
            }
            Report::Event(event) => self.pass_on(event),
        }
    }

    fn pass_on(&mut self, event: Event) {
        let Some(id) = event.request() else { return self.announce(event) };
        let Some(active) = self.active.iter_mut().find(|active| active.work.id() == Some(id))
        else {
            return;
        };
        active.note(&event);
        let is_heard_of = !matches!(active.work, Work::ReadAhead(_));
        if let Event::Finished { reason, .. } = event {
            self.take_active(Some(id));
            if is_heard_of && reason != FinishReason::Cancelled {
                self.guard = Guard::default();
            }
        }
        if is_heard_of {
            self.announce(event);
        }
    }

    /// Without an id, it is the load.
    fn take_active(&mut self, id: Option<RequestId>) -> Option<Active> {
        self.active.extract_if(.., |active| active.work.id() == id).next()
    }

    /// The engine has died or does not answer.
    fn lose_engine(&mut self, failure: Failure) {
        // Something has to answer for it, or a request that kills at once would be tried until the halt.
        if !self.active.iter().any(|active| active.started || active.stopping) {
            self.active.first_mut().into_iter().for_each(|oldest| oldest.started = true);
        }
        if self.active.iter().all(|active| matches!(active.work, Work::ReadAhead(_))) {
            journal::warning(None, &failure.message);
        }
        self.abandon_engine(&failure);
        self.count(failure);
    }

    /// Fails what the engine had started, and keeps the rest for the next one.
    fn abandon_engine(&mut self, failure: &Failure) {
        self.running = None;
        let active = mem::take(&mut self.active).into_iter();
        let (lost, kept): (Vec<_>, Vec<_>) = active.partition(|a| a.started || a.stopping);
        kept.into_iter().rev().for_each(|active| self.queue.0.push_front(active.work));
        for Active { work, stats, .. } in lost {
            if let Work::Load(spec) = &work {
                self.standing_model.get_or_insert_with(|| spec.clone());
            }
            self.end_failed(work, stats, failure);
        }
    }

    fn count(&mut self, failure: Failure) {
        if let Some(halt) = self.guard.count(failure) {
            self.announce(Event::Halted(halt.clone()));
            self.abandon_engine(&halt);
        }
    }

    fn end_failed(&mut self, work: Work, stats: Stats, failure: &Failure) {
        match (work.id(), work) {
            (_, Work::ReadAhead(_)) => journal::read_ahead_failed(failure),
            (_, Work::Load(model)) => {
                let requests = self.queue.remove(|work| work.is_chat_with(&model));
                self.announce(Event::LoadFailed { model, failure: failure.clone() });
                requests.into_iter().for_each(|work| self.end_failed(work, stats, failure));
            }
            (Some(id), _) => self.announce(Event::Failed { id, failure: failure.clone(), stats }),
            (None, _) => {}
        }
    }

    fn end_cancelled(&self, work: Work, stats: Stats) {
        if let Some(id) = work.id().filter(|_| !matches!(work, Work::ReadAhead(_))) {
            self.announce(Event::Finished { id, reason: FinishReason::Cancelled, stats });
        }
    }

    fn announce(&self, event: Event) {
        journal::record(&event);
        let _ = self.events.send(event);
    }
}
