//! Whisper, from samples to its features and from its logits to timed text. It follows transformers'
//! greedy long-form transcription, token for token.

mod config;
mod decoding;
mod spectrogram;
mod transcript;

pub use config::{Config, HEAD_SIZE, Stack};
pub use decoding::{Heard, Rules};
pub use spectrogram::{Spectrogram, WINDOW_FRAMES, Window};
pub use transcript::Transcriber;
