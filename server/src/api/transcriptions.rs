//! `/v1/audio/transcriptions`.

use std::{convert::Infallible, fmt::Write, sync::Arc, time::Duration};

use futures_util::stream;
use hyper::{StatusCode, body::Bytes, header::CONTENT_TYPE};
use protocol::{Command, Event, Segment, SpeechOutput, SpeechRequest, SpeechTask};
use serde_json::{Map, Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Service,
    error::ApiError,
    fields::Fields,
    http::{self, Request, Response},
    job::Job,
    speech_models::Kind,
};

/// OpenAI's 25 MiB for the file, and room for the rest of the form.
const MOST_FORM_BYTES: u64 = 27_000_000;
const LONGEST: Duration = Duration::from_secs(3600);
const MOST_UPLOADS: usize = 16;
/// An hour of decoded sound takes 230 MB, so the others wait as they came.
const MOST_DECODED: usize = 2;

pub struct Room {
    uploads: Arc<Semaphore>,
    decoded: Arc<Semaphore>,
}

impl Default for Room {
    fn default() -> Self {
        let [uploads, decoded] = [MOST_UPLOADS, MOST_DECODED].map(Semaphore::new).map(Arc::new);
        Self { uploads, decoded }
    }
}

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    VerboseJson,
    Text,
    Srt,
    Vtt,
}

struct Transcript {
    job: Job,
    seconds: f64,
    language: Option<String>,
    segments: Vec<Segment>,
    _places: [OwnedSemaphorePermit; 2],
}

pub async fn answer(service: Arc<Service>, request: Request) -> Result<Response, ApiError> {
    let upload = service.recordings.uploads.clone().try_acquire_owned().map_err(|_| {
        let message = format!("{MOST_UPLOADS} recordings are waiting already. Try again soon.");
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", message)
    })?;
    let (file, mut fields) = form(request).await?;
    let format = fields.take("response_format")?.unwrap_or(Format::Json);
    let language = fields.take::<String>("language")?;
    let language = match language.as_deref().map(speech::check_language) {
        Some(code) => {
            Some(code.map_err(|failure| ApiError::from(failure).about("language"))?.into())
        }
        None => service.catalog.settings().config.language(),
    };
    let streams = fields.take("stream")? == Some(true);
    if streams && !matches!(format, Format::Json | Format::Text) {
        return Err(fields.unsupported("stream", "is supported only for json and text"));
    }
    fields.only("temperature", &[json!(0.0)])?;
    fields.only("timestamp_granularities", &[json!(["segment"])])?;
    fields.only("chunking_strategy", &[json!("auto")])?;
    let model = fields.take("model")?;
    fields.finish()?;

    let folder = service.speech_model(Kind::Whisper, model).await?;
    let place = service.recordings.decoded.clone().acquire_owned().await;
    let place = place.map_err(ApiError::internal)?;
    // The place goes along, since decoding cannot be stopped when the client leaves.
    let decode = move |_: &Service| match audio::decode_bytes(file, LONGEST) {
        Ok(samples) => Ok((samples, place)),
        Err(error) => Err(ApiError::invalid("file", error)),
    };
    let (samples, place) = service.aside(decode).await?;
    let seconds = samples.len() as f64 / f64::from(audio::RATE);
    let task = SpeechTask::Transcribe { samples: samples.into(), language: language.clone() };
    let request = Box::new(SpeechRequest::new(folder, task));
    let job = Job::start(&service, vec![Command::Speech(request)]).await?;
    let mut transcript =
        Transcript { job, seconds, language, segments: Vec::new(), _places: [upload, place] };
    if streams {
        return Ok(transcript.streamed());
    }
    while transcript.grow().await? {}
    Ok(transcript.response(format))
}

/// The file, and the other fields as they would be in JSON.
async fn form(request: Request) -> Result<(Bytes, Fields), ApiError> {
    let kind = request.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let boundary = multer::parse_boundary(kind.unwrap_or_default())
        .map_err(|_| http::malformed("it is not multipart/form-data"))?;
    let body = http::read(request.into_body(), MOST_FORM_BYTES).await?;
    let mut parts = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let (mut file, mut fields) = (None, Map::new());
    while let Some(part) = parts.next_field().await.map_err(http::malformed)? {
        let name = part.name().unwrap_or_default().to_owned();
        if name == "file" {
            if file.replace(part.bytes().await.map_err(http::malformed)?).is_some() {
                return Err(ApiError::invalid("file", "is given twice"));
            }
            continue;
        }
        let text = part.text().await.map_err(http::malformed)?;
        let value = match &*name {
            _ if text.is_empty() => Value::Null,
            "temperature" => text.parse().map_or(json!(text), |number: f64| json!(number)),
            "stream" => text.to_lowercase().parse().map_or(json!(text), Value::Bool),
            _ => json!(text),
        };
        match name.strip_suffix("[]").map(|list| fields.entry(list).or_insert(json!([]))) {
            Some(Value::Array(items)) => items.push(value),
            _ => drop(fields.insert(name, value)),
        }
    }
    Ok((file.ok_or_else(|| ApiError::missing("file"))?, Fields::new(fields)))
}

impl Transcript {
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

    fn streamed(self) -> Response {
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
