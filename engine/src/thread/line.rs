//! All that it takes to talk to the supervisor, also in the middle of a load.

use std::{
    collections::VecDeque,
    mem,
    num::NonZero,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::Receiver,
    },
    thread,
};

use kernels::Isa;
use mlx_bridge::runtime;
use protocol::{
    Command, EngineSettings, Event, Failure, FailureKind, Hosting, MemoryUse, ModelSpec, Status,
};

use super::Letter;
use crate::{
    Result,
    backend::LoadWatcher,
    panics::contain,
    report::{Outbox, Report},
    tuning::{self, Device},
};

const PROGRESS_STEP: f32 = 0.02;

pub struct Line {
    hosting: Hosting,
    pub settings: EngineSettings,
    inbox: Receiver<Letter>,
    /// Those that came during a load.
    unread: VecDeque<Letter>,
    pub out: Outbox,
    report: Box<dyn Fn(Vec<Report>)>,
    bytes_outside_mlx: usize,
    peak: usize,
}

impl Line {
    pub fn new(
        hosting: Hosting,
        settings: EngineSettings,
        inbox: Receiver<Letter>,
        report: Box<dyn Fn(Vec<Report>)>,
    ) -> Self {
        let (unread, out) = Default::default();
        Self { hosting, settings, inbox, unread, out, report, bytes_outside_mlx: 0, peak: 0 }
    }

    pub fn flush(&mut self) {
        if !self.out.0.is_empty() {
            (self.report)(mem::take(&mut self.out.0));
        }
    }

    pub fn next_letter(&mut self, waits: bool) -> Option<Letter> {
        self.flush();
        let fresh = || if waits { self.inbox.recv().ok() } else { self.inbox.try_recv().ok() };
        self.unread.pop_front().or_else(fresh)
    }

    pub fn note_memory(&mut self, bytes_outside_mlx: usize) {
        (self.bytes_outside_mlx, self.peak) = (bytes_outside_mlx, self.peak.max(bytes_outside_mlx));
    }

    pub fn threads(&self) -> usize {
        self.settings
            .threads
            .unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get))
    }

    /// Nothing may be in flight.
    pub fn apply_settings(&mut self) {
        if let Err(error) = contain(|| tuning::apply(&self.settings)) {
            self.out.warn(None, format!("not every MLX setting could be applied: {error}"));
        }
        self.send_status();
    }

    pub fn send_status(&mut self) {
        let memory = runtime::try_memory().map(|mlx| MemoryUse {
            active: (mlx.active + self.bytes_outside_mlx) as u64,
            cached: mlx.cached as u64,
            peak: (mlx.peak + self.peak) as u64,
        });
        self.out.send(Event::Status(Status {
            hosting: self.hosting,
            pid: std::process::id(),
            mlx_version: runtime::try_version().unwrap_or_else(|error| error.to_string()),
            backend: Device::choose(self.settings.backend).map_or("none", Device::name).into(),
            notice: tuning::cuda_failure(),
            kernels: Isa::best().name().into(),
            threads: self.threads(),
            knobs: tuning::knobs_received(),
            limits: tuning::limits_in_force(),
            memory: memory.unwrap_or_default(),
        }));
    }
}

pub struct Watcher<'a> {
    line: &'a mut Line,
    spec: &'a ModelSpec,
    stop: &'a AtomicBool,
    reported: f32,
}

impl<'a> Watcher<'a> {
    pub fn new(line: &'a mut Line, spec: &'a ModelSpec, stop: &'a AtomicBool) -> Self {
        Self { line, spec, stop, reported: f32::MIN }
    }
}

impl LoadWatcher for Watcher<'_> {
    fn progress(&mut self, fraction: f32) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) {
            return Err(Failure::new(
                FailureKind::BadInput,
                "the load was stopped",
                "Choose the model again.",
            )
            .into());
        }
        if fraction >= self.reported + PROGRESS_STEP {
            self.reported = fraction;
            self.line.out.send(Event::Loading { model: self.spec.clone(), fraction });
            while let Ok(letter) = self.line.inbox.try_recv() {
                match letter {
                    Letter::Command(Command::Report, _) => self.line.send_status(),
                    other => self.line.unread.push_back(other),
                }
            }
            self.line.flush();
        }
        Ok(())
    }

    fn note(&mut self, text: String) {
        self.line.out.warn(None, text);
    }
}
