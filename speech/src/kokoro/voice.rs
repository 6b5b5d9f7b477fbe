use std::path::Path;

use prompt::ModelError;

use super::MAX_PHONEMES;
use crate::files::read;

/// The length of a style: half for the timbre, then half for the prosody.
pub const STYLE: usize = 256;

/// A style for each length of a piece.
pub struct Voice(Vec<f32>);

impl Voice {
    pub fn read(file: &Path) -> Result<Self, ModelError> {
        let (bytes, wanted) = (read(file)?, MAX_PHONEMES * STYLE * size_of::<f32>());
        if bytes.len() != wanted {
            let cause = format!("it has {} bytes, and a voice has {wanted}", bytes.len());
            return Err(ModelError::damaged(file, cause));
        }
        let values: Vec<f32> =
            bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        if !values.iter().all(|value| value.is_finite()) {
            return Err(ModelError::damaged(file, "not all its values are numbers"));
        }
        Ok(Self(values))
    }

    pub fn style(&self, phonemes: usize) -> &[f32] {
        &self.0[(phonemes.clamp(1, MAX_PHONEMES) - 1) * STYLE..][..STYLE]
    }
}
