//! From requests to their replies. All requests for a model share its steps, and join and leave between
//! them.

mod admission;
pub mod drill;
mod ending;
mod grammar;
mod job;
mod reply;
mod run;
mod sampling;
mod shelf;
mod step;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

pub use self::job::{Job, Preparer, Ticket};
use self::{run::Run, shelf::Shelf, step::InFlight};
use crate::{
    backend::{Backend, LoadOptions},
    draft::Drafter,
    panics::contain,
    report::Outbox,
};

/// A [`Decoder`] on any backend. Its caller repeats `retire`, `save`, `admit` and `step` while it is busy.
/// The first three do nothing while a step is in flight.
pub trait Generate {
    fn submit(&mut self, job: Job);

    fn is_busy(&self) -> bool;

    /// Whether a step has been scheduled and not read. Nothing else may use the backend until it is.
    fn is_in_flight(&self) -> bool;

    /// Ends the requests that are complete or cancelled.
    fn retire(&mut self, out: &mut Outbox);

    /// Writes the KV file of a finished reply, unless that would stall another.
    fn save(&mut self, out: &mut Outbox);

    /// Starts the waiting requests that there is memory for.
    fn admit(&mut self, out: &mut Outbox);

    /// Reads one step. If it `may_look_ahead`, it can leave the next in flight.
    fn step(&mut self, may_look_ahead: bool, out: &mut Outbox);

    /// The bytes that all KV caches together may take. A lone request is not held to it.
    fn limit_caches(&mut self, bytes: usize);

    /// Memory that MLX's own figures leave out.
    fn bytes_outside_mlx(&self) -> usize;
}

/// A loaded model, and the sequences that it works on.
pub struct Decoder<B: Backend> {
    backend: B,
    options: LoadOptions,
    drafter: Drafter<B>,
    cache_budget: usize,
    waiting: VecDeque<Job>,
    /// Whether a job has come since the waiting ones were last looked at.
    newcomers: bool,
    /// The oldest first.
    runs: Vec<Run<B>>,
    shelf: Shelf<B>,
    /// The lookahead step. It has every run in it.
    ahead: Option<InFlight>,
    /// Whether a step is being built, so that a throw spoils nothing.
    building: bool,
}

impl<B: Backend> Decoder<B> {
    pub fn new(backend: B, options: LoadOptions) -> Self {
        Self {
            backend,
            options,
            drafter: Drafter::new(),
            cache_budget: usize::MAX,
            waiting: VecDeque::new(),
            newcomers: false,
            runs: Vec::new(),
            shelf: Shelf::new(),
            ahead: None,
            building: false,
        }
    }
}

impl<B: Backend> Generate for Decoder<B> {
    fn submit(&mut self, job: Job) {
        self.waiting.push_back(job);
        self.newcomers = true;
    }

    fn is_busy(&self) -> bool {
        !(self.runs.is_empty() && self.waiting.is_empty())
    }

    fn is_in_flight(&self) -> bool {
        self.ahead.is_some()
    }

    fn retire(&mut self, out: &mut Outbox) {
        if !self.is_in_flight() {
            self.end_what_is_over(out);
        }
    }

    fn save(&mut self, out: &mut Outbox) {
        if self.runs.is_empty() {
            self.shelf.save(&self.backend, out);
        }
    }

    fn admit(&mut self, out: &mut Outbox) {
        if !self.is_in_flight() {
            self.start_what_fits(out);
        }
    }

    fn step(&mut self, may_look_ahead: bool, out: &mut Outbox) {
        if let Err(error) = contain(|| self.advance(may_look_ahead, out)) {
            self.fail_step(error, out);
        }
    }

    fn limit_caches(&mut self, bytes: usize) {
        self.cache_budget = bytes;
    }

    fn bytes_outside_mlx(&self) -> usize {
        let weights = self.backend.bytes_outside_mlx(0);
        let positions = self.runs.iter().map(Run::position).chain(self.shelf.positions());
        let caches = positions.map(|held| self.backend.bytes_outside_mlx(held) - weights);
        weights + caches.sum::<usize>() + self.drafter.bytes_outside_mlx()
    }
}
