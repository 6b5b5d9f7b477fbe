//! `mlxchat speak`: text on the speaker, or in a WAV file.

use std::{
    fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use audio::{DeviceError, Devices, Speaker};
use protocol::{Handle, Samples, SpeechOutput, SpeechRequest, SpeechTask};

use super::{STANDARD_STREAM, follow, load, request};
use crate::{app::App, exit::usage, input, options::HostOptions, output};

const NO_WORDS: &str = "the text has no words that the voice can say: it speaks English";
/// How often to see whether the speaker has finished.
const PLAYING_POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// What to say, less its code and markup [default: stdin]
    text: Vec<String>,
    /// Write a WAV file in place of playing it; - is stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Such as af_heart or bm_george
    #[arg(long)]
    voice: Option<String>,
    /// From 0.25 to 4 [default: 1]
    #[arg(long, value_name = "X")]
    speed: Option<String>,
    /// A Kokoro model: a hub id or a folder
    #[arg(short, long)]
    model: Option<String>,
    #[command(flatten)]
    host: HostOptions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let own = [("voice", &args.voice), ("speed", &args.speed), ("kokoro_model", &args.model)];
    let app = load(args.host, &own)?;
    let text = if args.text.is_empty() { input::piped_text()? } else { args.text.join(" ") };
    let text = speech::prose(&text);
    if text.is_empty() {
        return Err(usage(
            "there is nothing to say: give words, or pipe them to stdin; code is left out",
        ));
    }
    // Before a download or minutes of work would be wasted.
    match &args.output {
        Some(file) => check_destination(file)?,
        None => drop(open_speaker()?),
    }
    let (voice, speed) = (app.config.voice(), app.config.speed());
    let files = speech::kokoro_files(&voice)?;
    let (files, task) =
        (files.each_ref().map(String::as_str), SpeechTask::Speak { text, voice, speed });
    let request = request(&app, &app.config.kokoro_model(), &files, task)?;
    match args.output {
        Some(file) => record(&app, request, &file)?,
        None => app.with_engine(None, async |engine| play(engine, request).await)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn check_destination(file: &Path) -> Result<()> {
    let is_wav = file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("wav"));
    if audio::has_audio_ending(file) && !is_wav {
        return Err(usage(format!(
            "the sound is written as WAV, so {} needs that ending",
            file.display()
        )));
    }
    if file == STANDARD_STREAM && io::stdout().is_terminal() {
        return Err(usage("a terminal cannot take a WAV file: redirect stdout, or leave out -o"));
    }
    let has_place = std::path::absolute(file)?.parent().is_some_and(Path::is_dir) && !file.is_dir();
    ensure!(has_place, "{} is not a file in a folder that exists", file.display());
    Ok(())
}

fn open_speaker() -> Result<Speaker> {
    let speaker = Speaker::open(Devices::System, Samples::SPOKEN_RATE);
    speaker.map_err(|error: DeviceError| anyhow!("{error}; -o FILE writes the sound to a file"))
}

async fn play(engine: &mut Handle, request: SpeechRequest) -> Result<()> {
    let (speaker, mut has_spoken) = (open_speaker()?, false);
    let listen = |said| {
        if let SpeechOutput::Audio(samples) = said {
            speaker.play(&samples);
            has_spoken = true;
        }
        Ok(speaker.time_left().map(drop)?)
    };
    follow(engine, request, listen).await?;
    ensure!(has_spoken, NO_WORDS);
    while !speaker.time_left()?.is_zero() {
        tokio::time::sleep(PLAYING_POLL).await;
    }
    Ok(())
}

/// A file that is there already is replaced only once all of the sound has been made.
fn record(app: &App, request: SpeechRequest, file: &Path) -> Result<()> {
    let (mut sound, status) = (Vec::new(), output::status_line(true)?);
    status.set_message("Speaking");
    let listen = |said| {
        if let SpeechOutput::Audio(samples) = said {
            sound.extend_from_slice(&samples);
            status.set_message(format!(
                "Speaking, {} s",
                sound.len() / Samples::SPOKEN_RATE as usize
            ));
        }
        Ok(())
    };
    app.with_engine(None, async |engine| follow(engine, request, listen).await)?;
    status.finish_and_clear();
    ensure!(!sound.is_empty(), NO_WORDS);
    let wav = audio::wav(&sound, Samples::SPOKEN_RATE)?;
    if file == STANDARD_STREAM {
        return output::print_bytes(&wav);
    }
    fs::write(file, wav).with_context(|| format!("cannot write {}", file.display()))
}
