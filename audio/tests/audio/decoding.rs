//! Each clip is half a second of 440 Hz at half of full scale, made by `clips/make.sh`.

use std::{f32::consts::TAU, fs, io::Cursor, path::PathBuf, time::Duration};

use audio::{DecodeError, RATE, decode_bytes, decode_file};

const HOUR: Duration = Duration::from_secs(3600);
const CLIPS: [&str; 7] = [
    "piped.wav",
    "mono.aiff",
    "stereo.mp3",
    "six-channels.flac",
    "stereo.ogg",
    "aac.m4a",
    "alac.m4a",
];

fn clip(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/audio/clips").join(name)
}

fn tone(hertz: f32, rate: u32, samples: usize) -> Vec<f32> {
    (0..samples).map(|at| 0.5 * (TAU * hertz * at as f32 / rate as f32).sin()).collect()
}

/// The amplitude at 440 Hz, over 110 whole periods.
fn strength(samples: &[f32]) -> f32 {
    let part = |wave: fn(f32) -> f32| -> f32 {
        let angle = |at: usize| TAU * 440.0 * at as f32 / RATE as f32;
        (2000..6000).map(|at| samples[at] * wave(angle(at))).sum()
    };
    part(f32::sin).hypot(part(f32::cos)) / 2000.0
}

#[test]
fn every_format_gives_the_same_sound_from_a_file_and_from_bytes() {
    for name in CLIPS {
        let samples = decode_file(&clip(name), HOUR).unwrap_or_else(|e| panic!("{name} {e}"));
        // MP3 and AAC keep up to two frames of their encoders' padding.
        assert!((8000..9000).contains(&samples.len()), "{name}: {}", samples.len());
        assert!((strength(&samples) - 0.5).abs() < 0.04, "{name}: {}", strength(&samples));
        assert_eq!(decode_bytes(fs::read(clip(name)).unwrap(), HOUR).unwrap(), samples);
    }
}

#[test]
fn any_rate_keeps_length_and_phase_and_loses_what_is_too_high() {
    for rate in [8000, 11_025, 16_000, 22_050, 44_100, 44_101, 48_000, 192_000] {
        let decode = |hertz, length| {
            decode_bytes(audio::wav(&tone(hertz, rate, length), rate).unwrap(), HOUR).unwrap()
        };
        let (samples, want) = (decode(100.0, rate as usize), tone(100.0, RATE, RATE as usize));
        assert_eq!(samples.len(), want.len(), "{rate}");
        let error = (200..15_800).map(|at| (samples[at] - want[at]).abs()).fold(0.0, f32::max);
        assert!(error < 0.02, "{rate}: {error}");
        assert_eq!((decode(100.0, 0).len(), decode(100.0, 1).is_empty()), (0, false));
        if rate > 20_000 {
            let folded = decode(9000.0, rate as usize / 4);
            assert!(folded[500..3500].iter().all(|sample| sample.abs() < 0.005), "{rate}");
        }
    }
}

#[test]
fn every_channel_of_a_multitrack_recording_is_heard() {
    for channels in [18, 19, 32, 40] {
        let (mut file, sample_format) = (Vec::new(), hound::SampleFormat::Int);
        let spec =
            hound::WavSpec { channels, sample_rate: 8000, bits_per_sample: 24, sample_format };
        let mut writer = hound::WavWriter::new(Cursor::new(&mut file), spec).unwrap();
        for sample in tone(440.0, 8000, 4000) {
            (1..channels).for_each(|_| writer.write_sample(0).unwrap());
            writer.write_sample((sample * 2f32.powi(23)) as i32).unwrap();
        }
        writer.finalize().unwrap();
        let samples = decode_bytes(file, HOUR).unwrap();
        assert_eq!(samples.len(), 8000);
        assert!((strength(&samples) * f32::from(channels) - 0.5).abs() < 0.01, "{channels}");
    }
}

#[test]
fn a_recording_that_was_never_closed_is_read_to_its_end() {
    let whole = audio::wav(&tone(440.0, RATE, 8000), RATE).unwrap();
    for file_length in [0u32, 36] {
        let unfinished =
            [&whole[..4], &file_length.to_le_bytes(), &whole[8..40], &[0; 4], &whole[44..]]
                .concat();
        assert_eq!(
            decode_bytes(unfinished, HOUR).unwrap(),
            decode_bytes(whole.clone(), HOUR).unwrap()
        );
    }
}

#[test]
fn joined_streams_are_decoded_to_the_end() {
    for names in [["stereo.ogg", "slow.ogg"], ["stereo.mp3", "stereo.mp3"]] {
        let joined = names.map(|name| fs::read(clip(name)).unwrap()).concat();
        let samples = decode_bytes(joined, HOUR).unwrap();
        assert!(samples.len() >= 15_900, "{}", samples.len());
        assert!((strength(&samples[9000..]) - 0.5).abs() < 0.04);
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let refusal = |bytes: Vec<u8>| decode_bytes(bytes, HOUR).unwrap_err().to_string();
    assert!(refusal(Vec::new()).starts_with("is not WAV"));
    assert!(refusal(b"Dear diary,\n".repeat(500)).starts_with("is not WAV"));
    assert!(refusal(fs::read(clip("voice-note.opus")).unwrap()).starts_with("uses Opus"));
    assert!(refusal(fs::read(clip("piped.wav")).unwrap()[..30].into()).starts_with("is damaged"));
    assert!(refusal(fs::read(clip("aac.m4a")).unwrap()[..2000].into()).starts_with("is damaged"));
    assert!(refusal(audio::wav(&[0.0; 9], 3).unwrap()).starts_with("uses a rate of 3 Hz"));
    assert!(matches!(decode_file(&clip(""), HOUR), Err(DecodeError::Io(_))));

    let within = |limit| decode_file(&clip("piped.wav"), Duration::from_millis(limit));
    assert!(matches!(within(499), Err(DecodeError::TooLong(_))));
    assert!(within(500).is_ok());
}

#[test]
fn samples_are_finite_whatever_the_file_holds() {
    let (mut file, sample_format) = (Vec::new(), hound::SampleFormat::Float);
    let spec =
        hound::WavSpec { channels: 1, sample_rate: RATE, bits_per_sample: 32, sample_format };
    let mut writer = hound::WavWriter::new(Cursor::new(&mut file), spec).unwrap();
    for sample in [f32::NAN, f32::INFINITY, -1e30] {
        writer.write_sample(sample).unwrap();
    }
    writer.finalize().unwrap();
    assert_eq!(decode_bytes(file, HOUR).unwrap(), [0.0, 1.0, -1.0]);

    let mut random = fastrand::Rng::with_seed(9);
    for name in CLIPS.iter().cycle().take(120) {
        let mut bytes = fs::read(clip(name)).unwrap();
        bytes.truncate(random.usize(1..bytes.len() * 2));
        for _ in 0..random.usize(..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        let samples = decode_bytes(bytes, Duration::from_secs(5)).unwrap_or_default();
        assert!(samples.iter().all(|sample| sample.is_finite()), "{name}");
    }
}
