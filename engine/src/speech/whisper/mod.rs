//! Transcription, a window of 30 seconds at a time.

mod network;
mod weights;

use std::{ops::Range, path::Path, sync::Arc};

use mlx_bridge::Array;
use protocol::SpeechOutput;
use speech::whisper::{Config, Heard, Rules, Spectrogram, Transcriber, WINDOW_FRAMES, Window};

use self::{
    network::{Decoder, Encoder},
    weights::Weights,
};
use super::{check_room, layers::Signal, side_by_side, turn::Turn, unusable};
use crate::{
    Error, Result,
    backend::{LoadOptions, NO_TOKEN},
    model::Checkpoint,
};

/// For the tokenizer and a window's activations.
const WORKING_BYTES: u64 = 150 << 20;

pub struct Whisper {
    config: Config,
    rules: Rules,
    transcriber: Transcriber,
    encoder: Encoder,
    decoder: Decoder,
    pub bytes: usize,
}

impl Whisper {
    pub fn load(folder: &Path, options: &LoadOptions) -> Result<Self> {
        let config = Config::read(folder).map_err(unusable)?;
        let rules = Rules::read(folder, &config).map_err(unusable)?;
        check_room(&prompt::weight_files(folder).map_err(unusable)?, WORKING_BYTES)?;
        let (transcriber, (encoder, decoder, bytes)) = side_by_side(
            || Transcriber::read(folder, &rules),
            || {
                let (checkpoint, cpu) = (Checkpoint::open(folder, None)?, &mut options.cpu());
                let weights = &mut Weights { checkpoint, cpu, width: config.width, bytes: 0 };
                Ok((
                    Encoder::load(weights, &config)?,
                    Decoder::load(weights, &config)?,
                    weights.bytes,
                ))
            },
        )?;
        Ok(Self { config, rules, transcriber, encoder, decoder, bytes })
    }

    /// Nothing if the turn is cancelled.
    fn hear(
        self: &Arc<Self>,
        turn: &Turn,
        window: Window,
        language: Option<u32>,
    ) -> Result<Option<Heard>> {
        let Config { width, mel_bins, encoder, decoder, .. } = self.config;
        let Window { features, sounding_frames } = window;
        let features = Array::try_from_slice(&features, &[features.len() / mel_bins, mel_bins])?;
        let features = turn.shaped(&features, |all| all.try_reshape(&[WINDOW_FRAMES, mel_bins]))?;

        let model = Arc::clone(self);
        let states =
            turn.kernel([&features], &[encoder.positions, width], move |run, [features], out| {
                out.copy_from_slice(
                    &model.encoder.run(run, &Signal::new(features, mel_bins))?.values,
                );
                Some(())
            })?;
        // The language, the tokens, and then none.
        let model = Arc::clone(self);
        let tokens = turn.kernel(
            [&turn.encoded(states)?],
            &[1 + decoder.positions],
            move |run, [states], out| {
                let mut sequence = model.decoder.start(run, &Signal::new(states, width))?;
                let heard = model
                    .rules
                    .decode(language, sounding_frames, |token| sequence.feed(run, token))?;
                out.fill(NO_TOKEN);
                out[0] = heard.language;
                out[1..=heard.tokens.len()].copy_from_slice(&heard.tokens);
                Some(())
            },
        )?;

        let mut tokens =
            turn.read::<u32>(tokens)?.into_iter().take_while(|&token| token != NO_TOKEN);
        match tokens.next() {
            _ if turn.is_cancelled() => Ok(None),
            Some(language) => Ok(Some(Heard { language, tokens: tokens.collect() })),
            None => Err(Error::not_a_number()),
        }
    }
}

pub struct Transcription {
    model: Arc<Whisper>,
    spectrogram: Spectrogram,
    frames_left: Range<usize>,
    /// Its token, once it is known.
    language: Option<u32>,
    has_written: bool,
}

impl Transcription {
    pub fn new(model: Arc<Whisper>, samples: &[f32], language: Option<&str>) -> Result<Self> {
        let language = language.map(|language| model.rules.language_token(language)).transpose()?;
        let spectrogram = Spectrogram::of(samples, model.config.mel_bins);
        let frames_left = 0..spectrogram.recorded_frames();
        Ok(Self { model, spectrogram, frames_left, language, has_written: false })
    }

    /// Returns whether the recording is at its end.
    pub fn advance(&mut self, turn: &Turn, emit: &mut dyn FnMut(SpeechOutput)) -> Result<bool> {
        let window = self.spectrogram.window(self.frames_left.start);
        if window.sounding_frames == 0 {
            self.frames_left.start += WINDOW_FRAMES;
            return Ok(self.frames_left.is_empty());
        }
        let Some(heard) = self.model.hear(turn, window, self.language)? else { return Ok(false) };
        for segment in self.model.transcriber.segments(&heard.tokens, &mut self.frames_left)? {
            if !self.has_written {
                (self.language, self.has_written) = (Some(heard.language), true);
                emit(SpeechOutput::Language(self.model.rules.language_code(heard.language).into()));
            }
            emit(SpeechOutput::Segment(segment));
        }
        Ok(self.frames_left.is_empty())
    }
}
