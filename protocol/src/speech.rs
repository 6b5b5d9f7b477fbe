//! Speech to text, and text to speech.

use std::{fmt, ops::Deref, path::PathBuf, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{Fault, RequestId};

/// Answered by [`crate::Event::Speech`]s and one `Finished` or `Failed`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpeechRequest {
    pub id: RequestId,
    /// The speech model's folder.
    pub folder: PathBuf,
    pub task: SpeechTask,
    pub fault: Option<Fault>,
}

impl SpeechRequest {
    /// A request with a fresh id.
    pub fn new(folder: PathBuf, task: SpeechTask) -> Self {
        Self { id: RequestId::fresh(), folder, task, fault: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SpeechTask {
    Transcribe {
        /// At [`Samples::HEARD_RATE`].
        samples: Samples,
        /// A code such as `en`. Unset, it is detected.
        language: Option<String>,
    },
    Speak {
        text: String,
        voice: String,
        /// 1 is the voice's own pace.
        speed: f32,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SpeechOutput {
    /// The code of the language that was heard or asked for. It comes before the first segment.
    Language(String),
    Segment(Segment),
    /// The next piece of speech, at [`Samples::SPOKEN_RATE`].
    Audio(Samples),
}

/// A stretch of a transcript, timed from the recording's start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub start: Duration,
    pub end: Duration,
    pub text: String,
    /// Whisper's ids, with those of its timestamps.
    pub tokens: Vec<u32>,
}

/// Mono sound from -1 to 1, cheap to clone. It is serialized as Base64.
#[derive(Clone, Default, PartialEq)]
pub struct Samples(Arc<Vec<f32>>);

impl Samples {
    pub const HEARD_RATE: u32 = 16_000;
    pub const SPOKEN_RATE: u32 = 24_000;
}

impl From<Vec<f32>> for Samples {
    fn from(samples: Vec<f32>) -> Self {
        Self(Arc::new(samples))
    }
}

impl Deref for Samples {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.0
    }
}

impl fmt::Debug for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} samples", self.len())
    }
}

impl Serialize for Samples {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytemuck::cast_slice::<f32, u8>(self)))
    }
}

impl<'de> Deserialize<'de> for Samples {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        let bytes = bytes.map_err(D::Error::custom)?;
        Ok(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect::<Vec<_>>().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_cross_as_one_short_string_and_lose_nothing() {
        let samples = Samples::from(vec![0.123_456_79, -1.0, f32::MIN_POSITIVE]);
        let text = serde_json::to_string(&samples).unwrap();
        assert_eq!(text.len(), 3 * 4 * 4 / 3 + 2);
        assert_eq!(serde_json::from_str::<Samples>(&text).unwrap(), samples);
    }
}
