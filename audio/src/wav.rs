use std::io::{self, Cursor};

use hound::{SampleFormat, WavSpec, WavWriter};

/// What is louder than full scale is clipped.
pub fn pcm16(samples: &[f32]) -> impl Iterator<Item = i16> {
    samples.iter().map(|sample| (sample * 32_768.0).round() as i16)
}

/// A 16-bit mono WAV file.
pub fn wav(samples: &[f32], rate: u32) -> io::Result<Vec<u8>> {
    let sample_format = SampleFormat::Int;
    let spec = WavSpec { channels: 1, sample_rate: rate, bits_per_sample: 16, sample_format };
    let mut file = Vec::with_capacity(samples.len() * 2 + 44);
    let mut write = || {
        let mut writer = WavWriter::new(Cursor::new(&mut file), spec)?;
        pcm16(samples).try_for_each(|sample| writer.write_sample(sample))?;
        writer.finalize()
    };
    write().map_err(io::Error::other)?;
    Ok(file)
}
