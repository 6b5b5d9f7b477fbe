//! Sound in and out: audio files, the microphone and the speaker. Every call may block.
//!
//! Invariant: what comes in is mono at [`RATE`], and every sample is finite.
//! Invariant: no sound library is needed to build or to start; one is looked for when a device opens.
#![forbid(unsafe_code)]

mod decode;
mod device;
mod error;
mod microphone;
mod odd_wav;
mod resample;
mod speaker;
mod wav;

pub use decode::{decode_bytes, decode_file, has_audio_ending, longest_within};
pub use device::Devices;
pub use error::{DecodeError, DeviceError};
pub use microphone::Microphone;
pub use speaker::Speaker;
pub use wav::{pcm16, wav};

/// Samples a second of decoded and recorded sound.
pub const RATE: u32 = 16_000;
