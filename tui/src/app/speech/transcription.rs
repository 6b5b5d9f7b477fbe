//! Sound on its way to text, from the microphone or from a file.

use std::time::Duration;

use protocol::{Event, RequestId, Samples, SpeechOutput};

use super::{App, Job};

pub struct Transcription {
    pub job: Job,
    /// `None` while it is being recorded or decoded.
    pub(super) samples: Option<Samples>,
    reached: Duration,
    text: String,
}

impl Transcription {
    pub fn length(&self) -> Duration {
        let samples = self.samples.as_ref().map_or(0, |samples| samples.len());
        Duration::from_secs(samples as u64) / Samples::HEARD_RATE
    }

    pub fn reached(&self) -> Duration {
        self.reached.min(self.length())
    }

    pub(super) fn text(&self) -> &str {
        self.text.trim()
    }

    /// Its job and its sound, if both are ready and have not been sent.
    pub(super) fn due(&mut self) -> Option<(RequestId, Samples)> {
        Some((self.job.id, self.samples.clone().filter(|_| self.job.is_ready())?))
    }

    pub(super) fn hear(&mut self, event: &Event) {
        if let Event::Speech { output: SpeechOutput::Segment(segment), .. } = event {
            self.text += &segment.text;
            self.reached = segment.end;
        }
    }
}

impl App {
    pub(super) fn transcription(&self, samples: Option<Samples>) -> Transcription {
        let job = self.speech_job(self.config.whisper_model(), "whisper_model");
        Transcription { job, samples, reached: Duration::ZERO, text: String::new() }
    }

    pub(super) fn fetch_whisper(&mut self, id: RequestId) {
        self.fetch_speech_model(id, speech::WHISPER_FILES.map(String::from).into());
    }
}
