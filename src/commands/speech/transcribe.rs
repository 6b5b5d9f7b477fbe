//! `mlxchat transcribe`: a recording as text.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, anyhow};
use protocol::{Samples, SpeechOutput, SpeechTask};
use serde_json::json;

use super::{STANDARD_STREAM, follow, load, request};
use crate::{input, options::HostOptions, output};

#[derive(clap::Args)]
pub struct Args {
    /// WAV, AIFF, MP3, FLAC, Ogg Vorbis or M4A; - reads stdin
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

pub fn run(args: Args) -> Result<ExitCode> {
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
    let memory = hub::available_memory();
    let longest = audio::longest_within(memory);
    if file != STANDARD_STREAM {
        let samples = audio::decode_file(file, longest);
        return samples.map_err(|error| anyhow!("{} {error}", file.display()));
    }
    let bytes = input::piped_bytes(memory / 4)?;
    audio::decode_bytes(bytes, longest).map_err(|error| anyhow!("stdin {error}"))
}
