//! Kokoro, from text to its phoneme tokens, and the fixed signal processing around its vocoder.

mod onnx;
mod phonemes;
mod plain;
mod script;
mod sounding_out;
mod voice;
mod waves;

pub use onnx::Onnx;
pub use phonemes::{Accent, Phonemizer};
pub use script::{MAX_PHONEMES, PhonemeTable, Script, frames_of};
pub use voice::{STYLE, Voice};
pub use waves::{HARMONICS, SAMPLES_PER_FRAME, SPECTRUM, excitation, synthesize};
