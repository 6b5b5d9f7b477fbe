use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use crate::HubError;

const REPORT_EVERY: Duration = Duration::from_millis(100);
const SPEED_WINDOW: Duration = Duration::from_secs(5);

/// Stops a download from another thread. What has arrived is kept.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// The download returns after its current read, which on a silent connection lasts until the timeout.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Asking the hub for the files. The total is not known yet.
    #[default]
    Connecting,
    /// Another download of the same model is running.
    Waiting,
    /// Checking what is already on disk.
    Verifying,
    Downloading,
}

/// Bytes, over all the files of the model and of a draft that comes with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub stage: Stage,
    pub done: u64,
    pub total: u64,
    /// Over the last few seconds; 0 until it is known.
    pub bytes_per_second: u64,
    pub time_left: Option<Duration>,
}

/// Reports progress a few times a second, and notices a cancel.
pub(crate) struct Meter<'a> {
    pub total: u64,
    /// The bytes of the files that are finished.
    pub finished: u64,
    /// The bytes of a download that follows this one, and counts in its total.
    pub expected_next: u64,
    stage: Stage,
    /// When each recent report of this stage was made, and what was done by then.
    reports: VecDeque<(Instant, u64)>,
    cancel: &'a Cancel,
    listener: &'a mut dyn FnMut(&Progress),
}

impl<'a> Meter<'a> {
    pub fn new(cancel: &'a Cancel, listener: &'a mut dyn FnMut(&Progress)) -> Self {
        let (stage, reports) = Default::default();
        Self { total: 0, finished: 0, expected_next: 0, stage, reports, cancel, listener }
    }

    /// `in_file` is how far the current file has come.
    pub fn update(&mut self, stage: Stage, in_file: u64) -> Result<(), HubError> {
        let (now, done, total) = (Instant::now(), self.finished + in_file, self.total);
        let is_due = |&(at, before): &(Instant, u64)| {
            now - at >= REPORT_EVERY || (done == total && before != total)
        };
        if stage != self.stage {
            self.stage = stage;
            self.reports.clear();
        }
        if self.reports.back().is_none_or(is_due) {
            while self.reports.get(1).is_some_and(|&(at, _)| now - at > SPEED_WINDOW) {
                self.reports.pop_front();
            }
            let speed = |&(at, before): &(Instant, u64)| {
                (done.saturating_sub(before) as f64 / (now - at).as_secs_f64()) as u64
            };
            let oldest = self.reports.front().filter(|_| stage == Stage::Downloading);
            let bytes_per_second = oldest.map_or(0, speed);
            let seconds_left = total.saturating_sub(done).checked_div(bytes_per_second);
            let time_left = seconds_left.map(Duration::from_secs);
            self.reports.push_back((now, done));
            (self.listener)(&Progress { stage, done, total, bytes_per_second, time_left });
        }
        self.check_cancel()
    }

    pub fn pause(&self, time: Duration) -> Result<(), HubError> {
        let start = Instant::now();
        while start.elapsed() < time {
            self.check_cancel()?;
            thread::sleep(REPORT_EVERY.min(time));
        }
        Ok(())
    }

    fn check_cancel(&self) -> Result<(), HubError> {
        if self.cancel.0.load(Ordering::Relaxed) { Err(HubError::Cancelled) } else { Ok(()) }
    }
}
