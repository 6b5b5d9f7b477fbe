//! `mlxchat transcribe` and `mlxchat speak`: speech to text and back, for pipes and scripts.

use std::{
    fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use audio::{DeviceError, Devices, Speaker};
use hub::Cancel;
use protocol::{
    Command, Event, FinishReason, Handle, Samples, SpeechOutput, SpeechRequest, SpeechTask,
};
use serde_json::json;

use super::pull;
use crate::{
    app::{App, fault_plan},
    exit::usage,
    input,
    options::{Given, HostOptions},
    output,
};

const STANDARD_STREAM: &str = "-";
const NO_WORDS: &str = "the text has no words that the voice can say: it speaks English";
/// How often to see whether the speaker has finished.
const PLAYING_POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct TranscribeArgs {
    /// WAV, MP3, FLAC, Ogg Vorbis or M4A; - reads stdin
    file: PathBuf,
    /// Such as en or German [default: auto]
    #[arg(long)]
    language: Option<String>,
    /// A Whisper model: a hub id or a folder [default: openai/whisper-base]
    #[arg(short, long)]
    model: Option<String>,
    /// Print one JSON object with the text, its language and timed segments
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    host: HostOptions,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct SpeakArgs {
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

pub fn transcribe(args: TranscribeArgs) -> Result<ExitCode> {
    let app = load(args.host, &[("language", &args.language), ("whisper_model", &args.model)])?;
    let samples = decode(&args.file)?;
    let length = Duration::from_secs(samples.len() as u64) / Samples::HEARD_RATE;
    let task = SpeechTask::Transcribe { samples: samples.into(), language: app.config.language() };
    let request = request(&app, &app.config.whisper_model(), &speech::WHISPER_FILES, task)?;

    let (mut text, mut language, mut segments) = (String::new(), None, Vec::new());
    // On a terminal the text itself shows how far it has come.
    let status = output::status_line(args.json || !io::stdout().is_terminal())?;
    status.set_message("Transcribing");
    let listen = |heard| {
        match heard {
            SpeechOutput::Language(code) => language = Some(code),
            SpeechOutput::Segment(segment) => {
                let words = if text.is_empty() { segment.text.trim_start() } else { &segment.text };
                if !args.json {
                    output::print(words)?;
                }
                text += words;
                let (start, end) = (segment.start.as_secs_f64(), segment.end.as_secs_f64());
                segments.push(json!({ "start": start, "end": end, "text": segment.text.trim() }));
                let percent = (100.0 * end / length.as_secs_f64()).min(100.0);
                status.set_message(format!("Transcribing {percent:.0}%"));
            }
            SpeechOutput::Audio(_) => {}
        }
        Ok(())
    };
    let result = app.with_engine(None, async |engine| follow(engine, request, listen).await);
    status.finish_and_clear();
    let printed = match &result {
        Ok(()) if args.json => output::print_json(&json!({
            "text": text, "language": language, "duration": length.as_secs_f64(), "segments": segments,
        })),
        _ if args.json || text.is_empty() => Ok(()),
        _ => output::print("\n"),
    };
    result.and(printed)?;
    if text.is_empty() {
        output::warn("no speech was heard");
    }
    Ok(ExitCode::SUCCESS)
}

fn decode(file: &Path) -> Result<Vec<f32>> {
    if file != STANDARD_STREAM {
        let samples = audio::decode_file(file, tui::longest_recording());
        return samples.map_err(|error| anyhow!("{} {error}", file.display()));
    }
    let bytes = input::piped_bytes(hub::available_memory() / 4)?;
    audio::decode_bytes(bytes, tui::longest_recording()).map_err(|error| anyhow!("stdin {error}"))
}

pub fn speak(args: SpeakArgs) -> Result<ExitCode> {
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

fn load(host: HostOptions, own: &[Given]) -> Result<App> {
    Ok(App::load_with(&host.into(), &Default::default(), own)?.warning_of_problems())
}

/// Downloads the model first if it is not on disk.
fn request(app: &App, model: &str, files: &[&str], task: SpeechTask) -> Result<SpeechRequest> {
    let fault = fault_plan()?.take_next();
    let fetch = |progress: &mut dyn FnMut(&_)| {
        app.hub().fetch_files(model, files, &Cancel::default(), progress)
    };
    Ok(SpeechRequest { fault, ..SpeechRequest::new(pull::with_bar(model, fetch)?, task) })
}

async fn follow(
    engine: &mut Handle,
    request: SpeechRequest,
    mut listen: impl FnMut(SpeechOutput) -> Result<()>,
) -> Result<()> {
    engine.commands.send(Command::Speech(Box::new(request)));
    while let Some(event) = engine.events.recv().await {
        match event {
            Event::Status(status) => output::warn_of_backend(&status),
            Event::Speech { output, .. } => listen(output)?,
            Event::Finished { reason: FinishReason::Cancelled, .. } => break,
            Event::Finished { .. } => return Ok(()),
            Event::Failed { failure, .. } => return Err(failure.into()),
            _ => {}
        }
    }
    bail!("the engine ended before it had finished; see `mlxchat logs`")
}
