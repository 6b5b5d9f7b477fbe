//! Chats with the real model, and what goes wrong in them.

use std::{fs, process::Command};

use chats::Ending;
use portable_pty::CommandBuilder;
use rustix::process::Signal;

use crate::{
    CTRL_D, CTRL_R, F2, F3, eventually,
    pty::{self, ENTER, Pty, squeezed},
    reply, saved_chat, start,
    support::{self, BINARY, Home},
    take_turn, with_model,
};

const STORY: &str = "Tell me a long story.\r";

fn endless(home: &Home) -> CommandBuilder {
    let mut command = pty::command(BINARY, home);
    command.args(["-m", &support::model().to_string_lossy()]);
    command.args(pty::ENDLESS);
    command
}

/// The app's only child.
fn runner_of(app: &Pty) -> u32 {
    let parent = app.pid().to_string();
    if cfg!(target_os = "macos") {
        let listed = Command::new("pgrep").args(["-P", &parent]).output().expect("pgrep runs");
        return String::from_utf8_lossy(&listed.stdout)
            .trim()
            .parse()
            .expect("there is one runner");
    }
    let pids = fs::read_dir("/proc").expect("/proc is there").flatten();
    let mut pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_child = |status: String| status.contains(&format!("\nPPid:\t{parent}\n"));
    pids.find(|pid| fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(is_child))
        .expect("there is a runner")
}

#[test]
fn a_second_turn_prefills_only_its_new_tokens() {
    let (_turn, home) = (take_turn(), Home::warm());
    let mut app = start(with_model(&home, 60), 80, 24);
    app.send("What is the capital of France? Answer in one sentence.\r").see("Paris");
    let first = reply(&home, 1).reply.unwrap().stats;
    app.see("· float→8-bit ·").send("And of Italy?\r");
    let second = reply(&home, 2).reply.unwrap().stats;
    assert!(
        second.cached_tokens >= first.prompt_tokens + first.reply_tokens,
        "{first:?} {second:?}"
    );
    assert!(second.prompt_tokens - second.cached_tokens < 20, "{second:?}");

    let clears =
        |app: &Pty| app.output().bytes.windows(4).filter(|bytes| bytes == b"\x1b[2J").count();
    assert_eq!(clears(&app), 1, "only the first frame clears the screen");
    assert!(app.send(CTRL_D).wait().success());
}

#[test]
fn every_fault_shows_its_first_cause_inline_and_its_retry_equals_an_undisturbed_reply() {
    let drills = [
        ("build@3", "fault drill: build"),
        ("schedule@3", "fault drill: schedule"),
        ("eval@3", "fault drill: eval"),
        ("readback@3", "fault drill: readback"),
        ("prefill@0", "fault drill: prefill"),
        ("panic@3", "fault drill: panic"),
        ("cleanup", "fault drill: cleanup"),
        ("eval+cleanup@3", "fault drill: eval"),
        ("abort@3", "SIGABRT"),
    ];
    for (hosting, drills) in [(None, &drills[..]), (Some("--in-process"), &drills[..8])] {
        let (_turn, home) = (take_turn(), Home::warm());
        let mut command = with_model(&home, 8);
        command.args(hosting);
        let plan: String = drills.iter().map(|(drill, _)| format!(",{drill},ok")).collect();
        command.env("MLXCHAT_FAULT", format!("ok{plan}"));
        let mut app = start(command, 100, 24);
        app.send(STORY).see("Cut off");
        let undisturbed = reply(&home, 1).text;
        for ((drill, cause), number) in drills.iter().zip((2..).step_by(2)) {
            app.send(CTRL_R).see(cause).see("ctrl+r retry");
            let failed = reply(&home, number);
            assert!(undisturbed.starts_with(&failed.text), "{drill}");
            assert_eq!(failed.text.is_empty(), drill.starts_with("prefill"), "{drill}");
            app.see(&format!("{} ✗", failed.text));

            let request = failed.reply.unwrap().request.unwrap();
            app.send(F3)
                .see(&format!("Log at request {request}"))
                .see(&format!("ERROR {request} failed"));
            app.send(F3).send(CTRL_R).see("Cut off");
            assert_eq!(reply(&home, number + 1).text, undisturbed, "{drill}");
        }
    }
}

#[test]
fn a_killed_runner_fails_one_reply_and_esc_stops_the_next() {
    let (_turn, home) = (take_turn(), Home::warm());
    let mut app = start(endless(&home), 80, 24);
    app.send(STORY).see(" tok/s");
    support::signal(runner_of(&app), Signal::KILL);
    app.see("SIGKILL").see("ctrl+r retry");
    let cut = reply(&home, 1).text;
    app.send(CTRL_R).see("2/2");
    eventually("the retry to pass it", || {
        saved_chat(&home)?.last()?.text.starts_with(&cut).then_some(())
    });
    app.send("\x1b").see("Stopped");
    assert_eq!(reply(&home, 2).ending(), Some(&Ending::Stopped));
}

#[test]
fn only_eight_failures_in_a_row_halt_the_engine_and_one_key_restarts_it() {
    let (_turn, home) = (take_turn(), Home::warm());
    let mut command = with_model(&home, 4);
    command.env("MLXCHAT_FAULT", "build@0x7,ok,build@0x8");
    let mut app = start(command, 80, 24);
    app.send(STORY);
    for number in 1..16 {
        assert_eq!(reply(&home, number).ending() == Some(&Ending::Length), number == 8);
        app.send(CTRL_R);
    }
    app.see("16/16").see("stopped after 8 failures").see("ctrl+r restart the engine");
    let log = fs::read_to_string(logs::current_file(&home.paths().logs())).unwrap();
    assert_eq!(log.matches("fatal:").count(), 1);
    app.send(CTRL_R);
    assert_eq!(reply(&home, 17).ending(), Some(&Ending::Length));
}

#[test]
fn each_layer_of_a_knob_is_read_back_from_the_engine() {
    let (_turn, home) = (take_turn(), Home::warm());
    home.write_config("# my note\n[mlx]\ncuda_fft_cache_size = 11 # few\n");
    let mut command = with_model(&home, 4);
    command.env("MLX_CUDA_FFT_CACHE_SIZE", "22");
    let mut app = start(command, 80, 24);
    app.send(STORY).see("Cut off").send(F2).send("thrash").see("false default 0");
    let first_runner = runner_of(&app);
    app.send(pty::CTRL_U).send("fft").see("22 environment 22");
    app.send(ENTER).send(pty::CTRL_U).send("33\r").see("33 until exit 33").see("outranks");
    assert_ne!(runner_of(&app), first_runner);
    let file = home.paths().config_file();
    assert_eq!(
        fs::read_to_string(&file).unwrap(),
        "# my note\n[mlx]\ncuda_fft_cache_size = 33 # few\n"
    );

    home.write_config("[mlx]\nbfs_max_width = 9\n");
    app.send(pty::CTRL_U).send("bfs").see("9 config 9").send(F2).send(CTRL_R).see("2/2");
    assert_eq!(reply(&home, 2).text, reply(&home, 1).text);
}

#[test]
fn after_kill_9_the_chat_returns_with_the_reply_so_far_and_the_draft() {
    let (_turn, home) = (take_turn(), Home::warm());
    let mut app = start(endless(&home), 80, 24);
    app.send(STORY).see(" tok/s").send("my next question");
    let saved = eventually("the draft and some reply on disk", || {
        let chat = saved_chat(&home).filter(|chat| chat.draft().text == "my next question")?;
        Some(chat.last()?.text.clone()).filter(|text| !text.is_empty())
    });
    drop(app);

    let mut command = endless(&home);
    command.args(["-c", "--max-tokens", "4"]);
    let mut app = start(command, 80, 24);
    app.see("Interrupted").see("› my next question").send("\x1bn").see("Cut off");
    let continued = reply(&home, 1).text;
    assert!(continued.starts_with(&saved) && continued.len() > saved.len());
}

#[test]
fn attachments_are_priced_and_the_context_refuses_or_drops_turns() {
    let (_turn, home) = (take_turn(), Home::warm());
    fs::write(home.path().join("big.txt"), " apple".repeat(500)).unwrap();
    let mut command = with_model(&home, 4);
    command.args(["--context", "256"]);
    let mut app = start(command, 80, 40);
    app.see("0/256").send("Read @big.txt ").see("big.txt · 5").see("more than the context");
    app.send(ENTER).see("f2 change context").see("› Read @big.txt").send(pty::CTRL_U);
    let screen = squeezed(&app.output().parser.screen().contents());
    assert!(screen.matches("256").count() >= 2, "{screen}");
    for turn in 1..=3 {
        app.paste(&format!("Say {turn}{}", " pear".repeat(80))).send(ENTER);
        reply(&home, turn);
    }
    app.see("The model no longer sees the messages above");
    assert_eq!(saved_chat(&home).unwrap().path().len(), 6);
}

#[test]
fn a_model_that_fails_to_load_leaves_the_previous_one_usable() {
    let (_turn, home) = (take_turn(), Home::warm());
    let broken = home.path().join("broken");
    fs::create_dir(&broken).unwrap();
    for file in ["config.json", "tokenizer.json", "tokenizer_config.json"] {
        fs::copy(support::model().join(file), broken.join(file)).unwrap();
    }
    fs::write(broken.join("model.safetensors"), [200, 0, 0, 0, 0, 0, 0, 0, b'{']).unwrap();
    let mut app = start(with_model(&home, 4), 120, 24);
    app.see("8-bit")
        .send("/model ./broken\r")
        .see("model.safetensors")
        .see("Still using SmolLM2-135M-Instruct");
    app.send(STORY);
    assert_eq!(reply(&home, 1).ending(), Some(&Ending::Length));
}
