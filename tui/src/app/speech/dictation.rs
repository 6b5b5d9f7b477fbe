//! Speaking into the draft.

use std::time::Duration;

use audio::{DeviceError, Microphone};
use protocol::{Failure, RequestId};

use super::{App, Transcription, close};
use crate::{
    app::{Tone, Topic},
    keys::Action,
};

/// For a microphone that was forgotten.
const LONGEST: Duration = Duration::from_secs(3600);

pub struct Dictation {
    pub microphone: Option<Microphone>,
    pub transcription: Transcription,
    /// Its sound is kept for another try while the notice of the failure shows.
    has_failed: bool,
}

impl Dictation {
    pub fn is_active(&self) -> bool {
        !self.has_failed
    }

    /// Also while the microphone is being opened.
    pub fn is_recording(&self) -> bool {
        self.transcription.samples.is_none()
    }
}

impl App {
    /// Starts a recording, ends it, or tries again with one whose transcription failed.
    pub(in crate::app) fn dictate(&mut self) {
        if self.end_recording() {
            return;
        }
        let samples = match &self.speech.dictation {
            Some(dictation) if dictation.is_active() => {
                self.say("The last recording is still being transcribed");
                return;
            }
            Some(failed) if self.has_notice(Topic::Dictation) => {
                failed.transcription.samples.clone()
            }
            _ => None,
        };
        self.dismiss(Topic::Dictation);
        self.stop_reading();
        let (is_retry, transcription) = (samples.is_some(), self.transcription(samples));
        let (id, devices) = (transcription.job.id, self.speech.devices);
        self.speech.dictation =
            Some(Dictation { microphone: None, transcription, has_failed: false });
        if is_retry {
            return self.fetch_whisper(id);
        }
        self.post
            .spawn(move || Microphone::open(devices), move |app, opened| app.opened(id, opened));
    }

    fn opened(&mut self, id: RequestId, microphone: Result<Microphone, DeviceError>) {
        let waiting = self.speech.dictation.as_mut().filter(|d| d.transcription.job.id == id);
        match (waiting, microphone) {
            (None, microphone) => close(microphone),
            (Some(dictation), Ok(microphone)) => {
                dictation.microphone = Some(microphone);
                self.fetch_whisper(id);
            }
            (Some(_), Err(error)) => {
                self.speech.dictation = None;
                let words = format!("Cannot dictate: {error}. @FILE attaches a recording as text.");
                self.notify(Topic::Dictation, Tone::Error, words);
            }
        }
    }

    /// Says whether there was a recording to end.
    pub(in crate::app) fn end_recording(&mut self) -> bool {
        let Some(dictation) = self.speech.dictation.as_mut().filter(|d| d.is_recording()) else {
            return false;
        };
        let Some(microphone) = dictation.microphone.take() else { return self.discard_dictation() };
        dictation.transcription.samples = Some(microphone.take().into());
        close(microphone);
        self.advance_speech();
        true
    }

    pub(super) fn watch_microphone(&mut self) {
        let microphone = self.speech.dictation.as_ref().and_then(|d| d.microphone.as_ref());
        let why = match microphone {
            Some(microphone) if !microphone.is_recording() => "the microphone has gone",
            Some(microphone) if microphone.length() >= LONGEST => "it has lasted an hour",
            _ => return,
        };
        self.notify(Topic::Dictation, Tone::Warning, format!("The recording has ended: {why}"));
        self.end_recording();
    }

    pub(super) fn discard_dictation(&mut self) -> bool {
        let Some(mut dictation) = self.speech.dictation.take_if(|d| d.is_active()) else {
            return false;
        };
        close(dictation.microphone.take());
        self.sending.withdraw();
        self.say("The recording was discarded");
        true
    }

    pub(super) fn dictation_ended(&mut self, id: RequestId, outcome: Result<(), &Failure>) {
        let Some(mut dictation) = self.speech.dictation.take_if(|d| d.transcription.job.id == id)
        else {
            return;
        };
        let is_sent = self.is_awaiting_transcripts();
        self.sending.withdraw();
        let Err(failure) = outcome else {
            return self.insert_dictated(&dictation.transcription, is_sent);
        };
        // A download can fail while the user is still speaking.
        let microphone = dictation.microphone.take();
        let unfinished = microphone.as_ref().map(|microphone| microphone.take().into());
        close(microphone);
        let transcription = self.transcription(unfinished.or(dictation.transcription.samples));
        let is_worth_keeping = transcription.length() >= Duration::from_secs(1);
        let kept = if is_worth_keeping { "The recording is kept." } else { "" };
        let notice = self.report(Topic::Dictation, failure, kept);
        if is_worth_keeping {
            notice.hints.insert(0, (Action::Dictate, "try it again").into());
            self.speech.dictation =
                Some(Dictation { microphone: None, transcription, has_failed: true });
        }
    }

    fn insert_dictated(&mut self, transcription: &Transcription, is_sent: bool) {
        let text = transcription.text();
        if text.is_empty() {
            let words = "No speech was heard. If you spoke, check the microphone, and that the \
                         terminal may use it.";
            self.notify(Topic::Dictation, Tone::Warning, words);
            return;
        }
        self.transcript.select(None);
        let editor = &mut self.composer.editor;
        let (before, after) = editor.text().split_at(editor.cursor());
        let gap = |c: Option<char>| if c.is_some_and(|c| !c.is_whitespace()) { " " } else { "" };
        let text = [gap(before.chars().next_back()), text, gap(after.chars().next())].concat();
        editor.replace(editor.cursor()..editor.cursor(), &text);
        self.watch_draft();
        if is_sent {
            self.send_draft();
        }
    }
}
