//! Chats with the real model, and what goes wrong in them.

use std::{fs, process::Command};

use chats::Ending;
use portable_pty::CommandBuilder;
use rustix::process::Signal;

use crate::{
    CTRL_D, CTRL_R, F2, F3, eventually,
    pty::{self, ENTER, Pty, squeezed},
    reply, saved_chat,
    support::{self, BINARY, Home},
    take_turn, with_model,
};

const STORY: &str = "Tell me a long story.\r";

/// Keys that come before the first frame meet a terminal that is not in raw mode yet.
fn start(command: CommandBuilder, cols: u16, rows: u16) -> Pty {
    let mut app = Pty::spawn(command, cols, rows);
    app.see("f1 help");
    app
}

fn endless(home: &Home) -> CommandBuilder {
    let mut command = pty::command(BINARY, home);
    command.args(["-m", &support::model().to_string_lossy()]);
    command.args(pty::ENDLESS);
    command
}

/// The app's only child.
fn runner_of(app: &Pty) -> u32 {
    let listed =
        Command::new("pgrep").args(["-P", &app.pid().to_string()]).output().expect("pgrep runs");
    String::from_utf8_lossy(&listed.stdout).trim().parse().expect("there is one runner")
}

#[test]
fn a_second_turn_prefills_only_its_new_tokens() {
    let (_turn, home) = (take_turn(), Home::warm());
    let mut app = start(with_model(&home, 60), 80, 24);
    app.send("What is the capital of France? Answer in one sentence.\r").see("Paris");
    let first = reply(&home, 1).reply.unwrap().stats;
    app.see("SmolLM2-135M-Instruct · float→8-bit ·").send("And of Italy?\r");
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
fn a_fault_shows_inline_and_its_retry_equals_an_undisturbed_reply() {
    for (hosting, fault) in [(None, "eval@3"), (Some("--in-process"), "panic@3")] {
        let (_turn, home) = (take_turn(), Home::warm());
        let mut command = with_model(&home, 8);
        command.args(hosting);
        command.env("MLXCHAT_FAULT", format!("ok,{fault}"));
        let mut app = start(command, 80, 24);
        app.send(STORY).see("Cut off");
        let undisturbed = reply(&home, 1).text;
        app.send(CTRL_R).see("fault drill").see("ctrl+r retry");
        let failed = reply(&home, 2);
        assert!(!failed.text.is_empty() && undisturbed.starts_with(&failed.text));
        app.see(&format!("{} ✗", failed.text));

        let request = failed.reply.unwrap().request.unwrap();
        app.send(F3).see(&format!("Log at request {request}")).see(&format!("{request} "));
        app.send(F3).send(CTRL_R).see("3/3");
        assert_eq!(reply(&home, 3).text, undisturbed);
    }
}

#[test]
fn a_killed_runner_fails_one_reply_and_esc_stops_the_next() {
    let (_turn, home) = (take_turn(), Home::warm());
    let mut app = start(endless(&home), 80, 24);
    app.send(STORY).see(" tok/s");
    pty::signal(runner_of(&app), Signal::KILL);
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
fn eight_failures_halt_the_engine_and_one_key_restarts_it() {
    let (_turn, home) = (take_turn(), Home::warm());
    let mut command = with_model(&home, 4);
    command.env("MLXCHAT_FAULT", "build@0x8");
    let mut app = start(command, 80, 24);
    app.send(STORY);
    for failures in 1..8 {
        reply(&home, failures);
        app.send(CTRL_R);
    }
    app.see("stopped after 8 failures").see("ctrl+r restart the engine").send(CTRL_R);
    assert_eq!(reply(&home, 9).ending(), Some(&Ending::Length));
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
        let chat = saved_chat(&home).filter(|chat| chat.draft() == "my next question")?;
        Some(chat.last()?.text.clone()).filter(|text| !text.is_empty())
    });
    drop(app);

    let mut command = with_model(&home, 4);
    command.arg("-c");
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
