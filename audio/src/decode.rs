//! From an audio file to mono samples at [`RATE`].

use std::{
    fs::File,
    io::{self, Cursor},
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    time::Duration,
};

use symphonia::core::{
    codecs::audio::{
        AudioDecoder, AudioDecoderOptions,
        well_known::{CODEC_ID_MP3, CODEC_ID_OPUS},
    },
    errors::Error,
    formats::{FormatReader, TrackType},
    io::{MediaSource, MediaSourceStream},
};

use crate::{
    DecodeError, RATE,
    odd_wav::{self, Oddity},
    resample::{Resampler, mix},
};

/// With some that cannot be decoded, so that the refusal can say why.
const ENDINGS: [&str; 11] =
    ["wav", "aiff", "aif", "mp3", "flac", "ogg", "oga", "m4a", "mp4", "aac", "opus"];

/// With fewer good packets than this, a transcript would miss too much to pass for whole.
const GOOD_FOR_EACH_BAD: usize = 10;

pub fn has_audio_ending(path: &Path) -> bool {
    path.extension().is_some_and(|own| ENDINGS.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

/// As much sound as `memory` bytes allow to be transcribed, with the copies on its way to the engine.
pub fn longest_within(memory: u64) -> Duration {
    Duration::from_secs(memory / (6 * size_of::<f32>() as u64 * u64::from(RATE)))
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
        match odd_wav::recognize(&mut stream) {
            Some(Oddity::Multitrack) => return odd_wav::read_multitrack(stream, longest),
            Some(Oddity::Unfinished { header }) => stream = odd_wav::without_end(stream, header)?,
            None => {}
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
