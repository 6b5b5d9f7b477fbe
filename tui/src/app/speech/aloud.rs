//! Reading a message aloud, a sentence at a time, also while it streams.

use std::{collections::VecDeque, time::Duration};

use audio::{DeviceError, Speaker};
use chats::MessageId;
use protocol::{Event, Failure, RequestId, Samples, SpeechOutput, SpeechTask};
use speech::Narration;

use super::{App, Job, close};
use crate::{
    app::{Tone, Topic},
    keys::Action,
};

/// How much sound is made ahead of the speaker. More would be wasted if the user stops it.
const AHEAD: Duration = Duration::from_secs(15);

pub struct Reading {
    message: MessageId,
    pub job: Job,
    voice: String,
    /// `None` while it is being opened.
    speaker: Option<Speaker>,
    narration: Narration,
    /// The length of the text that `narration` has seen, and whether that was all of it.
    seen: (usize, bool),
    sentences: VecDeque<String>,
    pub has_spoken: bool,
}

impl Reading {
    pub(super) fn hear(&mut self, event: &Event) {
        if let (Event::Speech { output: SpeechOutput::Audio(samples), .. }, Some(speaker)) =
            (event, &self.speaker)
        {
            speaker.play(samples);
            self.has_spoken = true;
        }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        close(self.speaker.take());
    }
}

impl App {
    /// Starts to read `message`, or stops if that is being read.
    pub(in crate::app) fn read_aloud(&mut self, message: MessageId) {
        if self.speech.reading.take().is_some_and(|reading| reading.message == message) {
            return;
        }
        self.dismiss(Topic::Reading);
        self.end_recording();
        let job = self.speech_job(self.config.kokoro_model(), "kokoro_model");
        let (id, devices) = (job.id, self.speech.devices);
        self.speech.reading = Some(Reading {
            message,
            job,
            voice: self.config.voice(),
            speaker: None,
            narration: Narration::default(),
            seen: (0, false),
            sentences: VecDeque::new(),
            has_spoken: false,
        });
        self.read_on();
        if self.speech.reading.is_some() {
            let open = move || Speaker::open(devices, Samples::SPOKEN_RATE);
            self.post.spawn(open, move |app, opened| app.speaker_opened(id, opened));
        }
    }

    fn speaker_opened(&mut self, id: RequestId, speaker: Result<Speaker, DeviceError>) {
        let Some(reading) = self.speech.reading.as_mut().filter(|reading| reading.job.id == id)
        else {
            return close(speaker);
        };
        match (speaker, speech::kokoro_files(&reading.voice)) {
            (Ok(speaker), Ok(files)) => {
                reading.speaker = Some(speaker);
                self.fetch_speech_model(id, files.into());
            }
            (Err(error), _) => self.cannot_read(error),
            (_, Err(failure)) => self.reading_failed(id, &failure),
        }
    }

    /// Asks for the next sentence if it is time, and ends the reading after the last.
    pub(super) fn read_on(&mut self) {
        let Some(reading) = &mut self.speech.reading else { return };
        let Some(message) = self.chat.get(reading.message) else {
            return drop(self.speech.reading.take());
        };
        let now = (message.text.len(), message.reply.is_none() || message.ending().is_some());
        if reading.sentences.is_empty() && std::mem::replace(&mut reading.seen, now) != now {
            reading.sentences.extend(reading.narration.advance(&message.text, now.1));
        }
        let left = match reading.speaker.as_ref().map(Speaker::time_left).transpose() {
            Ok(left) => left.unwrap_or_default(),
            Err(error) => return self.cannot_read(error),
        };
        if reading.job.is_ready()
            && left < AHEAD
            && let Some(text) = reading.sentences.pop_front()
        {
            let (id, voice) = (reading.job.id, reading.voice.clone());
            return self
                .ask_speech(id, SpeechTask::Speak { text, voice, speed: self.config.speed() });
        }
        let is_all_said = now.1 && reading.sentences.is_empty() && reading.job.request.is_none();
        if is_all_said && left.is_zero() {
            if !reading.has_spoken {
                self.say(
                    "This message has nothing to read aloud: the voice says English, and no code",
                );
            }
            self.speech.reading = None;
        }
    }

    fn cannot_read(&mut self, error: DeviceError) {
        self.speech.reading = None;
        self.notify(Topic::Reading, Tone::Error, format!("Cannot read aloud: {error}"));
    }

    pub(super) fn reading_failed(&mut self, id: RequestId, failure: &Failure) {
        if self.speech.reading.take_if(|reading| reading.job.id == id).is_some() {
            let notice = self.report(Topic::Reading, failure, "");
            notice.hints.insert(0, (Action::Speak, "try again").into());
        }
    }

    /// Says whether anything was being read.
    pub(in crate::app) fn stop_reading(&mut self) -> bool {
        self.speech.reading.take().is_some()
    }
}
