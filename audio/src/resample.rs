//! Brings mono sound to [`RATE`] as it is decoded, so that a long file is never held at its own rate.

use std::{ops::RangeInclusive, time::Duration};

use rubato::{
    Fft, FixedSync, Indexing, Resampler as _, audioadapter_buffers::direct::InterleavedSlice,
};

use crate::{DecodeError, RATE};

/// The filter's size grows with the rate, which a damaged header can make anything.
const RATES: RangeInclusive<u32> = 1_000..=768_000;
const CHUNK: usize = 1024;

pub struct Resampler {
    longest: Duration,
    output: Vec<f32>,
    stretch: Option<Stretch>,
}

/// Sound at one rate. Files that were joined may hold several.
struct Stretch {
    rate: u32,
    filter: Fft<f32>,
    waiting: Vec<f32>,
    /// Where it starts in the output.
    start: usize,
    taken: u64,
}

impl Resampler {
    /// It refuses more sound than `longest`.
    pub fn new(longest: Duration) -> Self {
        Self { longest, output: Vec::new(), stretch: None }
    }

    fn check_length(&self) -> Result<(), DecodeError> {
        let delay = self.stretch.as_ref().map_or(0, |stretch| stretch.filter.output_delay());
        let length = Duration::from_secs(self.output.len().saturating_sub(delay) as u64) / RATE;
        if length > self.longest { Err(DecodeError::TooLong(self.longest)) } else { Ok(()) }
    }

    pub fn push(&mut self, rate: u32, sound: impl Iterator<Item = f32>) -> Result<(), DecodeError> {
        if let Some(stretch) = self.stretch.take_if(|stretch| stretch.rate != rate) {
            stretch.finish(&mut self.output)?;
        }
        if rate == RATE {
            self.output.extend(sound);
            return self.check_length();
        }
        let stretch = match &mut self.stretch {
            Some(stretch) => stretch,
            none => none.insert(Stretch::new(rate, self.output.len())?),
        };
        stretch.waiting.extend(sound);
        while stretch.waiting.len() >= stretch.filter.input_frames_next() {
            stretch.filter_chunk(&mut self.output)?;
        }
        self.check_length()
    }

    pub fn finish(mut self) -> Result<Vec<f32>, DecodeError> {
        self.stretch.take().map_or(Ok(()), |stretch| stretch.finish(&mut self.output))?;
        self.check_length().map(|()| self.output)
    }
}

impl Stretch {
    fn new(rate: u32, start: usize) -> Result<Self, DecodeError> {
        if !RATES.contains(&rate) {
            return Err(DecodeError::Unsupported(format!("a rate of {rate} Hz")));
        }
        let filter = Fft::new(rate as usize, RATE as usize, CHUNK, 1, FixedSync::Both);
        Ok(Self {
            rate,
            filter: filter.map_err(DecodeError::damaged)?,
            waiting: Vec::new(),
            start,
            taken: 0,
        })
    }

    /// Silence fills a chunk that is short.
    fn filter_chunk(&mut self, output: &mut Vec<f32>) -> Result<(), DecodeError> {
        let length = self.waiting.len().min(self.filter.input_frames_next());
        let chunk =
            InterleavedSlice::new(&self.waiting[..], 1, length).map_err(DecodeError::damaged)?;
        let filtered = self.filter.process(&chunk, Some(&Indexing::new().partial_len(length)));
        output.extend(filtered.map_err(DecodeError::damaged)?.take_data());
        self.waiting.drain(..length);
        self.taken += length as u64;
        Ok(())
    }

    fn finish(mut self, output: &mut Vec<f32>) -> Result<(), DecodeError> {
        let given = self.taken + self.waiting.len() as u64;
        let length = (given * u64::from(RATE)).div_ceil(self.rate.into()) as usize;
        let first = self.start + self.filter.output_delay();
        while output.len() < first + length {
            self.filter_chunk(output)?;
        }
        output.truncate(first + length);
        output.drain(self.start..first);
        Ok(())
    }
}

/// One moment's channels as one finite sample.
pub fn mix(frame: &[f32]) -> f32 {
    let mean = frame.iter().sum::<f32>() / frame.len() as f32;
    if mean.is_nan() { 0.0 } else { mean.clamp(-1.0, 1.0) }
}
