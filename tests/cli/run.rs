use std::{
    fs,
    io::Read,
    os::unix::process::CommandExt,
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use crate::{
    on_terminal, run,
    support::{self, Home, Ran},
};

/// In float32, each token of the answer leads its runner-up by 1.6 or more, which no rounding undoes.
const FRANCE: &str = "What is the capital of France? Answer briefly.";
const PARIS: &str = "The capital of France is Paris.";

#[test]
fn a_file_gets_only_the_answer_while_the_terminal_shows_progress() {
    let home = Home::warm();
    let script = format!(r#""$0" run -m "$1" --temperature 0 '{FRANCE}' > out.txt"#);
    let (sent, succeeded) = on_terminal(&home, &script, "");
    assert!(succeeded && sent.contains("Loading the model"), "{sent:?}");
    assert_eq!(fs::read_to_string(home.path().join("out.txt")).unwrap(), format!("{PARIS}\n"));
}

#[test]
fn piped_text_joins_the_prompt_and_the_answer_is_all_that_stays_on_the_terminal() {
    let home = Home::warm();
    let both =
        Ran::of(&mut run(&home, &["--json", "--max-tokens", "12", "Solve this\n\n2+2"])).json();
    let script = r#"echo 2+2 | "$0" run -m "$1" --temperature 0 --max-tokens 12 Solve this"#;
    let (sent, succeeded) = on_terminal(&home, script, "");
    let mut terminal = vt100::Parser::default();
    terminal.process(sent.as_bytes());
    let screen = terminal.screen().contents();
    let answer = screen.split("\nwarning: the answer was cut off").next().unwrap();
    assert!(succeeded, "{screen}");
    assert_eq!(answer.trim_end(), both["text"].as_str().unwrap().trim_end());
}

#[test]
fn json_has_the_answer_and_its_figures_in_both_hostings() {
    let home = Home::warm();
    let ran = Ran::of(&mut run(&home, &["--json", "--draft=none", FRANCE]));
    let mut answer = ran.json();
    assert_eq!((ran.code, &*ran.stderr), (0, ""));
    for figure in ["first_token_ms", "decode_tok_s"] {
        assert!(answer[figure].take().as_f64().unwrap() > 0.0);
    }
    let want = json!({
        "text": PARIS, "reasoning": "", "tokens": [504, 3575, 282, 4649, 314, 7042, 30],
        "finish_reason": "stop", "error": null, "bits": 8, "prompt_tokens": 40, "cached_tokens": 0,
        "first_token_ms": null, "decode_tok_s": null, "draft_gain": null, "remote": null,
    });
    assert_eq!(answer, want);

    // With no -m, it is the model last used.
    let short = home.run(&["run", "--json", "--in-process", "--top-k=1", "--max-tokens=2", FRANCE]);
    let short = short.json();
    assert_eq!(
        (&short["text"], &short["finish_reason"]),
        (&json!("The capital"), &json!("length"))
    );
    assert!(!home.paths().config_file().exists() && !home.paths().chats_database().exists());
}

#[test]
fn drafts_change_no_token_and_run_keeps_no_kv_file() {
    let home = Home::warm();
    let question = "Repeat this three times: The red boat left the harbour before dawn.";
    let answer = |draft: &str| {
        Ran::of(&mut run(&home, &["--json", "--max-tokens=24", "--draft", draft, question])).json()
    };
    let plain = answer("none");
    assert!(plain["tokens"].as_array().unwrap().len() > 8, "{plain}");
    assert_eq!(answer("auto")["tokens"], plain["tokens"]);
    let drafted = answer(support::model().to_str().unwrap());
    assert_eq!(drafted["tokens"], plain["tokens"]);
    assert!(drafted["draft_gain"].as_f64().is_some_and(|gain| gain > 0.0), "{drafted}");
    assert!(!home.paths().kv_caches().exists());
    Ran::of(&mut run(&home, &["--draft", "nnoe", "Hi"])).says(1, &["draft model", "`nnoe`"]);
}

#[test]
fn the_prompt_is_printed_exactly_and_without_weights() {
    let home = Home::new();
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json"] {
        fs::copy(support::model().join(name), home.path().join(name)).unwrap();
    }
    home.write_config("system = 'Be brief.'");
    let mut command = home.command();
    command.args(["run", "--print-prompt", "Fix", "this", "-m"]).arg(home.path());
    assert_eq!(
        Ran::with_stdin(&mut command, b"\xef\xbb\xbf\ta\r\n\x1b[2Jb\r\n").ok(),
        "<|im_start|>system\nBe brief.<|im_end|>\n\
         <|im_start|>user\nFix this\n\n\ta\n\x1b[2Jb<|im_end|>\n<|im_start|>assistant\n"
    );

    let script = r#"printf 'a\033[2J\302\233b' | "$0" run -m . --print-prompt"#;
    let (sent, succeeded) = on_terminal(&home, script, "");
    assert!(succeeded && sent.contains("a␛[2J␦b") && !sent.contains('\x1b'), "{sent:?}");
}

#[test]
fn bad_usage_exits_with_2() {
    let home = Home::new();
    for (arguments, said) in [
        (&["run"][..], "nothing to answer"),
        (
            &["run", "--top-p", "2", "Hi"],
            "`--top-p` cannot be \"2\": it takes a number from 0 to 1",
        ),
        (&["run", "--temperature", "-1", "Hi"], "`--temperature` cannot be \"-1\""),
        (&["--bits", "5"], "4, 8 or 16"),
        (&["modles"], "'models'"),
    ] {
        home.run(arguments).says(2, &[said]);
    }
    Ran::of(home.command().env("MLXCHAT_FAULT", "evil@1")).says(2, &["MLXCHAT_FAULT", "evil@1"]);
    home.run(&[]).says(1, &["needs a terminal", "mlxchat run"]);
}

#[test]
fn input_that_cannot_be_used_is_refused_with_the_cause() {
    let home = Home::warm();
    let piped = |input: &[u8]| Ran::with_stdin(&mut run(&home, &["--context", "64"]), input);
    piped(b"\xff\xfeh\0i\0").says(1, &["stdin is not UTF-8"]);
    piped(b"h\0i\0").says(1, &["NUL bytes"]);
    piped(&vec![b'a'; 17_000_000]).says(1, &["more than 16.0 MB"]);
    piped("word ".repeat(100).as_bytes()).says(1, &["131 tokens", "holds 64", "Shorten"]);
    // None of these has had to wait for the model.
    assert_eq!(home.paths().last_model(), None);
}

/// Starts a reply of near-random tokens, which goes on for thousands, and lets `stop` end it.
fn stopped_by(stop: impl FnOnce(&mut Child)) -> Ran {
    let home = Home::warm();
    let mut command = home.command();
    command.args(["run", "--temperature=5", "--min-p=0", "--seed=1", "Hi", "-m"]);
    command.arg(support::model()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.process_group(0).spawn().unwrap();
    assert!(child.stdout.as_mut().unwrap().read(&mut [0; 4096]).unwrap() > 0);
    stop(&mut child);
    let output = child.wait_with_output().unwrap();
    let log = home.run(&["logs"]).ok();
    assert!(log.contains("finished (cancelled)") && !log.contains("ERROR"), "{log}");
    output.into()
}

#[test]
fn ctrl_c_ends_the_line_and_exits_with_130() {
    // To the whole group, as a terminal sends it.
    let ran = stopped_by(|child| kill_process_group(Pid::from_child(child), Signal::INT).unwrap());
    assert!(ran.code == 130 && ran.stdout.ends_with('\n') && ran.stderr.is_empty(), "{ran:?}");
}

#[test]
fn a_closed_pipe_ends_the_reply_quietly() {
    let ran = stopped_by(|child| drop(child.stdout.take()));
    assert_eq!((ran.code, &*ran.stderr), (0, ""));
}

#[test]
fn a_file_that_is_named_as_in_the_chat_is_not_read_and_stderr_says_how_to_give_it() {
    let home = Home::warm();
    fs::write(home.path().join("a.txt"), "milk").unwrap();
    let prompt = "Ask @ada about @a.txt.";
    let ran = Ran::of(run(&home, &["--print-prompt", prompt]).current_dir(home.path()));
    assert!(ran.stdout.contains(prompt) && !ran.stdout.contains("milk"), "{}", ran.stdout);
    assert!(ran.stderr.contains("`< a.txt`"), "{}", ran.stderr);
}
