//! `@clip.mp3`: recordings that the draft names, which are attached as their transcripts.

use audio::DecodeError;
use protocol::{Failure, RequestId};

use super::{App, Transcription};
use crate::{app::Topic, composer::attach::Recording};

pub struct Attaching {
    /// As the draft has it.
    pub name: String,
    recording: Recording,
    pub transcription: Transcription,
}

impl App {
    /// Starts on a recording, unless that has been done.
    pub(in crate::app) fn transcribe_file(&mut self, name: String, recording: Recording) {
        let is_known = self.speech.transcripts.contains_key(&recording)
            || self.speech.attaching.iter().any(|file| file.recording == recording);
        if is_known {
            return;
        }
        self.composer.known_costs.remove(&name);
        let transcription = self.transcription(None);
        let (id, path) = (transcription.job.id, recording.path.clone());
        self.speech.attaching.push(Attaching { name, recording, transcription });
        let decode =
            move || audio::decode_file(&path, audio::longest_within(hub::available_memory()));
        self.post.spawn(decode, move |app, samples| app.decoded(id, samples));
    }

    fn decoded(&mut self, id: RequestId, samples: Result<Vec<f32>, DecodeError>) {
        let Some(at) = self.attaching_at(id) else { return };
        match samples {
            Ok(samples) => {
                self.speech.attaching[at].transcription.samples = Some(samples.into());
                self.fetch_whisper(id);
            }
            Err(error) => self.settle(at, Err(format!("it {error}"))),
        }
    }

    fn attaching_at(&self, id: RequestId) -> Option<usize> {
        self.speech.attaching.iter().position(|file| file.transcription.job.id == id)
    }

    pub(super) fn recording_ended(&mut self, id: RequestId, outcome: Result<(), &Failure>) {
        let Some(at) = self.attaching_at(id) else { return };
        let transcript = match (outcome, self.speech.attaching[at].transcription.text()) {
            (Ok(()), "") => Err("no speech was heard in it".into()),
            (Ok(()), text) => Ok(text.into()),
            (Err(failure), _) => {
                self.report(Topic::Recording, failure, "Sending tries again.");
                self.sending.awaiting = None;
                Err("it was not transcribed".into())
            }
        };
        self.settle(at, transcript);
    }

    fn settle(&mut self, at: usize, transcript: Result<String, String>) {
        let file = self.speech.attaching.remove(at);
        self.speech.transcripts.insert(file.recording, transcript);
        self.ahead.invalidate();
        self.price_attachments();
        if self.is_awaiting_transcripts() && self.speech.attaching.is_empty() {
            self.send_draft();
        }
    }

    /// Stops work on the recordings that have left the draft.
    pub(in crate::app) fn drop_unmentioned_recordings(&mut self) {
        self.speech.attaching.retain(|file| self.composer.mentioned.contains(&file.name));
        self.dismiss(Topic::Recording);
    }
}
