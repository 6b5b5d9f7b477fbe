//! Whisper and Kokoro. A request is a future that the engine thread polls. It pauses between layers, so
//! that replies go on meanwhile, and it is stopped by being dropped.
//!
//! The layers run on the CPU kernels, as primitives on MLX's CPU stream, whatever its default device.

mod kokoro;
mod layers;
#[cfg(test)]
mod tests;
mod turn;
mod whisper;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver},
    },
};

use futures_lite::{
    FutureExt,
    future::{BoxedLocal, block_on, poll_once},
};
use prompt::ModelError;
use protocol::{Failure, FailureKind, SpeechOutput, SpeechRequest, SpeechTask};
use speech::kokoro::Accent;

use self::{kokoro::Kokoro, layers::Runner, turn::Turn, whisper::Whisper};
use crate::{Result, backend::LoadOptions, decode::drill::Drill, load::side_by_side};

/// The models that were used last.
#[derive(Default)]
pub struct Speech {
    whisper: Option<(PathBuf, Arc<Whisper>)>,
    kokoro: Option<((PathBuf, Accent), Arc<Kokoro>)>,
}

pub struct Job {
    work: BoxedLocal<Result<()>>,
    outputs: Receiver<SpeechOutput>,
}

impl Job {
    /// Works for one slice, and returns whether the job is done. Nothing is in flight afterwards.
    pub fn advance(&mut self, emit: impl FnMut(SpeechOutput)) -> Result<bool> {
        let ending = block_on(poll_once(&mut self.work));
        self.outputs.try_iter().for_each(emit);
        Ok(ending.transpose()?.is_some())
    }
}

impl Speech {
    /// Checks the request, and loads its model unless that is the one used last.
    pub fn begin(&mut self, request: SpeechRequest, options: &LoadOptions) -> Result<Job> {
        let (SpeechRequest { folder, task, fault, .. }, (sender, outputs)) =
            (request, mpsc::channel());
        let turn = Turn::new(Runner(options.clone()), Drill(fault), sender);
        let work = match task {
            SpeechTask::Transcribe { samples, language } => {
                language.as_deref().map(speech::check_language).transpose()?;
                let load = || Whisper::load(&folder, options);
                let model = kept(&mut self.whisper, folder.clone(), load)?;
                model.transcribe(turn, samples, language).boxed_local()
            }
            SpeechTask::Speak { text, voice, speed } => {
                speech::check_speed(speed)?;
                let [table, weights, styles] =
                    speech::kokoro_files(&voice)?.map(|file| folder.join(file));
                let styles = speech::kokoro::Voice::read(&styles).map_err(unusable)?;
                let accent = Accent::of(&voice);
                let load = || Kokoro::load(&table, &weights, accent, options);
                let model = kept(&mut self.kokoro, (folder, accent), load)?;
                model.read(turn, text, styles, speed).boxed_local()
            }
        };
        Ok(Job { work, outputs })
    }

    pub fn bytes_outside_mlx(&self) -> usize {
        let whisper = self.whisper.as_ref().map_or(0, |(_, model)| model.bytes);
        whisper + self.kokoro.as_ref().map_or(0, |(_, model)| model.bytes)
    }
}

/// The model in `slot`, after loading it there if the slot holds another.
fn kept<K: PartialEq, M>(
    slot: &mut Option<(K, Arc<M>)>,
    key: K,
    load: impl FnOnce() -> Result<M>,
) -> Result<Arc<M>> {
    let model = match slot.take().filter(|(held, _)| *held == key) {
        Some((_, model)) => model,
        None => Arc::new(load()?),
    };
    *slot = Some((key, Arc::clone(&model)));
    Ok(model)
}

fn read_both<T: Send, W>(
    text: impl FnOnce() -> Loaded<T> + Send,
    weights: impl FnOnce() -> Loaded<W>,
) -> Result<(T, W)> {
    side_by_side(|| Ok(text().map_err(unusable)?), || Ok(weights().map_err(unusable)?))
}

type Loaded<T> = std::result::Result<T, ModelError>;

fn unusable(error: ModelError) -> Failure {
    let advice = match error {
        ModelError::Missing(_) | ModelError::Damaged { .. } => {
            "Remove the model with `mlxchat rm REPO` to have it fetched again, or copy its folder again.".into()
        }
        ModelError::Unsupported { .. } => format!(
            "Choose a model laid out like {} or {}.",
            speech::DEFAULT_WHISPER,
            speech::DEFAULT_KOKORO
        ),
        _ => error.advice(),
    };
    Failure::new(FailureKind::Model, error.to_string(), advice)
}

/// Refuses a model whose `files`, with `working` bytes beside them, would not fit in memory.
fn check_room(files: &[impl AsRef<Path>], working: u64) -> Result<()> {
    let sizes = files.iter().filter_map(|file| fs::metadata(file).ok()).map(|about| about.len());
    let (needed, available) = (sizes.sum::<u64>() + working, prompt::available_memory());
    if needed <= available {
        return Ok(());
    }
    let (needed, available) = (prompt::size(needed), prompt::size(available));
    let message = format!("the speech model needs {needed} of memory, and {available} is free");
    Err(Failure::new(FailureKind::Memory, message, "Close other programs, or use smaller models.")
        .into())
}
