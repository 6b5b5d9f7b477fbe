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
use super::{check_room, layers::Signal, side_by_side, turn::Turn};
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
        let ((table, phonemizer), (encoder, vocoder, bytes)) = side_by_side(
            || Ok((PhonemeTable::read(table, PHONEME_IDS)?, Phonemizer::new(accent))),
            || {
                let weights =
                    &mut Weights { onnx: Onnx::read(weights)?, cpu: &mut options.cpu(), bytes: 0 };
                Ok((TextEncoder::load(weights)?, Vocoder::load(weights)?, weights.bytes))
            },
        )?;
        Ok(Self { table, phonemizer, encoder, vocoder, bytes })
    }

    /// Nothing if the turn is cancelled.
    pub fn plan(
        self: &Arc<Self>,
        turn: &Turn,
        piece: &[char],
        voice: &Voice,
        speed: f32,
    ) -> Result<Option<Plan>> {
        const PACE: usize = PROSODY + WIDTH;
        let (model, tokens) = (Arc::clone(self), self.table.tokens(piece));
        let style = voice.style(piece.len())[STYLE / 2..].to_vec();
        let encoded = turn.kernel([], &[tokens.len(), PACE + 1], move |run, [], out| {
            let parts = model.encoder.run(run, &tokens, &style)?;
            out.copy_from_slice(&Signal::side_by_side(&parts.each_ref()).values);
            Some(())
        })?;
        let encoded = turn.encoded(encoded)?;
        let paces = encoded.try_slice(1, PACE..PACE + 1)?.try_to_vec()?;
        if turn.is_cancelled() {
            return Ok(None);
        }
        Ok(Some(Plan {
            prosody: encoded.try_slice(1, 0..PROSODY)?,
            content: encoded.try_slice(1, PROSODY..PACE)?,
            frames: frames_of(&paces, speed).ok_or_else(Error::not_a_number)?,
        }))
    }

    fn voice(self: &Arc<Self>, turn: &Turn, plan: &Plan, style: &[f32]) -> Result<Vec<f32>> {
        let (tokens, frames) = (plan.frames.len(), plan.frames.iter().sum());
        let mut alignment = vec![0.0f32; frames * tokens];
        let owners = (0..tokens).flat_map(|token| std::iter::repeat_n(token, plan.frames[token]));
        owners.enumerate().for_each(|(frame, token)| alignment[frame * tokens + token] = 1.0);
        let alignment = Array::try_from_slice(&alignment, &[frames, tokens])?;
        let (prosody, content) = turn.shaped(&alignment, |alignment| {
            Ok((try_matmul(alignment, &plan.prosody)?, try_matmul(alignment, &plan.content)?))
        })?;

        let (model, style) = (Arc::clone(self), style.to_vec());
        let shape = [frames * SAMPLES_PER_FRAME];
        let samples =
            turn.kernel([&prosody, &content], &shape, move |run, [prosody, content], out| {
                let (prosody, content) =
                    (Signal::new(prosody, PROSODY), Signal::new(content, WIDTH));
                model.vocoder.run(run, &prosody, &content, &style, out)
            })?;
        Ok(turn.read(samples)?)
    }
}

pub struct Reading {
    model: Arc<Kokoro>,
    voice: Voice,
    script: Script,
    speed: f32,
}

impl Reading {
    pub fn new(model: Arc<Kokoro>, voice: Voice, text: &str, speed: f32) -> Self {
        Self { model, voice, script: Script::new(text), speed }
    }

    /// Returns whether the text was at its end.
    pub fn advance(&mut self, turn: &Turn, emit: &mut dyn FnMut(SpeechOutput)) -> Result<bool> {
        while let Some(piece) = self.script.next_piece(&self.model.phonemizer)? {
            let Some(plan) = self.model.plan(turn, &piece, &self.voice, self.speed)? else {
                return Ok(false);
            };
            if plan.frames.iter().sum::<usize>() > MAX_FRAMES {
                self.script.split(&piece);
                continue;
            }
            let samples = self.model.voice(turn, &plan, self.voice.style(piece.len()))?;
            match samples.iter().sum::<f32>() {
                _ if turn.is_cancelled() => {}
                sum if sum.is_nan() => return Err(Error::not_a_number()),
                _ => emit(SpeechOutput::Audio(samples.into())),
            }
            return Ok(false);
        }
        Ok(true)
    }
}
