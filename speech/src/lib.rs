//! The speech models without their arithmetic: what they need, what they accept, and what is done to
//! sound and text on either side of them.
//!
//! Invariant: nothing here knows of MLX or the network.
//! Invariant: long input is split, never cut off.
#![forbid(unsafe_code)]

mod catalog;
#[cfg(feature = "models")]
mod files;
#[cfg(feature = "models")]
pub mod kokoro;
mod narration;
#[cfg(feature = "models")]
mod taper;
#[cfg(feature = "models")]
pub mod whisper;

pub use catalog::{
    DEFAULT_KOKORO, DEFAULT_VOICE, DEFAULT_WHISPER, LANGUAGES, VOICES, WHISPER_FILES,
    check_language, check_speed, check_voice, kokoro_files,
};
pub use narration::{Narration, prose};
