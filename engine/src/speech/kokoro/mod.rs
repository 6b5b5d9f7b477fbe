//! Reading aloud, a sentence at a time.

mod blocks;
mod text;
mod vocoder;
mod weights;

use std::{path::Path, sync::Arc};

use mlx_bridge::{Array, try_matmul};
use protocol::SpeechOutput;
use speech::kokoro::{
    Accent, Onnx, PhonemeTable, Phonemizer, SAMPLES_PER_FRAME, STYLE, Script, Voice, frames_of,
};

use self::{
    text::{PHONEME_IDS, PROSODY, TextEncoder, WIDTH},
    vocoder::Vocoder,
    weights::Weights,
};
use super::{check_room, layers::Signal, read_both, turn::Turn};
use crate::{Error, Result, backend::LoadOptions};

/// Thirty seconds. Memory grows with a piece's frames, so one that would last longer is split.
const MAX_FRAMES: usize = 1200;
/// For the packed weights and the dictionary, beside the file while it is read.
const WORKING_BYTES: u64 = 400 << 20;

pub struct Kokoro {
    table: PhonemeTable,
    phonemizer: Phonemizer,
    encoder: TextEncoder,
    vocoder: Vocoder,
    pub bytes: usize,
}

/// A piece whose sound is not made yet.
pub struct Plan {
    /// `[tokens, PROSODY]`
    prosody: Array,
    /// `[tokens, WIDTH]`
    content: Array,
    /// For each token.
    pub frames: Vec<usize>,
}

impl Kokoro {
    pub fn load(
        table: &Path,
        weights: &Path,
        accent: Accent,
        options: &LoadOptions,
    ) -> Result<Self> {
        check_room(&[weights], WORKING_BYTES)?;
        let ((table, phonemizer), (encoder, vocoder, bytes)) = read_both(
            || Ok((PhonemeTable::read(table, PHONEME_IDS)?, Phonemizer::new(accent))),
            || {
                let weights =
                    &mut Weights { onnx: Onnx::read(weights)?, cpu: &mut options.cpu(), bytes: 0 };
                Ok((TextEncoder::load(weights)?, Vocoder::load(weights)?, weights.bytes))
            },
        )?;
        Ok(Self { table, phonemizer, encoder, vocoder, bytes })
    }

    /// Speaks `text` piece by piece.
    pub async fn read(
        self: Arc<Self>,
        mut turn: Turn,
        text: String,
        voice: Voice,
        speed: f32,
    ) -> Result<()> {
        let mut script = Script::new(&text);
        while let Some(piece) = script.next_piece(&self.phonemizer)? {
            let plan = self.plan(&turn, &piece, &voice, speed).await?;
            if plan.frames.iter().sum::<usize>() > MAX_FRAMES {
                script.split(&piece);
                continue;
            }
            let samples = self.voice(&turn, &plan, voice.style(piece.len())).await?;
            if samples.iter().any(|sample| sample.is_nan()) {
                return Err(Error::not_a_number());
            }
            turn.emit(SpeechOutput::Audio(samples.into()));
            turn.pass().await;
        }
        Ok(())
    }

    pub async fn plan(
        self: &Arc<Self>,
        turn: &Turn,
        piece: &[char],
        voice: &Voice,
        speed: f32,
    ) -> Result<Plan> {
        const PACE: usize = PROSODY + WIDTH;
        let (model, tokens) = (Arc::clone(self), self.table.tokens(piece));
        let style = voice.style(piece.len())[STYLE / 2..].to_vec();
        let shape = [tokens.len(), PACE + 1];
        let encode = |run| async move {
            let parts = model.encoder.run(&run, &tokens, &style).await;
            Signal::side_by_side(&parts.each_ref()).values
        };
        let encoded = turn.encoded(turn.kernel(&shape, encode).await?)?;
        let paces = encoded.try_slice(1, PACE..PACE + 1)?.try_to_vec()?;
        Ok(Plan {
            prosody: encoded.try_slice(1, 0..PROSODY)?,
            content: encoded.try_slice(1, PROSODY..PACE)?,
            frames: frames_of(&paces, speed).ok_or_else(Error::not_a_number)?,
        })
    }

    async fn voice(self: &Arc<Self>, turn: &Turn, plan: &Plan, style: &[f32]) -> Result<Vec<f32>> {
        let (tokens, frames) = (plan.frames.len(), plan.frames.iter().sum::<usize>());
        let mut alignment = vec![0.0f32; frames * tokens];
        let owners = (0..tokens).flat_map(|token| std::iter::repeat_n(token, plan.frames[token]));
        owners.enumerate().for_each(|(frame, token)| alignment[frame * tokens + token] = 1.0);
        let alignment = Array::try_from_slice(&alignment, &[frames, tokens])?;
        let (prosody, content) = turn.shaped(&alignment, |alignment| {
            Ok((try_matmul(alignment, &plan.prosody)?, try_matmul(alignment, &plan.content)?))
        })?;

        let (model, style) = (Arc::clone(self), style.to_vec());
        let prosody = Signal::new(prosody.try_to_vec()?, PROSODY);
        let content = Signal::new(content.try_to_vec()?, WIDTH);
        let vocode = |run| async move { model.vocoder.run(&run, &prosody, &content, &style).await };
        Ok(turn.read(turn.kernel(&[frames * SAMPLES_PER_FRAME], vocode).await?)?)
    }
}
