//! A transcript as it grows, and the formats that it is answered in.

use std::{fmt::Write, time::Duration};

use futures_util::stream;
use protocol::{Event, Segment, SpeechOutput};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    error::ApiError,
    http::{self, Response},
    job::Job,
};

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Json,
    VerboseJson,
    Text,
    Srt,
    Vtt,
}

pub struct Transcript {
    job: Job,
    seconds: f64,
    language: Option<String>,
    segments: Vec<Segment>,
    /// Its places among the recordings that the server holds.
    _places: [OwnedSemaphorePermit; 2],
}

impl Transcript {
    pub fn new(
        job: Job,
        seconds: f64,
        language: Option<String>,
        places: [OwnedSemaphorePermit; 2],
    ) -> Self {
        Self { job, seconds, language, segments: Vec::new(), _places: places }
    }

    pub async fn whole(mut self, format: Format) -> Result<Response, ApiError> {
        while self.grow().await? {}
        Ok(self.response(format))
    }

    /// Waits for one more segment. `false` once there are no more.
    async fn grow(&mut self) -> Result<bool, ApiError> {
        while let Some(event) = self.job.next().await? {
            match event {
                Event::Speech { output: SpeechOutput::Language(code), .. } => {
                    self.language = Some(code)
                }
                Event::Speech { output: SpeechOutput::Segment(segment), .. } => {
                    self.segments.push(segment);
                    return Ok(true);
                }
                _ => {}
            }
        }
        Ok(false)
    }

    fn text(&self) -> String {
        self.segments.iter().map(|segment| &*segment.text).collect::<String>().trim().to_owned()
    }

    pub fn streamed(self) -> Response {
        let events = stream::unfold(Some(self), async |transcript| {
            let mut transcript = transcript?;
            let told = transcript.text().len();
            let (event, is_last) = match transcript.grow().await {
                Ok(true) => {
                    let delta = transcript.text().split_off(told);
                    (json!({ "type": "transcript.text.delta", "delta": delta }), false)
                }
                Ok(false) => {
                    (json!({ "type": "transcript.text.done", "text": transcript.text() }), true)
                }
                Err(error) => (error.body(), true),
            };
            Some((Ok(http::event(&event)), (!is_last).then_some(transcript)))
        });
        http::streamed("text/event-stream", events)
    }

    fn response(&self, format: Format) -> Response {
        const PLAIN: &str = "text/plain; charset=utf-8";
        let usage = json!({ "type": "duration", "seconds": self.seconds.ceil() as u64 });
        match format {
            Format::Json => http::json(&json!({ "text": self.text(), "usage": usage })),
            Format::Text => http::whole(PLAIN, self.text() + "\n"),
            Format::Srt => http::whole(PLAIN, self.cues(format)),
            Format::Vtt => http::whole(PLAIN, format!("WEBVTT\n\n{}", self.cues(format))),
            Format::VerboseJson => {
                let mut languages = speech::LANGUAGES.iter();
                let language = languages.find(|(code, _)| Some(*code) == self.language.as_deref());
                let segments = self.segments.iter().enumerate().map(|(id, segment)| {
                    let Segment { start, end, text, tokens } = segment;
                    let [start, end] = [start, end].map(|time| time.as_millis() as f64 / 1e3);
                    json!({ "id": id, "start": start, "end": end, "text": text, "tokens": tokens })
                });
                http::json(&json!({
                    "task": "transcribe",
                    "language": language.map_or("", |(_, name)| name),
                    "duration": self.seconds,
                    "text": self.text(),
                    "segments": segments.collect::<Value>(),
                    "usage": usage,
                }))
            }
        }
    }

    fn cues(&self, format: Format) -> String {
        let is_srt = format == Format::Srt;
        let stamp = |time: Duration| {
            let (seconds, point) = (time.as_secs(), if is_srt { ',' } else { '.' });
            let clock =
                format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
            format!("{clock}{point}{:03}", time.subsec_millis())
        };
        let mut cues = String::new();
        for (segment, number) in self.segments.iter().zip(1..) {
            // A blank line would end the cue, and WebVTT reads tags.
            let words = segment.text.split_whitespace().collect::<Vec<_>>().join(" ");
            let (number, words) = match is_srt {
                true => (format!("{number}\n"), words.replace("-->", "->")),
                false => {
                    let escaped = words.replace('&', "&amp;").replace('<', "&lt;");
                    (String::new(), escaped.replace('>', "&gt;"))
                }
            };
            let (start, end) = (stamp(segment.start), stamp(segment.end));
            let _ = write!(cues, "{number}{start} --> {end}\n{words}\n\n");
        }
        cues
    }
}
