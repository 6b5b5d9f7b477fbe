//! Talking and listening. Each job fetches its model, and fails alone.

mod aloud;
mod dictation;
mod recordings;
mod transcription;

use std::{path::PathBuf, thread};

pub use aloud::Reading;
use audio::Devices;
pub use dictation::Dictation;
use hub::{Cancel, Progress};
use protocol::{
    Command, Commands, Event, Failure, FailureKind, RequestId, SpeechRequest, SpeechTask,
};
pub use recordings::Attaching;
pub use transcription::Transcription;

use super::{App, Download};
use crate::composer::attach::Transcripts;

pub struct Speech {
    devices: Devices,
    pub dictation: Option<Dictation>,
    pub attaching: Vec<Attaching>,
    pub transcripts: Transcripts,
    pub reading: Option<Reading>,
}

/// A speech model, and the one request at a time that is made of it. Dropping it stops both the
/// download and the request.
pub struct Job {
    /// Tells its mail from that of a job which it has replaced.
    id: RequestId,
    /// The one that names its model.
    setting: &'static str,
    pub download: Download,
    /// Whether the model has turned out not to be on disk.
    is_fetching: bool,
    folder: Option<PathBuf>,
    request: Option<RequestId>,
    engine: Commands,
}

impl Speech {
    pub fn new(devices: Devices) -> Self {
        let (dictation, attaching, transcripts, reading) = Default::default();
        Self { devices, dictation, attaching, transcripts, reading }
    }

    pub fn is_dictating(&self) -> bool {
        self.dictation.as_ref().is_some_and(Dictation::is_active)
    }

    pub fn is_active(&self) -> bool {
        self.is_dictating() || !self.attaching.is_empty() || self.reading.is_some()
    }

    fn transcriptions(&mut self) -> impl Iterator<Item = &mut Transcription> {
        let dictation = self.dictation.iter_mut().map(|dictation| &mut dictation.transcription);
        dictation.chain(self.attaching.iter_mut().map(|file| &mut file.transcription))
    }

    fn job(&mut self, id: RequestId) -> Option<&mut Job> {
        let reading = self.reading.as_mut().map(|reading| &mut reading.job);
        let dictation = self.dictation.as_mut().map(|dictation| &mut dictation.transcription.job);
        let files = self.attaching.iter_mut().map(|file| &mut file.transcription.job);
        files.chain(dictation).chain(reading).find(|job| job.id == id)
    }
}

impl Job {
    pub fn is_fetching(&self) -> bool {
        self.is_fetching && self.folder.is_none()
    }

    fn is_ready(&self) -> bool {
        self.folder.is_some() && self.request.is_none()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.download.cancel.cancel();
        self.request.into_iter().for_each(|id| self.engine.send(Command::Cancel(id)));
    }
}

/// Closing a sound device waits for its thread, which the screen must not.
fn close(device: impl Send + 'static) {
    thread::spawn(move || drop(device));
}

impl App {
    /// A job for the model `name`, which is not looked for before [`Self::fetch_speech_model`].
    fn speech_job(&self, name: String, setting: &'static str) -> Job {
        Job {
            id: RequestId::fresh(),
            setting,
            download: Download { name, progress: Progress::default(), cancel: Cancel::default() },
            is_fetching: false,
            folder: None,
            request: None,
            engine: self.engine.clone(),
        }
    }

    fn fetch_speech_model(&mut self, id: RequestId, files: Vec<String>) {
        let (hub, post) = (self.hub(), self.post.clone());
        let Some(Job { download, .. }) = self.speech.job(id) else { return };
        let (name, cancel) = (download.name.clone(), download.cancel.clone());
        let fetch = move || {
            let files: Vec<_> = files.iter().map(String::as_str).collect();
            hub.fetch_files(&name, &files, &cancel, |&progress| {
                post.send(move |app| {
                    let Some(job) = app.speech.job(id) else { return };
                    (job.download.progress, job.is_fetching) = (progress, true);
                });
            })
        };
        self.post.spawn(fetch, move |app, fetched| match (fetched, app.speech.job(id)) {
            (_, None) => {}
            (Ok(folder), Some(job)) => {
                job.folder = Some(folder);
                app.advance_speech();
            }
            (Err(error), Some(_)) => app.speech_failed(id, error.into()),
        });
    }

    fn ask_speech(&mut self, id: RequestId, task: SpeechTask) {
        if self.halted.is_some() {
            self.restart_engine();
        }
        let Some(job) = self.speech.job(id) else { return };
        let request = SpeechRequest::new(job.folder.clone().unwrap_or_default(), task);
        job.request = Some(request.id);
        let request = SpeechRequest { fault: self.faults.take_next(), ..request };
        self.engine.send(Command::Speech(Box::new(request)));
    }

    /// Does whatever has become possible.
    pub(super) fn advance_speech(&mut self) {
        self.watch_microphone();
        let due: Vec<_> = self.speech.transcriptions().filter_map(Transcription::due).collect();
        due.into_iter().for_each(|(id, samples)| {
            self.ask_speech(
                id,
                SpeechTask::Transcribe { samples, language: self.config.language() },
            );
        });
        self.read_on();
    }

    pub(super) fn hear_speech(&mut self, event: &Event) {
        let Some(request) = event.request() else { return };
        let is_its = |job: &Job| job.request == Some(request);
        let id = if let Some(reading) = self.speech.reading.as_mut().filter(|r| is_its(&r.job)) {
            reading.hear(event);
            reading.job.id
        } else if let Some(writing) = self.speech.transcriptions().find(|t| is_its(&t.job)) {
            writing.hear(event);
            writing.job.id
        } else {
            return;
        };
        if event.ends().is_some() {
            self.speech.job(id).into_iter().for_each(|job| job.request = None);
        }
        match event {
            Event::Failed { failure, .. } => self.speech_failed(id, failure.clone()),
            Event::Finished { .. } => {
                self.dictation_ended(id, Ok(()));
                self.recording_ended(id, Ok(()));
                self.read_on();
            }
            _ => {}
        }
    }

    fn speech_failed(&mut self, id: RequestId, mut failure: Failure) {
        if let (FailureKind::Model, Some(job)) = (failure.kind, self.speech.job(id)) {
            // Its remedy is a setting, and not the list of chat models.
            failure = Failure { kind: FailureKind::BadInput, ..failure }.concerning(job.setting);
        }
        self.dictation_ended(id, Err(&failure));
        self.recording_ended(id, Err(&failure));
        self.reading_failed(id, &failure);
    }

    /// Stops the most pressing of what is going on, and says whether there was any.
    pub(super) fn stop_speech(&mut self) -> bool {
        self.discard_dictation() || self.stop_reading()
    }
}
