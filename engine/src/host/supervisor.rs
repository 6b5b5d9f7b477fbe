//! Queues work for the engine thread, replaces it when it dies, and gives up when it keeps failing.
//! It lives in the app's process, so every request gets its last event whatever happens to the runner.

use std::{
    collections::VecDeque,
    mem,
    path::PathBuf,
    sync::mpsc::{Receiver, RecvTimeoutError, Sender},
    time::{Duration, Instant},
};

use protocol::{
    Applies, Command, EngineSettings, Event, Failure, FailureKind, FinishReason, ModelSpec,
    Request, RequestId, Stats,
};
use tokio::sync::mpsc::UnboundedSender;

use super::{Host, Mail, guard::Guard, journal};
use crate::{thread::Report, tuning};

/// How long a runner may stay silent after a stop. Reading ahead finishes its chunk first, and a load
/// is silent for a whole matrix at a time.
const STOP_PATIENCE: Duration = Duration::from_secs(5);
const READ_AHEAD_PATIENCE: Duration = Duration::from_secs(10);
const LOAD_PATIENCE: Duration = Duration::from_secs(60);

enum Waiting {
    Load(ModelSpec),
    Request(Box<Request>),
}

enum Active {
    Load(ModelSpec),
    /// With what is known of it so far, and its start, in case the runner dies.
    Request(RequestId, Stats, Instant),
    ReadAhead(RequestId),
}

/// What lasts as long as one engine thread.
struct Running {
    host: Host,
    settings: EngineSettings,
    model: Option<ModelSpec>,
    /// When to give up on an answer to a stop.
    deadline: Option<Instant>,
    /// It is replaced once it is idle.
    retiring: bool,
}

pub struct Supervisor {
    /// The program that hosts the engine thread. Without one, this process does.
    runner: Option<PathBuf>,
    settings: EngineSettings,
    mailbox: Sender<Mail>,
    events: UnboundedSender<Event>,
    running: Option<Running>,
    serial: u64,
    queue: VecDeque<Waiting>,
    active: Option<Active>,
    /// What a new engine loads if nothing is waiting.
    standing_model: Option<ModelSpec>,
    /// Waits until nothing else does.
    read_ahead: Option<Box<Request>>,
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
            queue: VecDeque::new(),
            active: None,
            standing_model: None,
            read_ahead: None,
            guard: Guard::default(),
        }
    }

    pub fn serve(mut self, mail: &Receiver<Mail>) {
        loop {
            self.advance();
            let next = match self.running.as_ref().and_then(|running| running.deadline) {
                Some(deadline) => {
                    mail.recv_timeout(deadline.saturating_duration_since(Instant::now()))
                }
                None => mail.recv().map_err(RecvTimeoutError::from),
            };
            match next {
                Ok(Mail::Command(Command::Shutdown)) | Err(RecvTimeoutError::Disconnected) => break,
                Ok(Mail::Command(command)) => self.obey(command),
                Ok(Mail::Report(serial, report)) if serial == self.serial => self.hear(report),
                Ok(Mail::Exited(serial)) if serial == self.serial => {
                    if let Some(running) = self.running.take() {
                        self.lose_engine(running.host.autopsy());
                    }
                }
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => {
                    self.running = None;
                    let message = "the engine did not answer a stop, so it was replaced";
                    self.lose_engine(Failure::new(FailureKind::Crash, message, "Try again."));
                }
            }
        }
        self.running = None;
        if let Some(Active::Request(id, stats, _)) = self.active.take() {
            self.announce(Event::Finished { id, reason: FinishReason::Cancelled, stats });
        }
        self.end_waiting_requests(|_| true, cancelled);
    }

    fn obey(&mut self, command: Command) {
        if let Command::Load(_) | Command::Generate(_) | Command::ReadAhead(_) = command {
            self.read_ahead = None;
            if let Some(Active::ReadAhead(id)) = self.active {
                self.cancel(id);
            }
        }
        match command {
            Command::Load(spec) => self.queue.push_back(Waiting::Load(spec)),
            Command::Generate(request) => self.queue.push_back(Waiting::Request(request)),
            Command::Speech(request) => {
                let failure = Failure::new(FailureKind::Model, "no speech model is loaded", "");
                self.announce(failed(request.id, &failure));
            }
            Command::Cancel(id) => self.cancel(id),
            Command::Configure(settings) => self.settings = settings,
            Command::Report => {
                self.running.iter_mut().for_each(|running| running.host.send(Command::Report))
            }
            Command::Restart => {
                self.guard = Guard::default();
                self.running.iter_mut().for_each(|running| running.retiring = true);
            }
            Command::ReadAhead(request) => self.read_ahead = Some(request),
            Command::Shutdown => {}
        }
    }

    fn cancel(&mut self, id: RequestId) {
        self.end_waiting_requests(|request| request.id == id, cancelled);
        let (command, patience) = match self.active {
            Some(Active::Request(active, ..)) if active == id => {
                (Command::Cancel(id), STOP_PATIENCE)
            }
            Some(Active::ReadAhead(ahead)) => (Command::Cancel(ahead), READ_AHEAD_PATIENCE),
            // The load goes on, as long as it shows signs of life.
            Some(Active::Load(_)) => (Command::Report, LOAD_PATIENCE),
            _ => return,
        };
        if let Some(running) = &mut self.running {
            running.host.send(command);
            // A thread cannot be killed.
            if self.runner.is_some() {
                running.deadline.get_or_insert(Instant::now() + patience);
            }
        }
    }

    fn hear(&mut self, report: Report) {
        let Some(running) = &mut self.running else { return };
        let event = match report {
            Report::Event(event) => event,
            Report::Broken => return running.retiring = true,
            Report::Warning(text) => {
                let request =
                    if let Some(Active::Request(id, ..)) = self.active { Some(id) } else { None };
                return journal::warning(request, &text);
            }
        };
        if event.ends().is_some() || matches!(self.active, Some(Active::Load(_))) {
            running.deadline = None;
        }
        match (&event, &mut self.active) {
            (Event::Status(_), _) => {}
            (_, Some(Active::ReadAhead(_))) => {
                if let Event::Failed { failure, .. } = &event {
                    journal::read_ahead_failed(failure);
                }
                self.active.take_if(|_| event.ends().is_some());
                return;
            }
            (Event::Started { prompt, .. }, Some(Active::Request(_, stats, _))) => {
                (stats.prompt_tokens, stats.cached_tokens) = (prompt.tokens, prompt.cached_tokens);
            }
            (Event::Token { .. }, Some(Active::Request(_, stats, started))) => {
                stats.count_token(started.elapsed())
            }
            (Event::Loaded(info), _) => {
                running.model = Some(info.spec.clone());
                (self.standing_model, self.active) = (Some(info.spec.clone()), None);
            }
            (Event::Finished { reason, .. }, _) => {
                self.active = None;
                if *reason != FinishReason::Cancelled {
                    self.guard = Guard::default();
                }
            }
            (Event::Failed { failure, stats, .. }, Some(Active::Request(_, known, _))) => {
                *known = *stats;
                return self.fail_active(failure.clone());
            }
            (Event::LoadFailed { failure, .. }, _) => {
                // The previous model may be gone. If it is not, loading it again costs nothing.
                running.model = None;
                return self.fail_active(failure.clone());
            }
            _ => {}
        }
        self.announce(event);
    }

    fn lose_engine(&mut self, failure: Failure) {
        match &self.active {
            Some(Active::Load(spec)) => _ = self.standing_model.get_or_insert_with(|| spec.clone()),
            Some(Active::Request(..)) => {}
            Some(Active::ReadAhead(_)) | None => journal::warning(None, &failure.message),
        }
        self.fail_active(failure);
    }

    /// Ends what is under way, if anything is, and counts the failure once.
    fn fail_active(&mut self, failure: Failure) {
        match self.active.take() {
            Some(Active::Request(id, stats, _)) => {
                self.announce(Event::Failed { id, failure: failure.clone(), stats })
            }
            Some(Active::Load(model)) => {
                self.announce(Event::LoadFailed { model: model.clone(), failure: failure.clone() });
                self.end_waiting_requests(
                    |request| request.model == model,
                    |id| failed(id, &failure),
                );
            }
            Some(Active::ReadAhead(_)) | None => {}
        }
        if let Some(halt) = self.guard.count(failure) {
            self.running = None;
            self.announce(Event::Halted(halt));
        }
    }

    /// Starts whatever comes next: an engine, new settings, a load or a request.
    fn advance(&mut self) {
        while self.active.is_none() {
            if let Some(halt) = self.guard.halt() {
                for waiting in mem::take(&mut self.queue) {
                    self.announce(match waiting {
                        Waiting::Load(model) => Event::LoadFailed { model, failure: halt.clone() },
                        Waiting::Request(request) => failed(request.id, halt),
                    });
                }
                return;
            }
            self.follow_settings();
            let Some(running) = &mut self.running else {
                self.start_engine();
                continue;
            };
            let (active, command) = match self.queue.pop_front() {
                // A guess at what is coming is no reason to load a model.
                None => match self
                    .read_ahead
                    .take()
                    .filter(|ahead| running.model.as_ref() == Some(&ahead.model))
                {
                    Some(ahead) => (Active::ReadAhead(ahead.id), Command::ReadAhead(ahead)),
                    None => return,
                },
                Some(Waiting::Load(spec)) => (Active::Load(spec.clone()), Command::Load(spec)),
                Some(Waiting::Request(request))
                    if running.model.as_ref() == Some(&request.model) =>
                {
                    (
                        Active::Request(request.id, Stats::default(), Instant::now()),
                        Command::Generate(request),
                    )
                }
                Some(Waiting::Request(request)) => {
                    let load = Waiting::Load(request.model.clone());
                    self.queue.push_front(Waiting::Request(request));
                    self.queue.push_front(load);
                    continue;
                }
            };
            running.host.send(command);
            self.active = Some(active);
        }
    }

    /// Passes new settings on to an idle engine, or ends it if they need a new one.
    fn follow_settings(&mut self) {
        let Some(running) = &mut self.running else { return };
        let helps = |need| {
            need == Applies::NewEngine || (need == Applies::NewProcess && self.runner.is_some())
        };
        if running.retiring
            || tuning::change_needs(&running.settings, &self.settings).into_iter().any(helps)
        {
            self.running = None;
        } else if running.settings != self.settings {
            if running.settings.limits.memory != self.settings.limits.memory {
                // The next request loads it again, which only checks that it fits.
                running.model = None;
            }
            running.settings = self.settings.clone();
            running.host.send(Command::Configure(self.settings.clone()));
        }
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
                    deadline: None,
                    retiring: false,
                });
                if self.queue.is_empty() {
                    self.queue.extend(self.standing_model.clone().map(Waiting::Load));
                }
            }
            Err(failure) => self.lose_engine(failure),
        }
    }

    fn end_waiting_requests(
        &mut self,
        chosen: impl Fn(&Request) -> bool,
        ending: impl Fn(RequestId) -> Event,
    ) {
        for waiting in mem::take(&mut self.queue) {
            match waiting {
                Waiting::Request(request) if chosen(&request) => self.announce(ending(request.id)),
                other => self.queue.push_back(other),
            }
        }
    }

    fn announce(&self, event: Event) {
        journal::record(&event);
        let _ = self.events.send(event);
    }
}

fn cancelled(id: RequestId) -> Event {
    Event::Finished { id, reason: FinishReason::Cancelled, stats: Stats::default() }
}

fn failed(id: RequestId, failure: &Failure) -> Event {
    Event::Failed { id, failure: failure.clone(), stats: Stats::default() }
}
