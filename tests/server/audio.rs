//! The two audio endpoints, on a scripted engine.

use std::{fs, time::Duration};

use protocol::{
    Command, Event, FailureKind, FinishReason, Segment, SpeechOutput, SpeechRequest, SpeechTask,
};
use serde_json::{Value, json};

use crate::{client::*, scripted::*, support::Home};

const SPEECH: &str = "/v1/audio/speech";

fn rig() -> Rig {
    let home = Home::new();
    let folder = home.path().join("speech");
    fs::create_dir(&folder).unwrap();
    home.write_config(&format!(
        "[speech]\nwhisper_model = {folder:?}\nkokoro_model = {folder:?}\n"
    ));
    Rig::with(home, None)
}

fn request(rig: &Rig) -> SpeechRequest {
    let Command::Speech(request) = rig.engine.command() else { panic!("not a speech request") };
    *request
}

fn answer_with(rig: &Rig, outputs: Vec<SpeechOutput>) -> SpeechTask {
    let SpeechRequest { id, task, .. } = request(rig);
    outputs.into_iter().for_each(|output| rig.engine.send(Event::Speech { id, output }));
    rig.engine.finish(id, FinishReason::Stop);
    task
}

/// Half a second at 8 kHz.
fn clip() -> Vec<u8> {
    audio::wav(&[0.25; 4000], 8000).unwrap()
}

fn upload(rig: &Rig, file: &[u8], fields: &[(&str, &str)]) -> Connection {
    send_form(rig, &form(file, fields))
}

fn form(file: &[u8], fields: &[(&str, &str)]) -> Vec<u8> {
    let part = |name| format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
    let texts: String = fields.iter().map(|(name, value)| part(*name) + value + "\r\n").collect();
    [(texts + &part("file")).as_bytes(), file, b"\r\n--edge--\r\n"].concat()
}

fn send_form(rig: &Rig, body: &[u8]) -> Connection {
    let kind = "Content-Type: multipart/form-data; boundary=edge";
    rig.client.send("POST /v1/audio/transcriptions", &[kind], body)
}

#[test]
fn a_transcript_comes_in_each_format() {
    let rig = rig();
    let segment = |start, end, text: &str| {
        let [start, end] = [start, end].map(Duration::from_millis);
        SpeechOutput::Segment(Segment { start, end, text: text.into(), tokens: Vec::new() })
    };
    let transcribe = |field| {
        let fields = [("model", "whisper-1"), ("language", "German"), ("temperature", "0"), field];
        let waiting = upload(&rig, &clip(), &fields);
        let heard = vec![segment(0, 1500, " One."), segment(1500, 3_661_020, " a<b")];
        let SpeechTask::Transcribe { samples, language } = answer_with(&rig, heard) else {
            panic!()
        };
        assert_eq!((samples.len(), language.as_deref()), (8000, Some("de")));
        waiting.answer()
    };
    let format = |name| transcribe(("response_format", name));
    assert_eq!(transcribe(("prompt", "")).ok()["text"], "One. a<b");
    assert_eq!(format("text").text(), "One. a<b\n");
    assert_eq!(
        format("srt").text(),
        "1\n00:00:00,000 --> 00:00:01,500\nOne.\n\n2\n00:00:01,500 --> 01:01:01,020\na<b\n\n"
    );
    assert!(format("vtt").text().ends_with("\n\n00:00:01.500 --> 01:01:01.020\na&lt;b\n\n"));
    let verbose = format("verbose_json").ok();
    assert!(verbose["language"] == "german" && verbose["duration"] == 0.5, "{verbose}");
    let first = json!({ "id": 0, "start": 0.0, "end": 1.5, "text": " One.", "tokens": [] });
    assert_eq!(verbose["segments"][0], first);
    let events = transcribe(("stream", "true")).events();
    let told = [&events[0]["delta"], &events[1]["delta"], &events[2]["text"]];
    assert_eq!(told, ["One.", " a<b", "One. a<b"]);
}

#[test]
fn a_bad_upload_is_refused_by_name() {
    let rig = rig();
    for (name, value, status) in [
        ("language", "klingon", 400),
        ("response_format", "diarized_json", 400),
        ("prompt", "Names", 400),
        ("temperature", "0.5", 400),
        ("timestamp_granularities[]", "word", 400),
        ("model", "maker/absent", 404),
        ("model", &format!("{}/.", rig.home.path().join("speech").display()), 404),
    ] {
        let error = upload(&rig, &clip(), &[(name, value)]).answer().error(status);
        assert_eq!(error["param"], name.trim_end_matches("[]"));
    }
    assert_eq!(upload(&rig, b"not sound", &[]).answer().error(400)["param"], "file");
    rig.client.post("/v1/audio/transcriptions", &json!({})).error(400);
    assert!(rig.engine.has_heard_nothing());
}

#[test]
fn a_damaged_form_is_refused() {
    let (rig, mut random) = (rig(), fastrand::Rng::with_seed(4));
    let whole = form(
        b"not sound",
        &[("stream", "true"), ("timestamp_granularities[]", "segment"), ("temperature", "0")],
    );
    for _ in 0..300 {
        let (mut body, at) = (whole.clone(), random.usize(..whole.len()));
        match random.u8(..3) {
            0 => body.truncate(at),
            1 => body[at] = random.u8(..),
            _ => drop(body.drain(at..random.usize(at..whole.len()))),
        }
        send_form(&rig, &body).answer().error(400);
    }
    assert!(rig.engine.has_heard_nothing());
}

#[test]
fn speech_comes_as_wav_or_raw_samples_and_a_failure_as_an_error() {
    let rig = rig();
    let speak = |format: Value| {
        let body = json!({ "model": "tts-1", "input": "**Hi.**", "voice": "alloy", "speed": 2, "response_format": format });
        let waiting = rig.client.begin(SPEECH, &body);
        let pieces = [0.5, -1.0].map(|sample| SpeechOutput::Audio(vec![sample].into()));
        let want = SpeechTask::Speak { text: "Hi.\n".into(), voice: "af_alloy".into(), speed: 2.0 };
        assert_eq!(answer_with(&rig, pieces.into()), want);
        waiting.answer().bytes()
    };
    let waiting = rig.client.begin(SPEECH, &json!({ "input": "Hi." }));
    rig.engine.fail(request(&rig).id, FailureKind::Backend);
    waiting.answer().error(500);
    assert_eq!(speak(json!("pcm")), [0x00, 0x40, 0x00, 0x80]);
    assert_eq!(speak(Value::Null), audio::wav(&[0.5, -1.0], 24_000).unwrap());
}

#[test]
fn speech_is_bounded() {
    let rig = rig();
    for (name, value) in [
        ("input", json!("a".repeat(4097))),
        ("input", json!(" ")),
        ("input", json!("```\nonly code\n```")),
        ("speed", json!(0)),
        ("speed", json!(1e300)),
        ("speed", json!("NaN")),
        ("voice", json!("../config")),
        ("response_format", json!("mp3")),
        ("instructions", json!("Whisper.")),
        ("stream_format", json!("sse")),
    ] {
        let mut body = json!({ "input": "Hi." });
        body[name] = value;
        assert_eq!(rig.client.post(SPEECH, &body).error(400)["param"], name);
    }
    assert!(rig.engine.has_heard_nothing());
    let waiting = rig.client.begin(SPEECH, &json!({ "input": "é".repeat(4096) }));
    answer_with(&rig, Vec::new());
    assert_eq!(waiting.answer().status, 200);
}
