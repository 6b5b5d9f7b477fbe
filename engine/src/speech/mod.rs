//! Whisper and Kokoro. A request is a job that advances a slice at a time, a window of sound or a
//! piece of text, so that replies go on between its slices.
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
    sync::{Arc, atomic::AtomicBool},
    thread,
};

use prompt::ModelError;
use protocol::{Failure, FailureKind, SpeechOutput, SpeechRequest, SpeechTask};
use speech::kokoro::Accent;

use self::{
    kokoro::{Kokoro, Reading},
    turn::Turn,
    whisper::{Transcription, Whisper},
};
use crate::{Result, backend::LoadOptions, decode::drill::Drill, panics::contain};

/// The models that were used last.
#[derive(Default)]
pub struct Speech {
    whisper: Option<(PathBuf, Arc<Whisper>)>,
    kokoro: Option<((PathBuf, Accent), Arc<Kokoro>)>,
}

pub struct Job {
    request: SpeechRequest,
    /// Set by the first slice, which loads the model.
    work: Option<Work>,
    /// The windows or pieces so far, which are the steps of a fault drill.
    turns: usize,
}

enum Work {
    Transcription(Transcription),
    Reading(Reading),
}

pub struct Slice<'a> {
    pub options: &'a LoadOptions,
    pub cancel: &'a Arc<AtomicBool>,
    pub emit: &'a mut dyn FnMut(SpeechOutput),
}

impl Speech {
    pub fn begin(&mut self, request: SpeechRequest) -> Result<Job> {
        match &request.task {
            SpeechTask::Transcribe { language, .. } => {
                language.as_deref().map(speech::check_language).transpose()?;
            }
            SpeechTask::Speak { voice, speed, .. } => {
                speech::check_voice(voice)?;
                speech::check_speed(*speed)?;
            }
        }
        Ok(Job { request, work: None, turns: 0 })
    }

    /// Returns whether the job is done. A slice that is cancelled ends early and emits nothing.
    pub fn advance(&mut self, job: &mut Job, slice: Slice<'_>) -> Result<bool> {
        let Some(work) = &mut job.work else {
            job.work = Some(self.prepare(&job.request, slice.options)?);
            return Ok(false);
        };
        let turn = Turn::new(&slice, Drill(job.request.fault), job.turns);
        job.turns += 1;
        match work {
            Work::Transcription(transcription) => transcription.advance(&turn, slice.emit),
            Work::Reading(reading) => reading.advance(&turn, slice.emit),
        }
    }

    pub fn bytes_outside_mlx(&self) -> usize {
        let whisper = self.whisper.as_ref().map_or(0, |(_, model)| model.bytes);
        whisper + self.kokoro.as_ref().map_or(0, |(_, model)| model.bytes)
    }

    fn prepare(&mut self, request: &SpeechRequest, options: &LoadOptions) -> Result<Work> {
        let folder = &request.folder;
        Ok(match &request.task {
            SpeechTask::Transcribe { samples, language } => {
                let model =
                    kept(&mut self.whisper, folder.clone(), || Whisper::load(folder, options))?;
                Work::Transcription(Transcription::new(model, samples, language.as_deref())?)
            }
            SpeechTask::Speak { text, voice, speed } => {
                let [table, weights, styles] =
                    speech::kokoro_files(voice)?.map(|file| folder.join(file));
                let styles = speech::kokoro::Voice::read(&styles).map_err(unusable)?;
                let accent = Accent::of(voice);
                let load = || Kokoro::load(&table, &weights, accent, options);
                let model = kept(&mut self.kokoro, (folder.clone(), accent), load)?;
                Work::Reading(Reading::new(model, styles, text, *speed))
            }
        })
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

/// Reads the `text` side of a model on another thread, while this one packs its `weights`.
fn side_by_side<T: Send, W>(
    text: impl FnOnce() -> Loaded<T> + Send,
    weights: impl FnOnce() -> Loaded<W>,
) -> Result<(T, W)> {
    thread::scope(|scope| {
        let text = scope.spawn(|| contain(|| Ok(text().map_err(unusable)?)));
        let weights = weights().map_err(unusable);
        Ok((text.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))?, weights?))
    })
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
