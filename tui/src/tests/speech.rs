//! Dictation, recordings and reading aloud, on miniaudio's silent devices.

use protocol::{
    Command, Event, FailureKind, FinishReason, Part, Segment, SpeechOutput, SpeechRequest,
    SpeechTask,
};

use super::rig::{Home, Rig, STATS, failure, turns};

fn rig_with(settings: &str) -> Rig {
    let home = Home::new("");
    let folder = home.path("models").display().to_string();
    home.configure(&format!(
        "[speech]\nwhisper_model = '{folder}'\nkokoro_model = '{folder}'\n{settings}"
    ));
    Rig::ready(home, |_| ())
}

impl Rig {
    #[track_caller]
    fn next_speech(&mut self) -> SpeechRequest {
        self.command(
            |command| if let Command::Speech(asked) = command { Some(*asked) } else { None },
        )
    }

    fn end_speech(&mut self, request: &SpeechRequest, output: Option<SpeechOutput>) -> &mut Self {
        let id = request.id;
        output.into_iter().for_each(|output| self.app.hear(Event::Speech { id, output }));
        self.app.hear(Event::Finished { id, reason: FinishReason::Stop, stats: STATS });
        self
    }

    fn fail_speech(&mut self, request: &SpeechRequest) -> &mut Self {
        let failure = failure(FailureKind::Backend, "it threw");
        self.app.hear(Event::Failed { id: request.id, failure, stats: STATS });
        self
    }

    #[track_caller]
    fn transcribe(&mut self, text: &str) -> SpeechRequest {
        let request = self.next_speech();
        let (start, end) = Default::default();
        let segment = Segment { start, end, text: text.into(), tokens: Vec::new() };
        self.end_speech(&request, (!text.is_empty()).then_some(SpeechOutput::Segment(segment)));
        request
    }

    /// Voices the next sentence, and returns it.
    #[track_caller]
    fn voice(&mut self) -> String {
        let request = self.next_speech();
        self.end_speech(&request, Some(SpeechOutput::Audio(vec![0.1; 240].into())));
        let SpeechTask::Speak { text, .. } = request.task else { panic!("{request:?}") };
        text
    }

    #[track_caller]
    fn see_cancelled(&mut self, request: &SpeechRequest) {
        self.command(|command| (command == Command::Cancel(request.id)).then_some(()));
    }

    fn clip(&self, name: &str, seconds: usize) -> String {
        self.home.write(name, audio::wav(&vec![0.1; 16_000 * seconds], 16_000).unwrap())
    }
}

#[test]
fn dictated_words_land_at_the_cursor_and_are_not_sent() {
    let mut rig = rig_with("language = 'German'");
    rig.write("Say:now").press("left left left f4").see("● Recording").see("f4 done · esc discard");
    let request = rig.press("enter").see("Transcribing").transcribe(" guten Tag");
    assert!(
        matches!(request.task, SpeechTask::Transcribe { language: Some(de), .. } if de == "de")
    );
    assert_eq!(rig.draft(), "Say: guten Tag now");
    rig.assert_nothing_asked();
    assert_eq!(rig.app.tick_interval(), None);

    rig.press("f4").see("● Recording").press("f4").transcribe("");
    rig.see("No speech was heard").press("f4").see("● Recording").press("esc").see("discarded");
    let request = rig.press("f4").see("● Recording").press("f4").next_speech();
    rig.press("esc").see_cancelled(&request);
    assert_eq!(rig.press("alt-z").draft(), "Say:now");
}

#[test]
fn a_second_enter_sends_the_draft_once_the_words_are_in_it() {
    let mut rig = rig_with("");
    rig.write("Say").press("f4").see("● Recording").press("enter enter");
    rig.see("Sends when it is transcribed").transcribe(" hello");
    assert_eq!(turns(&rig.next_request()), ["User: Say hello"]);
}

#[test]
fn a_recording_outlives_a_failure_and_the_chat_goes_on() {
    let mut rig = rig_with("");
    let failed = rig.press("f4").see("0:01").press("f4").next_speech();
    rig.fail_speech(&failed).see("It threw. Try again. The recording is kept. f4 try it again");
    assert_eq!(rig.press("f4").transcribe("Hi").task, failed.task);
    assert_eq!(turns(&rig.press("enter").next_request()), ["User: Hi"]);
}

#[test]
fn a_speech_model_that_cannot_be_fetched_ends_the_recording_at_once() {
    let mut rig = Rig::new();
    rig.press("f4").see("HF_HUB_OFFLINE is set");
    assert!(!rig.shows("Recording"));
    rig.press("f2").see("▌ whisper_model");
}

#[test]
fn a_recording_is_attached_as_its_transcript_and_enter_waits_for_that() {
    let mut rig = rig_with("");
    let clip = rig.clip("My talk.WAV", 40);
    rig.resize(200, 24)
        .paste(&format!("Sum up @\"{clip}\" "))
        .see("My talk.WAV ┄")
        .see("0:00 of 0:40");
    let failed = rig.press("enter").see("Sends when it is transcribed").next_speech();
    rig.fail_speech(&failed).see("It threw").assert_nothing_asked();
    rig.press("enter").see("Sends when it is transcribed").transcribe(" Buy milk.");
    let request = rig.next_request();
    assert!(
        turns(&request)[0]
            .starts_with(&format!("User: Transcript of {clip}:\n```\nBuy milk.\n```"))
    );

    rig.finish(&request, FinishReason::Stop);
    assert!(
        turns(&rig.press("up enter").answer("Again")).concat().matches("Buy milk.").count() == 2
    );
    rig.clip("My talk.WAV", 1);
    let changed = rig.press("up").next_speech();
    rig.press("ctrl-u").see_cancelled(&changed);
}

#[test]
fn a_file_without_speech_is_refused_by_name() {
    let mut rig = rig_with("");
    let (text, quiet) = (rig.home.write("notes.mp3", "words"), rig.clip("quiet.wav", 1));
    rig.resize(200, 24)
        .paste(&format!("@{text} "))
        .press("enter")
        .see("Not sent")
        .see("is not WAV");
    rig.press("ctrl-u").paste(&format!("@{quiet} ")).transcribe("");
    rig.see("quiet.wav cannot be attached: no speech was heard in it").assert_nothing_asked();
}

#[test]
fn a_reply_is_read_while_it_streams_without_its_code() {
    let mut rig = rig_with("voice = 'bm_george'\nspeed = 1.5");
    let reply = rig.send("Hi");
    rig.begin(&reply, "Use **this**. It");
    let first = rig.press("alt-s").next_speech();
    let (text, voice) = ("Use this.".into(), "bm_george".into());
    assert_eq!(first.task, SpeechTask::Speak { text, voice, speed: 1.5 });
    rig.end_speech(&first, None).assert_nothing_asked();
    rig.stream(&reply, Part::Answer, " works:\n```\nlet secret;\n```\nDone");
    assert_eq!(rig.voice(), "It works:");
    rig.see("Reading aloud").finish(&reply, FinishReason::Stop);
    assert_eq!(rig.voice(), "Done");
    rig.until("the last sound", |rig| rig.app.tick_interval().is_none().then_some(()));
}

#[test]
fn esc_stops_the_voice_before_the_reply_and_a_failure_stops_only_the_voice() {
    let mut rig = rig_with("");
    rig.exchange("Code", "```\nonly\n```");
    rig.press("tab s").see("nothing to read aloud").press("esc");
    let reply = rig.send("Hi");
    rig.begin(&reply, "One. Two. Three");
    let sentence = rig.press("alt-s").next_speech();
    rig.see("esc stop reading").press("esc").see_cancelled(&sentence);
    assert!(rig.app.is_streaming());

    let sentence = rig.press("alt-s").next_speech();
    rig.fail_speech(&sentence).see("It threw");
    assert_eq!((rig.press("alt-s").voice(), rig.app.is_streaming()), ("One.".into(), true));
}

#[test]
fn sound_is_made_only_a_little_ahead_of_the_speaker() {
    let mut rig = rig_with("");
    rig.exchange("Hi", "One. Two.");
    let first = rig.press("alt-s").next_speech();
    let long = vec![0.0; 24_000 * 120];
    rig.end_speech(&first, Some(SpeechOutput::Audio(long.into()))).assert_nothing_asked();
    assert!(!rig.see("Reading aloud").press("ctrl-n").shows("Reading aloud"));
}
