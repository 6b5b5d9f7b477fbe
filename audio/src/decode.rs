//! From an audio file to mono samples at [`crate::RATE`].

use std::{
    fs::File,
    io::{self, Cursor, Read},
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    time::Duration,
};

use hound::{SampleFormat, WavReader, WavSpec};
use symphonia::core::{
    codecs::audio::{
        AudioDecoder, AudioDecoderOptions,
        well_known::{CODEC_ID_MP3, CODEC_ID_OPUS},
    },
    errors::Error,
    formats::{FormatReader, TrackType},
    io::{MediaSource, MediaSourceStream, SeekBuffered},
};

use crate::{DecodeError, resample::Resampler};

/// With some that cannot be decoded, so that the refusal can say why.
const ENDINGS: [&str; 9] = ["wav", "mp3", "flac", "ogg", "oga", "m4a", "mp4", "aac", "opus"];

/// With fewer good packets than this, a transcript would miss too much to pass for whole.
const GOOD_FOR_EACH_BAD: usize = 10;

/// Symphonia gives each of a WAV file's channels a loudspeaker's place, and knows no more than these.
const PLACES: u16 = 18;
/// How far into a WAV file its channels are looked for.
const HEADER_BYTES: usize = 32_000;

pub fn has_audio_ending(path: &Path) -> bool {
    path.extension().is_some_and(|own| ENDINGS.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

/// The format is told by the contents. Decoding ends with an error as soon as it passes `longest`.
pub fn decode_file(path: &Path, longest: Duration) -> Result<Vec<f32>, DecodeError> {
    if path.is_dir() {
        return Err(DecodeError::Io(io::ErrorKind::IsADirectory.into()));
    }
    decode(Box::new(File::open(path).map_err(DecodeError::Io)?), longest)
}

pub fn decode_bytes(
    bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    longest: Duration,
) -> Result<Vec<f32>, DecodeError> {
    decode(Box::new(Cursor::new(bytes)), longest)
}

fn decode(source: Box<dyn MediaSource>, longest: Duration) -> Result<Vec<f32>, DecodeError> {
    let decode = AssertUnwindSafe(|| {
        let mut stream = MediaSourceStream::new(source, Default::default());
        stream.ensure_seekback_buffer(HEADER_BYTES);
        let header = WavReader::new(Read::take(&mut stream, HEADER_BYTES as u64));
        let is_multitrack = header.is_ok_and(|wav| wav.spec().channels > PLACES);
        stream.seek_buffered(0);
        if is_multitrack {
            return read_multitrack(stream, longest);
        }
        let (hint, format, metadata) = Default::default();
        match symphonia::default::get_probe().probe(&hint, stream, format, metadata) {
            Ok(mut reader) => read(&mut *reader, longest),
            Err(Error::Unsupported(what)) if what.contains("probe") => Err(DecodeError::NotAudio),
            Err(error) => Err(error.into()),
        }
    });
    // The decoders assert things that a damaged file can make false.
    catch_unwind(decode).unwrap_or_else(|_| Err(DecodeError::Damaged("its decoder gave up".into())))
}

fn read(reader: &mut dyn FormatReader, longest: Duration) -> Result<Vec<f32>, DecodeError> {
    let (mut track, mut decoder) = open_track(reader)?;
    let (mut resampler, mut frames) = (Resampler::new(longest), Vec::<f32>::new());
    let (mut good, mut bad, mut damage) = (0, 0, None);
    loop {
        let packet = match reader.next_packet() {
            Ok(Some(packet)) if packet.track_id == track => packet,
            Ok(Some(_)) => continue,
            Ok(None) => break,
            // The next of several Ogg streams in one file.
            Err(Error::ResetRequired) => {
                (track, decoder) = open_track(reader)?;
                continue;
            }
            // A recorder that writes to a pipe cannot go back to put the length in the header.
            Err(Error::IoError(error)) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(error.into()),
        };
        let sound = match decoder.decode(&packet) {
            Ok(sound) => sound,
            // A bad packet is a few hundredths of a second, as at the start of an MP3 that was cut.
            Err(error @ (Error::DecodeError(_) | Error::IoError(_))) => {
                (bad, damage) = (bad + 1, Some(error));
                // It may be the first of a file that was joined on, with another rate.
                decoder = open_track(reader)?.1;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        good += 1;
        sound.copy_to_vec_interleaved(&mut frames);
        resampler.push(sound.spec().rate(), frames.chunks(sound.num_planes().max(1)).map(mix))?;
    }
    match damage {
        Some(error) if bad * GOOD_FOR_EACH_BAD > good => Err(error.into()),
        _ => resampler.finish(),
    }
}

fn read_multitrack(stream: impl Read, longest: Duration) -> Result<Vec<f32>, DecodeError> {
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

fn open_track(reader: &dyn FormatReader) -> Result<(u32, Box<dyn AudioDecoder>), DecodeError> {
    let track = reader.default_track(TrackType::Audio).ok_or(DecodeError::NotAudio)?;
    let codec = track.codec_params.as_ref().and_then(|codec| codec.audio());
    let codec = codec.ok_or(DecodeError::NotAudio)?;
    if codec.codec == CODEC_ID_OPUS {
        return Err(DecodeError::Unsupported("Opus".into()));
    }
    // Trimming an MP3's padding would also drop all that follows the length in its first header.
    let options = AudioDecoderOptions::default().gapless(codec.codec != CODEC_ID_MP3);
    Ok((track.id, symphonia::default::get_codecs().make_audio_decoder(codec, &options)?))
}

fn mix(frame: &[f32]) -> f32 {
    let mean = frame.iter().sum::<f32>() / frame.len() as f32;
    if mean.is_nan() { 0.0 } else { mean.clamp(-1.0, 1.0) }
}

impl From<Error> for DecodeError {
    fn from(error: Error) -> Self {
        match error {
            Error::IoError(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Self::Damaged("it ends too early".into())
            }
            Error::IoError(error) if error.raw_os_error().is_some() => Self::Io(error),
            Error::Unsupported(what) if what.contains("missing") => Self::Damaged(what.into()),
            Error::Unsupported(what) if what.contains("too complex") => {
                Self::Unsupported("HE-AAC, or AAC with more than two channels".into())
            }
            Error::Unsupported(what) => Self::Unsupported(format!("an unusual encoding ({what})")),
            error => Self::damaged(error),
        }
    }
}
