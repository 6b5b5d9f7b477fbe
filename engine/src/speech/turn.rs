//! A job's dealings with MLX, window by window or piece by piece, and the places where a fault drill
//! strikes them.

use std::{
    sync::mpsc::{self, Sender},
    time::{Duration, Instant},
};

use bytemuck::cast_slice;
use futures_lite::future::{block_on, poll_once, yield_now};
use mlx_bridge::{Array, Element, Error, Result, try_eval, try_kernel};
use protocol::SpeechOutput;

use super::layers::Runner;
use crate::{
    decode::drill::{Drill, Step},
    panics,
};

/// After this long, a model stops at the next of its pauses.
const SLICE: Duration = Duration::from_millis(30);

pub struct Turn {
    runner: Runner,
    drill: Drill,
    /// The windows or pieces so far, which are the steps of a fault drill.
    index: usize,
    outputs: Sender<SpeechOutput>,
}

impl Turn {
    pub fn new(runner: Runner, drill: Drill, outputs: Sender<SpeechOutput>) -> Self {
        Self { runner, drill, index: 0, outputs }
    }

    pub fn emit(&self, output: SpeechOutput) {
        let _ = self.outputs.send(output);
    }

    /// Ends a window or a piece, and lets what it gave go out.
    pub async fn pass(&mut self) {
        self.index += 1;
        yield_now().await;
    }

    /// The array whose values `work` gives. Each slice of the work is one primitive on MLX's stream.
    pub async fn kernel<T: Element, F>(
        &self,
        shape: &[usize],
        work: impl FnOnce(Runner) -> F,
    ) -> Result<Array>
    where
        F: Future<Output = Vec<T>> + Send + 'static,
    {
        let mut work = Box::pin(work(self.runner.clone()));
        loop {
            yield_now().await;
            let (put_back, unfinished) = mpsc::channel();
            let array = try_kernel(&[], shape, T::DTYPE, move |_, output| {
                let began = Instant::now();
                while began.elapsed() < SLICE {
                    if let Some(values) = panics::quietly(|| block_on(poll_once(&mut work))) {
                        output.copy_from_slice(cast_slice(&values));
                        return Ok(());
                    }
                }
                let _ = put_back.send(work);
                Ok(())
            })?;
            try_eval(&[&array])?;
            let Ok(rest) = unfinished.try_recv() else { return Ok(array) };
            work = rest;
        }
    }

    /// Marks the end of the model's first half, which a drill takes for its prefill.
    pub fn encoded(&self, array: Array) -> Result<Array> {
        self.drill.to_schedule(Step::Prefill(self.index), array)
    }

    /// Builds on a matrix whose shape depends on the data. A `build` drill makes it a column short.
    pub fn shaped<T>(&self, matrix: &Array, build: impl FnOnce(&Array) -> Result<T>) -> Result<T> {
        let Err(drill) = self.drill.halfway_through_layers(self.step()) else {
            return build(matrix);
        };
        build(&matrix.try_slice(1, 1..matrix.shape()[1])?)
            .map_err(|mismatch| Error::new(format!("{drill}: {mismatch}")))
    }

    /// Evaluates the turn's result and copies it out, in one call of `try_array_to_raw_bytes`.
    pub fn read<T: Element>(&self, result: Array) -> Result<Vec<T>> {
        self.drill.to_read(self.step(), self.drill.to_schedule(self.step(), result)?)?.try_to_vec()
    }

    fn step(&self) -> Step {
        Step::Decode { index: self.index, rows: 1 }
    }
}
