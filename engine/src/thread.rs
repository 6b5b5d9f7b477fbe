//! The engine thread. It owns the model and does one load or request at a time; the supervisor queues.

use std::{
    io,
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
};

use kernels::Isa;
use mlx_bridge::runtime;
use protocol::{
    Command, EngineSettings, Event, Failure, FailureKind, Hosting, MemoryUse, ModelSpec, Request,
    Status,
};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    backend::{LoadOptions, LoadWatcher},
    decode::Job,
    load::{Loaded, load},
    panics::contain,
    tuning::{self, Device},
};

/// MLX walks and frees its graphs recursively.
const STACK_BYTES: usize = 16 << 20;
const PROGRESS_STEP: f32 = 0.02;

/// What the engine thread tells the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Event(Event),
    /// For the log, which only the app's process writes.
    Warning(String),
    /// The backend failed its probe. Comes before the last event of the request that broke it.
    Broken,
}

pub struct EngineThread {
    commands: Sender<(Command, Arc<AtomicBool>)>,
    /// Of the latest load or request.
    cancel: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl EngineThread {
    pub fn spawn(
        hosting: Hosting,
        settings: EngineSettings,
        report: impl Fn(Report) + Send + 'static,
    ) -> io::Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let serve = move || {
            let line = Line {
                hosting,
                settings,
                inbox,
                report: Box::new(report),
                bytes_outside_mlx: 0,
                peak: 0,
            };
            Engine { line, model: None }.serve();
        };
        let thread =
            thread::Builder::new().name("engine".into()).stack_size(STACK_BYTES).spawn(serve)?;
        Ok(Self { commands, cancel: Arc::default(), thread: Some(thread) })
    }

    /// While a load or request is under way, only `Cancel` and `Report` may be sent.
    pub fn send(&mut self, command: Command) {
        match command {
            Command::Cancel(_) => return self.cancel.store(true, Ordering::Relaxed),
            Command::Load(_) | Command::Generate(_) | Command::ReadAhead(_) => {
                self.cancel = Arc::default()
            }
            _ => {}
        }
        let _ = self.commands.send((command, Arc::clone(&self.cancel)));
    }
}

impl Drop for EngineThread {
    fn drop(&mut self) {
        self.cancel.store(true, Ordering::Relaxed);
        // Closing the channel ends the thread.
        self.commands = mpsc::channel().0;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Engine {
    line: Line,
    model: Option<Loaded>,
}

/// All that it takes to talk to the supervisor, also while the model is busy.
struct Line {
    hosting: Hosting,
    settings: EngineSettings,
    inbox: Receiver<(Command, Arc<AtomicBool>)>,
    report: Box<dyn Fn(Report)>,
    bytes_outside_mlx: usize,
    peak: usize,
}

impl Engine {
    fn serve(mut self) {
        self.line.apply_settings();
        while let Ok((command, cancel)) = self.line.inbox.recv() {
            match command {
                Command::Load(spec) => self.load(spec, &cancel),
                Command::Generate(request) => self.generate(&request, &cancel, false),
                Command::ReadAhead(request) => self.generate(&request, &cancel, true),
                Command::Configure(settings) => {
                    self.line.settings = settings;
                    self.line.apply_settings();
                }
                _ => self.line.send_status(),
            }
        }
        let _ = mlx_bridge::try_synchronize();
        drop(self.model);
        let _ = runtime::try_clear_streams();
    }

    fn load(&mut self, spec: ModelSpec, cancel: &AtomicBool) {
        let settings = self.line.settings.clone();
        let threads = self.line.threads();
        let mut watcher = Watcher { line: &mut self.line, spec: &spec, cancel, reported: f32::MIN };
        let outcome = contain(|| {
            watcher.progress(0.0)?;
            let mut options = LoadOptions::new(Isa::best(), threads)?;
            options.weight_cache = settings.weight_cache;
            load(
                &mut self.model,
                &spec,
                Device::choose(settings.backend)?,
                settings.limits.memory,
                &options,
                &mut watcher,
            )
        });
        self.measure();
        let event = match outcome {
            Ok(info) => Event::Loaded(info),
            Err(error) => {
                let _ = mlx_bridge::try_synchronize();
                Event::LoadFailed { model: spec, failure: self.line.traced(&error) }
            }
        };
        self.line.send(event);
    }

    fn generate(&mut self, request: &Request, cancel: &Arc<AtomicBool>, reading_ahead: bool) {
        let id = request.id;
        let Some(Loaded { info, format, decoder }) = &mut self.model else {
            let failure = Failure::new(FailureKind::Model, "no model is loaded", "Choose a model.");
            return self.line.send(Event::Failed { id, failure, stats: Default::default() });
        };
        let warn = &|text| self.line.warn(text);
        let emit = &mut |event| self.line.send_while_busy(event);
        let outcome = decoder.generate(Job {
            request,
            format,
            context: info.context,
            cancel,
            emit,
            warn,
            reading_ahead,
        });
        self.measure();
        let event = match outcome.ending {
            Ok(reason) => Event::Finished { id, reason, stats: outcome.stats },
            Err(error) => {
                Event::Failed { id, failure: self.line.traced(&error), stats: outcome.stats }
            }
        };
        for error in outcome.later_errors {
            self.line.warn(format!("a cleanup failed as well: {error}"));
        }
        if outcome.broken {
            (self.line.report)(Report::Broken);
        }
        self.line.send(event);
    }

    fn measure(&mut self) {
        self.line.bytes_outside_mlx =
            self.model.as_ref().map_or(0, |model| model.decoder.bytes_outside_mlx());
        self.line.peak = self.line.peak.max(self.line.bytes_outside_mlx);
    }
}

impl Line {
    fn send(&self, event: Event) {
        (self.report)(Report::Event(event));
    }

    /// Also answers any `Report`, which is the only command that can be waiting.
    fn send_while_busy(&self, event: Event) {
        self.send(event);
        while self.inbox.try_recv().is_ok() {
            self.send_status();
        }
    }

    fn warn(&self, text: String) {
        (self.report)(Report::Warning(text));
    }

    /// Logs where `error` happened, and puts it in the user's words.
    fn traced(&self, error: &Error) -> Failure {
        if let Some(trace) = error.backtrace() {
            self.warn(format!("{}, at:\n{trace}", error.cause()));
        }
        error.failure()
    }

    fn threads(&self) -> usize {
        self.settings
            .threads
            .unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get))
    }

    fn apply_settings(&self) {
        if let Err(error) = contain(|| tuning::apply(&self.settings)) {
            self.warn(format!("not every MLX setting could be applied: {error}"));
        }
        self.send_status();
    }

    fn send_status(&self) {
        let memory = runtime::try_memory().map(|mlx| MemoryUse {
            active: (mlx.active + self.bytes_outside_mlx) as u64,
            cached: mlx.cached as u64,
            peak: (mlx.peak + self.peak) as u64,
        });
        self.send(Event::Status(Status {
            hosting: self.hosting,
            pid: std::process::id(),
            mlx_version: runtime::try_version().unwrap_or_else(|error| error.to_string()),
            backend: Device::choose(self.settings.backend).map_or("none", Device::name).into(),
            kernels: Isa::best().name().into(),
            threads: self.threads(),
            knobs: tuning::knobs_received(),
            limits: tuning::limits_in_force(),
            memory: memory.unwrap_or_default(),
        }));
    }
}

struct Watcher<'a> {
    line: &'a mut Line,
    spec: &'a ModelSpec,
    cancel: &'a AtomicBool,
    reported: f32,
}

impl LoadWatcher for Watcher<'_> {
    fn progress(&mut self, fraction: f32) -> Result<()> {
        if self.cancel.load(Ordering::Relaxed) {
            return Err(Failure::new(
                FailureKind::BadInput,
                "the load was stopped",
                "Choose the model again.",
            )
            .into());
        }
        if fraction >= self.reported + PROGRESS_STEP {
            self.reported = fraction;
            self.line.send_while_busy(Event::Loading { model: self.spec.clone(), fraction });
        }
        Ok(())
    }

    fn note(&mut self, text: String) {
        self.line.warn(text);
    }
}
