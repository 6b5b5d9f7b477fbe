//! What goes into the vocoder beside the phonemes, and what its output becomes: short spectra.

use std::{array, f32::consts::PI};

use protocol::Samples;
use realfft::{RealFftPlanner, num_complex::Complex};

use crate::taper::hann;

pub const SAMPLES_PER_FRAME: usize = 600;
pub const HARMONICS: usize = 9;
/// The values in a short spectrum: its magnitudes, then its phases.
pub const SPECTRUM: usize = 2 * BINS;

const FFT: usize = 20;
const BINS: usize = FFT / 2 + 1;
const HOP: usize = 5;
const SAMPLES_PER_PITCH: usize = SAMPLES_PER_FRAME / 2;
const LOWEST_VOICED_HERTZ: f32 = 10.0;
const HARMONIC_AMPLITUDE: f32 = 0.1;
/// What the squares of Hann windows add up to, a quarter of their length apart.
const OVERLAP: f32 = 1.5;

/// The short spectra of a buzz that follows `pitches`, in hertz, with its harmonics mixed by `weights`.
pub fn excitation(pitches: &[f32], weights: &[f32], bias: f32) -> Vec<f32> {
    let buzz = buzz(pitches, weights, bias);
    let (fft, taper) = (RealFftPlanner::new().plan_fft_forward(FFT), hann::<FFT>());
    let (mut spectrum, mut scratch) = (fft.make_output_vec(), fft.make_scratch_vec());
    let mut spectra = Vec::with_capacity((buzz.len() / HOP + 1) * SPECTRUM);
    for first in (0..=buzz.len()).step_by(HOP) {
        let mut frame: [f32; FFT] = array::from_fn(|offset| {
            let at = (first + offset).abs_diff(FFT / 2);
            buzz[at.min(2 * (buzz.len() - 1) - at)] * taper[offset]
        });
        // It can only object to lengths, and these are its own.
        let _ = fft.process_with_scratch(&mut frame, &mut spectrum, &mut scratch);
        spectra.extend(spectrum.iter().map(|bin| bin.norm_sqr().sqrt()));
        spectra.extend(spectrum.iter().map(|bin| bin.arg()));
    }
    spectra
}

fn buzz(pitches: &[f32], weights: &[f32], bias: f32) -> Vec<f32> {
    let mut turns = [0.0f32; HARMONICS];
    let advance = |pitch: &f32| -> [f32; HARMONICS] {
        array::from_fn(|harmonic| {
            let step = pitch * (harmonic + 1) as f32 / Samples::SPOKEN_RATE as f32;
            turns[harmonic] += step - step.floor();
            turns[harmonic] * 2.0 * PI * SAMPLES_PER_PITCH as f32
        })
    };
    let phases: Vec<_> = pitches.iter().map(advance).collect();
    let sample = |at: usize| {
        let mut sum = 0.0;
        if pitches[at / SAMPLES_PER_PITCH] > LOWEST_VOICED_HERTZ {
            let place = ((at as f32 + 0.5) / SAMPLES_PER_PITCH as f32 - 0.5).max(0.0);
            let (index, share) = (place as usize, place.fract());
            let (from, to) = (&phases[index], &phases[(index + 1).min(phases.len() - 1)]);
            for (harmonic, weight) in weights.iter().enumerate() {
                let phase = (1.0 - share) * from[harmonic] + share * to[harmonic];
                sum += weight * (HARMONIC_AMPLITUDE * phase.sin());
            }
        }
        (sum + bias).tanh()
    };
    (0..pitches.len() * SAMPLES_PER_PITCH).map(sample).collect()
}

/// Adds to `samples` the vocoder's spectra, which hold logarithms of magnitudes and arcsines of phases.
pub fn synthesize(spectra: &[f32], samples: &mut [f32]) {
    let (fft, taper) = (RealFftPlanner::new().plan_fft_inverse(FFT), hann::<FFT>());
    let (mut frame, mut scratch) = (fft.make_output_vec(), fft.make_scratch_vec());
    for (index, values) in spectra.as_chunks::<SPECTRUM>().0.iter().enumerate() {
        let mut spectrum: [Complex<f32>; BINS] =
            array::from_fn(|bin| Complex::from_polar(values[bin].exp(), values[BINS + bin].sin()));
        (spectrum[0].im, spectrum[BINS - 1].im) = (0.0, 0.0);
        // It can only object to lengths, and to the two imaginary parts above.
        let _ = fft.process_with_scratch(&mut spectrum, &mut frame, &mut scratch);
        for (offset, value) in frame.iter().enumerate() {
            if let Some(sample) = samples.get_mut((index * HOP + offset).wrapping_sub(FFT / 2)) {
                *sample += value * taper[offset] / (OVERLAP * FFT as f32);
            }
        }
    }
    samples.iter_mut().for_each(|sample| *sample = sample.clamp(-1.0, 1.0));
}
