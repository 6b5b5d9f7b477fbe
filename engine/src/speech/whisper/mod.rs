//! Transcription, a window of 30 seconds at a time.

mod network;
mod weights;

use std::{path::Path, sync::Arc};

use mlx_bridge::Array;
use protocol::{Samples, SpeechOutput};
use speech::whisper::{Config, Heard, Rules, Spectrogram, Transcriber, WINDOW_FRAMES, Window};

use self::{
    network::{Decoder, Encoder},
    weights::Weights,
};
use super::{check_room, layers::Signal, read_both, turn::Turn, unusable};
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
        let (transcriber, (encoder, decoder, bytes)) = read_both(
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

    pub async fn transcribe(
        self: Arc<Self>,
        mut turn: Turn,
        samples: Samples,
        language: Option<String>,
    ) -> Result<()> {
        let mut language = language.map(|given| self.rules.language_token(&given)).transpose()?;
        let spectrogram = Spectrogram::of(&samples, self.config.mel_bins).await;
        drop(samples);
        let (mut frames_left, mut has_written) = (0..spectrogram.recorded_frames(), false);
        while !frames_left.is_empty() {
            let window = spectrogram.window(frames_left.start);
            if window.sounding_frames == 0 {
                frames_left.start += WINDOW_FRAMES;
            } else {
                let heard = self.hear(&turn, window, language).await?;
                for segment in self.transcriber.segments(&heard.tokens, &mut frames_left)? {
                    if !has_written {
                        (language, has_written) = (Some(heard.language), true);
                        let code = self.rules.language_code(heard.language);
                        turn.emit(SpeechOutput::Language(code.into()));
                    }
                    turn.emit(SpeechOutput::Segment(segment));
                }
            }
            turn.pass().await;
        }
        Ok(())
    }

    async fn hear(
        self: &Arc<Self>,
        turn: &Turn,
        window: Window,
        language: Option<u32>,
    ) -> Result<Heard> {
        let Config { width, mel_bins, encoder, decoder, .. } = self.config;
        let Window { features, sounding_frames } = window;
        let features = Array::try_from_slice(&features, &[features.len() / mel_bins, mel_bins])?;
        let features = turn.shaped(&features, |all| all.try_reshape(&[WINDOW_FRAMES, mel_bins]))?;

        let (model, features) = (Arc::clone(self), Signal::new(features.try_to_vec()?, mel_bins));
        let encode = |run| async move { model.encoder.run(&run, &features).await.values };
        let states = turn.encoded(turn.kernel(&[encoder.positions, width], encode).await?)?;

        // The language, the tokens, and then none.
        let (model, states) = (Arc::clone(self), Signal::new(states.try_to_vec()?, width));
        let decode = |run| async move {
            let mut sequence = model.decoder.start(&run, &states).await;
            let feed = |token| sequence.feed(&run, token);
            let heard = model.rules.decode(language, sounding_frames, feed).await;
            let mut out = heard.map_or(vec![], |it| [vec![it.language], it.tokens].concat());
            out.resize(1 + decoder.positions, NO_TOKEN);
            out
        };
        let tokens = turn.read::<u32>(turn.kernel(&[1 + decoder.positions], decode).await?)?;
        let mut tokens = tokens.into_iter().take_while(|&token| token != NO_TOKEN);
        let language = tokens.next().ok_or_else(Error::not_a_number)?;
        Ok(Heard { language, tokens: tokens.collect() })
    }
}
