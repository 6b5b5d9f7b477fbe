//! Speech to text, and text to speech.

use std::{fmt, ops::Deref, path::PathBuf, sync::Arc, time::Duration};

use base64::{Engine, display::Base64Display, prelude::BASE64_STANDARD};
use bytemuck::{cast_slice, cast_slice_mut};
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

/// Mono sound from -1 to 1, cheap to clone. It is serialized as Base64, with no copy on the way:
/// an hour takes 230 MB.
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
        serializer.collect_str(&Base64Display::new(cast_slice(self), &BASE64_STANDARD))
    }
}

impl<'de> Deserialize<'de> for Samples {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&str>::deserialize(deserializer)?;
        let mut samples =
            vec![0.0; base64::decoded_len_estimate(text.len()).div_ceil(size_of::<f32>())];
        let bytes = BASE64_STANDARD.decode_slice(text, cast_slice_mut(&mut samples));
        samples.truncate(bytes.map_err(D::Error::custom)? / size_of::<f32>());
        Ok(samples.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_cross_as_one_short_string_and_lose_nothing() {
        for length in [0, 1, 2, 3, 1000] {
            let values = [0.123_456_79, -1.0, f32::MIN_POSITIVE].into_iter().cycle().take(length);
            let samples = Samples::from(Vec::from_iter(values));
            let text = serde_json::to_string(&samples).unwrap();
            assert_eq!(text.len(), (length * 4).div_ceil(3) * 4 + 2);
            assert_eq!(serde_json::from_str::<Samples>(&text).unwrap(), samples);
        }
    }
}
