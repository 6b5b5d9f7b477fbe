use std::{io, time::Duration};

/// Worded to follow the name of the file, as in `clip.mp3 is damaged`.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("cannot be read: {0}")]
    Io(io::Error),
    #[error("is not WAV, AIFF, MP3, FLAC, Ogg Vorbis or M4A audio")]
    NotAudio,
    #[error("uses {0}, which cannot be decoded: convert it to WAV, MP3 or FLAC")]
    Unsupported(String),
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("is longer than the limit of {} minutes", .0.as_secs().div_ceil(60))]
    TooLong(Duration),
}

impl DecodeError {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    #[error("no microphone was found")]
    NoMicrophone,
    #[error("no speaker was found")]
    NoSpeaker,
    #[error("the sound device has stopped")]
    Stopped,
}
