//! `/v1/audio/transcriptions`.

use std::{sync::Arc, time::Duration};

use hyper::StatusCode;
use protocol::{Command, SpeechRequest, SpeechTask};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    Service,
    error::ApiError,
    form,
    http::{Request, Response},
    job::Job,
    speech_models::Kind,
    transcript::{Format, Transcript},
};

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

pub async fn answer(service: Arc<Service>, request: Request) -> Result<Response, ApiError> {
    let upload = service.recordings.uploads.clone().try_acquire_owned().map_err(|_| {
        let message = format!("{MOST_UPLOADS} recordings are waiting already. Try again soon.");
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", message)
    })?;
    let (file, mut fields) = form::read(request).await?;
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
    let decode = move |_: &Service| {
        let longest = LONGEST.min(audio::longest_within(hub::available_memory()));
        let samples = audio::decode_bytes(file, longest);
        Ok((samples.map_err(|error| ApiError::invalid("file", error))?, place))
    };
    let (samples, place) = service.aside(decode).await?;
    let seconds = samples.len() as f64 / f64::from(audio::RATE);
    let task = SpeechTask::Transcribe { samples: samples.into(), language: language.clone() };
    let request = Box::new(SpeechRequest::new(folder, task));
    let job = Job::start(&service, vec![Command::Speech(request)]).await?;
    let transcript = Transcript::new(job, seconds, language, [upload, place]);
    if streams { Ok(transcript.streamed()) } else { transcript.whole(format).await }
}
