//! The log-mel spectrogram that Whisper hears, and where in it anything sounds.

use futures_lite::future::yield_now;
use protocol::Samples;
use realfft::RealFftPlanner;

use crate::taper::hann;

/// Thirty seconds.
pub const WINDOW_FRAMES: usize = 3000;
pub(super) const HOP: usize = 160;
const FFT: usize = 400;
/// In powers of ten.
const SILENCE: f32 = -10.0;
/// How far below the recording's peak the spectrogram reaches, in powers of ten.
const DEPTH: f32 = 8.0;

/// How far a frame's mean has to rise above the window's background to count as sound: 2 dB.
const RISE: f32 = 0.2 / 4.0;
/// Anything shorter is a click.
const SHORTEST_SOUND: usize = 6;

pub struct Spectrogram {
    bins: usize,
    /// `[frame][bin]`, with silence added to make up a first window.
    values: Vec<f32>,
    floor: f32,
    recorded_frames: usize,
}

pub struct Window {
    /// `[WINDOW_FRAMES, bins]`
    pub features: Vec<f32>,
    /// The frames that stand out from silence, hiss or hum.
    pub sounding_frames: usize,
}

impl Spectrogram {
    /// It pauses after each window's worth.
    pub async fn of(samples: &[f32], bins: usize) -> Self {
        let mut values = vec![SILENCE; samples.len().max(WINDOW_FRAMES * HOP) / HOP * bins];
        let mut peak = SILENCE;
        for (index, window) in values.chunks_mut(WINDOW_FRAMES * bins).enumerate() {
            peak = peak.max(log_mels(samples, index * WINDOW_FRAMES, bins, window));
            yield_now().await;
        }
        Self { bins, values, floor: peak - DEPTH, recorded_frames: samples.len() / HOP }
    }

    pub fn recorded_frames(&self) -> usize {
        self.recorded_frames
    }

    /// The window that starts at the recorded frame `first`.
    pub fn window(&self, first: usize) -> Window {
        let rest = &self.values[first * self.bins..];
        let scaled = rest.iter().map(|value| (value.max(self.floor) + 4.0) / 4.0);
        let mut features: Vec<f32> = scaled.take(WINDOW_FRAMES * self.bins).collect();
        let recorded = features.chunks_exact(self.bins).take(self.recorded_frames - first);
        let levels: Vec<f32> =
            recorded.map(|frame| frame.iter().sum::<f32>() / self.bins as f32).collect();
        features.resize(WINDOW_FRAMES * self.bins, 0.0);
        Window { features, sounding_frames: sounding_frames(&levels) }
    }
}

/// Writes the frames from `first` on to `values`, and returns the largest value.
fn log_mels(samples: &[f32], first: usize, bins: usize, values: &mut [f32]) -> f32 {
    let len = samples.len().max(WINDOW_FRAMES * HOP);
    // The ends are mirrored. What is not a number counts as silence.
    let sample = |padded: usize| {
        let at = padded.abs_diff(FFT / 2);
        let value = samples.get(at.min(2 * (len - 1) - at));
        value.copied().filter(|value| value.is_finite()).unwrap_or(0.0)
    };
    let (fft, taper) = (RealFftPlanner::new().plan_fft_forward(FFT), hann::<FFT>());
    let (mut frame, mut spectrum) = (fft.make_input_vec(), fft.make_output_vec());
    let (filters, mut scratch) = (mel_filters(bins), fft.make_scratch_vec());
    for (index, mels) in (first..(samples.len() + FFT) / HOP).zip(values.chunks_exact_mut(bins)) {
        for (at, value) in frame.iter_mut().enumerate() {
            *value = sample(index * HOP + at) * taper[at];
        }
        // It can only object to lengths, and it chose these.
        let _ = fft.process_with_scratch(&mut frame, &mut spectrum, &mut scratch);
        for (mel, filter) in mels.iter_mut().zip(&filters) {
            let power: f32 = filter.iter().map(|&(at, w)| w * spectrum[at].norm_sqr()).sum();
            *mel = power.clamp(1e-10, f32::MAX).log10();
        }
    }
    values.iter().copied().fold(SILENCE, f32::max)
}

fn sounding_frames(levels: &[f32]) -> usize {
    let mut sorted = levels.to_vec();
    sorted.sort_by(f32::total_cmp);
    let background = sorted.get(sorted.len() / 10).copied().unwrap_or(0.0);
    let sounds = levels.split(|&level| level < background + RISE);
    sounds.map(<[f32]>::len).filter(|&frames| frames >= SHORTEST_SOUND).sum()
}

/// Triangles of equal area on Slaney's mel scale: the frequencies that each covers, and their weights.
fn mel_filters(bins: usize) -> Vec<Vec<(usize, f32)>> {
    const KNEE_HERTZ: f64 = 1000.0;
    const KNEE_MELS: f64 = 15.0;
    let (rate, log_step) = (f64::from(Samples::HEARD_RATE), 6.4f64.ln() / 27.0);
    let top = KNEE_MELS + (rate / 2.0 / KNEE_HERTZ).ln() / log_step;
    let edge = |index: usize| match top * index as f64 / (bins + 1) as f64 {
        mels @ ..KNEE_MELS => KNEE_HERTZ * mels / KNEE_MELS,
        mels => KNEE_HERTZ * ((mels - KNEE_MELS) * log_step).exp(),
    };
    let filter = |bin: usize| {
        let [low, peak, high] = [bin, bin + 1, bin + 2].map(edge);
        let weight = |at: usize| {
            let hertz = at as f64 * rate / FFT as f64;
            let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
            (height > 0.0).then(|| (at, (2.0 * height / (high - low)) as f32))
        };
        (0..=FFT / 2).filter_map(weight).collect()
    };
    (0..bins).map(filter).collect()
}

#[cfg(test)]
mod tests {
    use futures_lite::future::block_on;

    use super::*;

    #[test]
    fn steady_noise_and_clicks_do_not_sound_and_a_word_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let hum = |at: usize| 0.05 * (at as f32 * 0.02).sin();
        let mut samples: Vec<f32> = (0..80_000).map(|at| hum(at) + 0.01 * random.f32()).collect();
        let sounding =
            |samples: &[f32]| block_on(Spectrogram::of(samples, 80)).window(0).sounding_frames;
        samples[30_000] = 1.0;
        assert_eq!(
            (sounding(&samples), sounding(&[0.0; 1000]), sounding(&[f32::NAN; 999])),
            (0, 0, 0)
        );
        samples[40_000..44_800].iter_mut().for_each(|sample| *sample += 0.02 * random.f32());
        assert!((28..=34).contains(&sounding(&samples)));
    }
}
