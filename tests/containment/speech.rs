use std::{fs, os::unix::fs::symlink, path::PathBuf};

use hub::{Cancel, Hub};
use protocol::{
    Command, Event, Failure, FailureKind, FaultPlan, FinishReason, Hosting, RequestId,
    SpeechOutput, SpeechRequest, SpeechTask,
};
use tempfile::TempDir;

use crate::client::{Client, story};

fn fetched(name: &str, files: &[&str]) -> PathBuf {
    Hub::from_env().fetch_files(name, files, &Cancel::default(), |_| ()).unwrap()
}

pub fn submit(client: &Client, like: &SpeechRequest, drill: &str) -> RequestId {
    let (id, fault) = (RequestId::fresh(), drill.parse::<FaultPlan>().unwrap().take_next());
    client.send(Command::Speech(Box::new(SpeechRequest { id, fault, ..like.clone() })));
    id
}

fn ask(
    client: &mut Client,
    like: &SpeechRequest,
    drill: &str,
) -> Result<Vec<SpeechOutput>, Failure> {
    let (id, mut outputs) = (submit(client, like, drill), Vec::new());
    let reply = client.follow(id, |_, event| {
        if let Event::Speech { output, .. } = event {
            outputs.push(output.clone());
        }
    });
    assert_eq!(reply.ending?, FinishReason::Stop);
    Ok(outputs)
}

pub fn hearing() -> SpeechRequest {
    let clip = include_bytes!("../../engine/tests/data/speech/weather.pcm").as_chunks().0;
    let samples: Vec<f32> =
        clip.iter().map(|&pair| f32::from(i16::from_le_bytes(pair)) / 32768.0).collect();
    SpeechRequest::new(
        fetched("openai/whisper-tiny", &speech::WHISPER_FILES),
        SpeechTask::Transcribe { samples: samples.into(), language: None },
    )
}

/// With the folder that holds its voice.
fn reading(text: &str, speed: f32) -> (SpeechRequest, TempDir) {
    let (folder, [table, weights, voice]) =
        (TempDir::new().unwrap(), speech::kokoro_files("af_sky").unwrap());
    let published = fetched(speech::DEFAULT_KOKORO, &[&table, &weights]);
    for part in [&table, "onnx"] {
        symlink(published.join(part), folder.path().join(part)).unwrap();
    }
    fs::create_dir(folder.path().join("voices")).unwrap();
    let style = include_bytes!("../../engine/tests/data/speech/styles.bin");
    fs::write(folder.path().join(voice), style.repeat(510)).unwrap();
    let task = SpeechTask::Speak { text: text.into(), voice: "af_sky".into(), speed };
    (SpeechRequest::new(folder.path().into(), task), folder)
}

#[test]
fn a_fault_in_speech_fails_one_request_and_speech_and_chat_go_on() {
    let (reading, _folder) = reading("No.", 4.0);
    let (hearing, mut client) = (hearing(), Client::start(Hosting::Runner));
    assert_eq!(ask(&mut client, &hearing, "abort").unwrap_err().kind, FailureKind::Crash);
    let reply = client.ask(story("ok")).finished();
    for (request, mismatch) in [(hearing, "build: [reshape]"), (reading, "build: [matmul]")] {
        let undisturbed = ask(&mut client, &request, "ok").unwrap();
        assert!(!undisturbed.is_empty());
        for (drill, cause) in [("build", mismatch), ("eval+cleanup", "eval")] {
            let failure = ask(&mut client, &request, drill).unwrap_err();
            assert!(failure.message.contains(&format!("fault drill: {cause}")), "{failure}");
            assert_eq!(ask(&mut client, &request, "ok").unwrap(), undisturbed);
        }
    }
    assert_eq!(client.ask(story("ok")).finished(), reply);
    assert_eq!(client.pids.len(), 2);
}
