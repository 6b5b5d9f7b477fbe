//! `/v1/audio/speech`.

use std::{io, sync::Arc};

use futures_util::stream;
use protocol::{Command, Event, Samples, SpeechOutput, SpeechRequest, SpeechTask};
use serde_json::{Value, json};

use super::{
    Service,
    error::ApiError,
    fields::Fields,
    http::{self, Response},
    job::Job,
    speech_models::Kind,
};

const MOST_CHARACTERS: usize = 4096;

pub async fn answer(service: Arc<Service>, mut fields: Fields) -> Result<Response, ApiError> {
    let settings = service.catalog.settings();
    let text = text(&mut fields)?;
    let voice = voice(&mut fields)?.unwrap_or_else(|| settings.config.voice());
    let speed = fields.within("speed", 0.25..=4.0)?.unwrap_or_else(|| settings.config.speed());
    let is_raw = match fields.take::<String>("response_format")?.as_deref() {
        None | Some("wav") => false,
        Some("pcm") => true,
        Some(other) => {
            let problem = format!("is {other}, but only wav and pcm can be written");
            return Err(fields.unsupported("response_format", problem));
        }
    };
    fields.only("instructions", &[json!("")])?;
    fields.only("stream_format", &[json!("audio")])?;
    let model = fields.take("model")?;
    fields.finish()?;

    let folder = service.speech_model(Kind::Kokoro { voice: voice.clone() }, model).await?;
    let request = SpeechRequest::new(folder, SpeechTask::Speak { text, voice, speed });
    let mut job = Job::start(&service, vec![Command::Speech(Box::new(request))]).await?;
    if is_raw {
        return Ok(raw(job));
    }
    // A WAV file starts with its length.
    let mut samples = Vec::new();
    while let Some(piece) = next_sound(&mut job).await? {
        samples.extend_from_slice(&piece);
    }
    let write =
        move |_: &Service| audio::wav(&samples, Samples::SPOKEN_RATE).map_err(ApiError::internal);
    Ok(http::whole("audio/wav", service.aside(write).await?))
}

fn text(fields: &mut Fields) -> Result<String, ApiError> {
    let input: String = fields.require("input")?;
    let problem = match input.chars().count() {
        count if count > MOST_CHARACTERS => {
            format!("has {count} characters, and a request takes {MOST_CHARACTERS}")
        }
        _ => match speech::prose(&input) {
            text if text.is_empty() => "has no words to say; code and markup are left out".into(),
            text => return Ok(text),
        },
    };
    Err(fields.invalid("input", problem))
}

/// Kokoro has voices named after five of OpenAI's, such as `af_alloy`.
fn voice(fields: &mut Fields) -> Result<Option<String>, ApiError> {
    let name = match fields.value("voice") {
        None => return Ok(None),
        Some(Value::String(name)) => name,
        Some(object) => Fields::nested("voice", object)?.require("id")?,
    };
    let is_namesake = |known: &&str| known.split_once('_').is_some_and(|(_, short)| short == name);
    let voice = speech::VOICES.into_iter().find(is_namesake).unwrap_or(&name);
    speech::check_voice(voice).map_err(|failure| ApiError::from(failure).about("voice"))?;
    Ok(Some(voice.to_owned()))
}

async fn next_sound(job: &mut Job) -> Result<Option<Samples>, ApiError> {
    while let Some(event) = job.next().await? {
        if let Event::Speech { output: SpeechOutput::Audio(samples), .. } = event {
            return Ok(Some(samples));
        }
    }
    Ok(None)
}

/// Each sentence goes out once it is spoken. Raw samples can tell of a failure only by breaking off.
fn raw(job: Job) -> Response {
    let pieces = stream::try_unfold(job, async |mut job| {
        let piece = next_sound(&mut job).await.map_err(|error| io::Error::other(error.code))?;
        let bytes = |piece: Samples| audio::pcm16(&piece).flat_map(i16::to_le_bytes).collect();
        Ok(piece.map(bytes).map(|bytes: Vec<u8>| (bytes, job)))
    });
    http::streamed("audio/pcm", pieces)
}
