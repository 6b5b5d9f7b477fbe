//! WAV files that recorders write and Symphonia would misread.

use std::{
    io::{Cursor, Read},
    time::Duration,
};

use hound::{SampleFormat, WavReader, WavSpec};
use symphonia::core::io::{MediaSourceStream, ReadBytes, ReadOnlySource, SeekBuffered};

use crate::{
    DecodeError,
    resample::{Resampler, mix},
};

/// Symphonia gives each channel a loudspeaker's place, and knows no more than these.
const PLACES: u16 = 18;
const LONGEST_HEADER: usize = 32_000;
const UNKNOWN_LENGTH: [u8; 4] = [0xff; 4];

pub enum Oddity {
    Multitrack,
    /// Its recorder never came back to put the length in these first bytes.
    Unfinished {
        header: usize,
    },
}

/// Leaves the stream at its start.
pub fn recognize(stream: &mut MediaSourceStream<'_>) -> Option<Oddity> {
    stream.ensure_seekback_buffer(LONGEST_HEADER);
    let wav = WavReader::new(Read::take(&mut *stream, LONGEST_HEADER as u64));
    let oddity = match wav.map(|wav| (wav.spec().channels, wav.len())) {
        Ok((channels, _)) if channels > PLACES => Some(Oddity::Multitrack),
        Ok((_, 0)) => Some(Oddity::Unfinished { header: stream.pos() as usize }),
        _ => None,
    };
    stream.seek_buffered(0);
    oddity
}

/// The same file as a recorder would have written it to a pipe.
pub fn without_end(
    mut stream: MediaSourceStream<'static>,
    header: usize,
) -> Result<MediaSourceStream<'static>, DecodeError> {
    let mut bytes = stream.read_boxed_slice_exact(header).map_err(DecodeError::Io)?;
    // The whole file's length, and the sound's.
    for at in [4, header - 4] {
        bytes[at..at + 4].copy_from_slice(&UNKNOWN_LENGTH);
    }
    let source = ReadOnlySource::new(Cursor::new(bytes).chain(stream));
    Ok(MediaSourceStream::new(Box::new(source), Default::default()))
}

pub fn read_multitrack(stream: impl Read, longest: Duration) -> Result<Vec<f32>, DecodeError> {
    let mut wav = WavReader::new(stream).map_err(DecodeError::damaged)?;
    let WavSpec { channels, sample_rate, bits_per_sample, sample_format } = wav.spec();
    let (mut resampler, step) =
        (Resampler::new(longest), 0.5f32.powi(i32::from(bits_per_sample) - 1));
    for _ in 0..wav.duration() {
        let frame: Result<Vec<f32>, _> = match sample_format {
            SampleFormat::Float => wav.samples().take(channels.into()).collect(),
            SampleFormat::Int => wav
                .samples::<i32>()
                .take(channels.into())
                .map(|it| it.map(|it| it as f32 * step))
                .collect(),
        };
        resampler.push(sample_rate, [mix(&frame.map_err(DecodeError::damaged)?)].into_iter())?;
    }
    resampler.finish()
}
