//! The step: a forward pass over uneven rows from several sequences, then sampling. Prefill and decode
//! are both this one step, on either form of the fused operations.

mod batch;
mod cache;
#[cfg(test)]
mod cache_tests;
pub mod cpu;
mod draw;
#[cfg(test)]
mod draw_tests;
pub mod portable;
#[cfg(test)]
mod tests;

use std::{
    io,
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicBool},
};

use batch::{Batch, Span};
pub use cache::{Cache, Kv, Mark};
pub use draw::Draw;
use kernels::{Cpu, Isa, PAGE};
use mlx_bridge::Array;
use protocol::{Failure, FailureKind};

use crate::{
    Result,
    model::{Blueprint, Graph},
};

/// What sampling gives when a logit is not a number.
pub const NO_TOKEN: u32 = u32::MAX;

#[derive(Clone)]
pub struct LoadOptions {
    /// One for all models, since two pools would fight over the cores.
    cpu: Arc<Mutex<Cpu>>,
    isa: Isa,
    pub weight_cache: Option<PathBuf>,
}

impl LoadOptions {
    pub fn new(isa: Isa, threads: usize) -> Result<Self> {
        let cpu = Cpu::new(isa, threads).map_err(|error| {
            let message = format!("{threads} threads could not be started: {error}");
            Failure::new(FailureKind::Memory, message, "Ask for fewer threads.")
        })?;
        Ok(Self { cpu: Arc::new(Mutex::new(cpu)), isa, weight_cache: None })
    }

    pub(crate) fn cpu(&self) -> MutexGuard<'_, Cpu> {
        unpoisoned(&self.cpu)
    }
}

/// For scratch, and for positions that rollback discards: a panic leaves nothing in them that matters.
fn unpoisoned<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Hears how a load is going. An error from it ends the load.
pub trait LoadWatcher {
    fn progress(&mut self, fraction: f32) -> Result<()>;
    fn note(&mut self, text: String);
}

/// For loads that nobody watches.
impl LoadWatcher for () {
    fn progress(&mut self, _: f32) -> Result<()> {
        Ok(())
    }

    fn note(&mut self, _: String) {}
}

/// One sequence's part of a step.
pub struct Feed<'a, B: Backend> {
    pub cache: &'a mut Cache<B::Kv>,
    /// A vector of ids, which need not have been computed yet. One out of range reads as the last.
    pub tokens: Array,
    /// Which of them to give logits for.
    pub wanted: Range<usize>,
}

#[derive(Default)]
pub struct StepOptions<'a> {
    /// Once set, the step may stop early and leave garbage in its logits and its cache positions.
    pub interrupt: Option<Arc<AtomicBool>>,
    /// Called with each layer's index once its cache has been appended to. For fault drills.
    pub after_layer: Option<&'a dyn Fn(usize) -> mlx_bridge::Result<()>>,
}

impl StepOptions<'_> {
    fn layer_built(&self, layer: usize) -> mlx_bridge::Result<()> {
        self.after_layer.map_or(Ok(()), |hook| hook(layer))
    }
}

pub trait Backend: Sized + 'static {
    type Kv: Kv;

    /// Tokens to a prefill step.
    const PREFILL_CHUNK: usize;
    /// Whether a failed step leaves the cache positions before its own intact.
    const FAILURE_SPARES_CACHE: bool;

    fn load(
        blueprint: Blueprint,
        options: &LoadOptions,
        watcher: &mut dyn LoadWatcher,
    ) -> Result<Self>;

    fn graph(&self) -> &Graph;

    fn new_cache(&self) -> Cache<Self::Kv> {
        Cache::new(self.graph())
    }

    /// A cache of its own that holds what `cache` does up to `mark`, or else up to the latest state before
    /// it. Nothing may be in flight.
    fn share(&self, cache: &Cache<Self::Kv>, mark: Mark) -> mlx_bridge::Result<Cache<Self::Kv>>;

    /// The most that a cache of `positions` takes.
    fn cache_bytes(&self, positions: usize) -> usize {
        self.graph().footprint.cache(positions.next_multiple_of(PAGE)) as usize
    }

    /// Memory that MLX's own figures leave out, with a cache of `positions`.
    fn bytes_outside_mlx(&self, positions: usize) -> usize;

    /// Builds the float32 logits of the wanted rows, feed after feed; there must be at least one. The
    /// caches advance at once, so the step has to be scheduled before the next one, or rolled back.
    fn forward(
        &self,
        feeds: &mut [Feed<'_, Self>],
        options: &StepOptions<'_>,
    ) -> mlx_bridge::Result<Array>;

    /// Builds a vector with a token for each row of `logits`.
    fn sample(&self, logits: &Array, draws: &[Draw]) -> mlx_bridge::Result<Array>;

    /// Extends `cache`, which holds a prefix of `tokens`, with as much of them as `file` has for this very
    /// model. Nothing may be in flight. A backend that keeps no files does nothing.
    fn restore(
        &self,
        _cache: &mut Cache<Self::Kv>,
        _tokens: &[u32],
        _file: &Path,
        _interrupt: &AtomicBool,
    ) {
    }

    /// Brings `file` up to date with `cache`, which holds a prefix of `tokens`. Nothing may be in flight.
    fn save(&self, _cache: &Cache<Self::Kv>, _tokens: &[u32], _file: &Path) -> io::Result<()> {
        Ok(())
    }
}
