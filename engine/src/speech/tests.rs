//! Against what transformers and ONNX Runtime gave: see `scripts/speech_reference.py`.

use std::{
    env,
    os::unix::fs::symlink,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hub::{Cancel, Hub};
use kernels::Isa;
use protocol::{Fault, FaultKind, Samples, Segment};
use serde::Deserialize;
use speech::{
    DEFAULT_VOICE,
    kokoro::{MAX_PHONEMES, STYLE, Voice},
    whisper::Spectrogram,
};
use tempfile::TempDir;

use super::*;
use crate::{
    panics::{contain, kernel_failure},
    testing::options,
};

const VOICE_BYTES: usize = MAX_PHONEMES * STYLE * size_of::<f32>();

#[derive(Deserialize)]
struct Reference {
    whisper: String,
    /// How far spectra may differ.
    decibels: f32,
    recordings: Vec<Recording>,
    readings: Vec<Sentence>,
}

#[derive(Deserialize)]
struct Recording {
    /// With the samples of silence after each.
    clips: Vec<(String, usize)>,
    language: String,
    tokens: Vec<u32>,
}

#[derive(Deserialize)]
struct Sentence {
    text: String,
    speed: f32,
    phonemes: String,
    frames: Vec<usize>,
    sound: String,
}

static REFERENCE: LazyLock<Reference> =
    LazyLock::new(|| serde_json::from_slice(&data("reference.json")).unwrap());

fn data(file: &str) -> Vec<u8> {
    let committed = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/speech");
    fs::read(Path::new(&env::var_os("SPEECH_REFERENCE").unwrap_or(committed.into())).join(file))
        .unwrap()
}

fn sound(file: &str) -> Vec<f32> {
    data(file)
        .as_chunks()
        .0
        .iter()
        .map(|&pair| f32::from(i16::from_le_bytes(pair)) / 32768.0)
        .collect()
}

fn fetched(name: &str, files: &[&str]) -> PathBuf {
    Hub::from_env().fetch_files(name, files, &Cancel::default(), |_| ()).unwrap()
}

/// The tests take turns with one copy of the models.
struct Bench {
    speech: Speech,
    options: LoadOptions,
    whisper: PathBuf,
    kokoro: PathBuf,
}

fn bench() -> MutexGuard<'static, Bench> {
    static SHARED: LazyLock<Mutex<Bench>> = LazyLock::new(|| {
        // Beside the test's binary, since a static's temporary folder would never be removed.
        let kokoro = env::current_exe().unwrap().with_extension("kokoro");
        let [table, weights, voice] = speech::kokoro_files(DEFAULT_VOICE).unwrap();
        let published = fetched(speech::DEFAULT_KOKORO, &[&table, &weights]);
        let _ = fs::remove_dir_all(&kokoro);
        fs::create_dir_all(kokoro.join("voices")).unwrap();
        for part in [&table, "onnx"] {
            symlink(published.join(part), kokoro.join(part)).unwrap();
        }
        let styles = data("styles.bin");
        fs::write(kokoro.join(voice), styles.repeat(VOICE_BYTES / styles.len())).unwrap();
        let (whisper, options) =
            (fetched(&REFERENCE.whisper, &speech::WHISPER_FILES), options(Isa::best(), 2));
        Mutex::new(Bench { speech: Speech::default(), options, whisper, kokoro })
    });
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Bench {
    fn transcription(&self, samples: &[f32], language: Option<&str>) -> SpeechRequest {
        let (samples, language) = (samples.to_vec().into(), language.map(String::from));
        SpeechRequest::new(self.whisper.clone(), SpeechTask::Transcribe { samples, language })
    }

    fn reading(&self, text: &str, speed: f32) -> SpeechRequest {
        let task = SpeechTask::Speak { text: text.into(), voice: DEFAULT_VOICE.into(), speed };
        SpeechRequest::new(self.kokoro.clone(), task)
    }

    fn run(&mut self, request: SpeechRequest) -> Result<Vec<SpeechOutput>> {
        let (mut job, mut outputs) = (self.speech.begin(request, &self.options)?, Vec::new());
        while !contain(|| job.advance(|output| outputs.push(output)))? {}
        Ok(outputs)
    }

    fn transcribe(&mut self, samples: &[f32], language: Option<&str>) -> (String, Vec<Segment>) {
        let (mut language, mut segments, request) =
            (String::new(), Vec::new(), self.transcription(samples, language));
        for output in self.run(request).unwrap() {
            match output {
                SpeechOutput::Language(code) if segments.is_empty() => language = code,
                SpeechOutput::Segment(segment) => segments.push(segment),
                other => panic!("{other:?}"),
            }
        }
        (language, segments)
    }

    fn speak(&mut self, text: &str, speed: f32) -> Vec<Samples> {
        let piece = |output| match output {
            SpeechOutput::Audio(samples) => samples,
            other => panic!("{other:?}"),
        };
        self.run(self.reading(text, speed)).unwrap().into_iter().map(piece).collect()
    }
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

fn text_of(segments: &[Segment]) -> String {
    segments.iter().map(|segment| segment.text.as_str()).collect()
}

#[test]
fn whisper_gives_transformers_tokens_on_short_and_long_recordings() {
    let (mut bench, mut longest) = (bench(), 0);
    for Recording { clips, language, tokens } in &REFERENCE.recordings {
        let samples: Vec<f32> =
            clips.iter().flat_map(|(file, gap)| [sound(file), vec![0.0; *gap]]).flatten().collect();
        let (detected, segments) = bench.transcribe(&samples, None);
        let got: Vec<u32> = segments.iter().flat_map(|segment| segment.tokens.clone()).collect();
        assert_eq!(&got, tokens, "{clips:?}: {}", text_of(&segments));
        assert_eq!(&detected, language);
        let length = Duration::from_secs(samples.len() as u64) / Samples::HEARD_RATE;
        let times = segments.iter().flat_map(|segment| [segment.start, segment.end]);
        assert!(times.chain([length]).is_sorted());
        longest = longest.max(length.as_secs());
    }
    assert!(longest > 60);
}

#[test]
fn silence_and_noise_give_nothing_and_do_not_hide_what_follows() {
    let (mut bench, mut random) = (bench(), fastrand::Rng::with_seed(1));
    let hiss: Vec<f32> = (0..48_000).map(|_| 0.01 * (random.f32() - 0.5)).collect();
    let mut knocked = hiss.clone();
    for (at, sample) in knocked[9000..13_000].iter_mut().enumerate() {
        *sample += (random.f32() - 0.5) * (at as f32 / -500.0).exp();
    }
    for samples in [&[][..], &[0.5], &[0.0; 16_000], &[f32::NAN; 16_000], &hiss, &knocked] {
        let request = bench.transcription(samples, None);
        assert_eq!(bench.run(request).unwrap(), []);
    }
    let (language, segments) =
        bench.transcribe(&[vec![0.0; 60 * 16_000], sound("weather.pcm")].concat(), None);
    assert_eq!((language.as_str(), segments[0].start.as_secs()), ("en", 60));
    assert_eq!(bench.transcribe(&sound("german.pcm"), Some("Dutch")).0, "nl");
}

/// The mean difference between two sounds' mel spectrograms, in decibels.
fn spectral_distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    let values = a.len() / 160 * 80;
    let [a, b] = [a, b].map(|samples| block_on(Spectrogram::of(samples, 80)).window(0).features);
    a.iter().zip(b).take(values).map(|(a, b)| 40.0 * (a - b).abs()).sum::<f32>() / values as f32
}

#[test]
fn kokoro_has_the_references_durations_and_spectrum() {
    let mut bench = bench();
    for Sentence { text, speed, phonemes, frames, sound: file } in &REFERENCE.readings {
        let [samples] = &bench.speak(text, *speed)[..] else { panic!("not one piece") };
        let turn = Turn::new(Runner(bench.options.clone()), Drill(None), mpsc::channel().0);
        let (_, model) = bench.speech.kokoro.as_ref().unwrap();
        let voice = Voice::read(&bench.kokoro.join("voices/af_heart.bin")).unwrap();
        let piece: Vec<char> = phonemes.chars().collect();
        let plan = block_on(model.plan(&turn, &piece, &voice, *speed));
        assert_eq!(&plan.unwrap().frames, frames);

        let distance = spectral_distance(samples, &sound(file));
        println!("{distance:.2} dB from the reference: {text}");
        assert!(distance < REFERENCE.decibels);
    }
}

#[test]
#[ignore = "needs a real voice: see docs/speech.md"]
fn whisper_hears_what_kokoro_was_given() {
    let mut bench = bench();
    for Sentence { text, speed, .. } in &REFERENCE.readings {
        let samples = &bench.speak(text, *speed)[0];
        let two_of_three = |three: &[f32; 3]| [three[0], three[1].midpoint(three[2])];
        let heard: Vec<f32> = samples.as_chunks().0.iter().flat_map(two_of_three).collect();
        assert_eq!(words(&text_of(&bench.transcribe(&heard, None).1)), words(text));
    }
}

#[test]
fn each_line_is_a_piece_and_a_token_lasts_at_least_a_frame() {
    let lengths: Vec<usize> =
        bench().speak("No.\n---\nYes", 1e30).iter().map(|piece| piece.len()).collect();
    assert_eq!(lengths, ["$nˈO.$", "$jˈɛs$"].map(|tokens| 600 * tokens.chars().count()));
}

#[test]
fn a_fault_in_either_path_fails_its_request_and_the_next_is_as_ever() {
    use FaultKind::*;
    let mut bench = bench();
    let paths = [
        (bench.transcription(&sound("weather.pcm"), None), "[reshape]"),
        (bench.reading("No.", 4.0), "[matmul]"),
    ];
    for (request, mismatch) in paths {
        let undisturbed = bench.run(request.clone()).unwrap();
        assert!(!undisturbed.is_empty());
        for (kind, cause) in [
            (Build, format!("fault drill: build: {mismatch}")),
            (Prefill, "fault drill: prefill".into()),
            (Schedule, "fault drill: schedule".into()),
            (Eval, "fault drill: eval".into()),
            (Readback, "fault drill: readback".into()),
            (Panic, "fault drill: panic".into()),
        ] {
            let fault = Some(Fault { kind: Some(kind), step: 0, cleanup: false });
            let error = bench.run(SpeechRequest { fault, ..request.clone() }).unwrap_err();
            let _ = mlx_bridge::try_synchronize();
            let error = kernel_failure().unwrap_or(error);
            assert!(error.cause().starts_with(&cause), "{kind:?}: {error}");
            if matches!(kind, Build | Eval | Panic) {
                assert_eq!(bench.run(request.clone()).unwrap(), undisturbed);
            }
        }
    }
}

#[test]
fn jobs_that_take_turns_give_what_they_give_alone_and_a_dropped_one_leaves_nothing() {
    let bench = &mut *bench();
    let requests = [bench.transcription(&sound("weather.pcm"), None), bench.reading("No.", 1.0)];
    let alone = requests.clone().map(|request| bench.run(request).unwrap());
    let mut begin =
        |request| (bench.speech.begin(request, &bench.options).unwrap(), Vec::new(), false);
    for (mut job, ..) in requests.clone().map(&mut begin) {
        (0..2).for_each(|_| assert!(!job.advance(|_| panic!("too early")).unwrap()));
    }
    let mut jobs = requests.map(begin);
    while jobs.iter().any(|(.., is_done)| !is_done) {
        for (job, outputs, is_done) in jobs.iter_mut().filter(|(.., is_done)| !is_done) {
            *is_done = job.advance(|output| outputs.push(output)).unwrap();
        }
    }
    assert_eq!(jobs.map(|(_, outputs, _)| outputs), alone);
}

#[test]
fn bad_requests_and_broken_folders_are_named() {
    let mut bench = bench();
    let (hearing, reading) = (bench.transcription(&[], None), bench.reading("No.", 1.0));
    let (bad_speed, bad_language) =
        (bench.reading("No.", f32::NAN), bench.transcription(&[], Some("elvish")));
    // A failed load unloads the model that was there.
    let shared = std::mem::take(&mut bench.speech);
    let mut refusal = |request| bench.run(request).unwrap_err().failure();
    for request in [bad_speed, bad_language] {
        assert_eq!(refusal(request).kind, FailureKind::BadInput);
    }

    let folder = TempDir::new().unwrap();
    let mut check = |request: &SpeechRequest, file: &str, contents: &[u8], named: &str| {
        let file = folder.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, contents).unwrap();
        let failure = refusal(SpeechRequest { folder: folder.path().into(), ..request.clone() });
        assert!(failure.kind == FailureKind::Model && failure.message.contains(named), "{failure}");
    };
    check(&hearing, "config.json", br#"{"model_type": "llama"}"#, "llama");
    let config = fs::read(hearing.folder.join("config.json")).unwrap();
    check(&hearing, "config.json", &config, "generation_config.json is missing");
    check(&reading, "voices/af_heart.bin", b"<html>", "it has 6 bytes");
    check(&reading, "voices/af_heart.bin", &[0xff; VOICE_BYTES], "not all its values are numbers");
    check(&reading, "voices/af_heart.bin", &[0; VOICE_BYTES], "tokenizer.json is missing");
    bench.speech = shared;
}
