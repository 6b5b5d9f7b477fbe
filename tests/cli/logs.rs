use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use logs::{Level, Reader};

use crate::{
    run,
    support::{Home, Ran},
};

#[test]
fn each_request_has_an_id_and_a_summary_and_no_chat_text_is_logged() {
    let home = Home::warm();
    home.write_config("log_level = 'debug'\nsystem = 'Mention quokkas.'");
    let ask = |drill| {
        let mut command = run(&home, &["--max-tokens=8", "What is the capital of France?"]);
        Ran::of(command.env("MLXCHAT_FAULT", drill).env("HF_TOKEN", "hf_secret"))
    };
    assert!(ask("ok").ok().contains("capital"));
    ask("eval@4").says(1, &["fault drill"]);

    let log = home.run(&["logs"]).ok();
    for private in ["quokka", "capital", "France", "hf_secret"] {
        assert!(!log.contains(private), "{private} in {log}");
    }
    let records = Reader::new(&home.paths().logs()).read().unwrap();
    let summaries: Vec<_> = records.iter().filter(|r| r.text.contains("first_token_ms")).collect();
    let [good, bad] = summaries[..] else { panic!("{log}") };
    assert!(good.level == Level::INFO && good.request != bad.request, "{log}");

    let id = bad.request.as_ref().unwrap();
    let own = home.run(&["logs", "--request", id]).ok();
    assert!(own.contains("fault drill: eval"), "{own}");
    assert!(own.lines().all(|line| line.starts_with(' ') || line.contains(id)), "{own}");
    let last = home.run(&["logs", "-n", "1"]).ok();
    assert_eq!(last.lines().filter(|line| !line.starts_with(' ')).count(), 1);
}

#[test]
fn follow_prints_what_other_copies_log_later() {
    let home = Home::new();
    home.run(&["doctor"]).ok();
    let mut follow = home.command();
    let mut follow = follow.args(["logs", "-f", "-n1"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next().unwrap();
    let later = home.command().arg("doctor").stdout(Stdio::null()).spawn().unwrap();
    let pid = format!(" {} ", later.id());
    later.wait_with_output().unwrap();
    let next = lines.next().unwrap();
    follow.kill().unwrap();
    follow.wait().unwrap();
    assert!(next.contains(&pid), "{next}");
}

#[test]
fn a_log_that_cannot_be_written_is_only_a_warning() {
    let home = Home::warm();
    fs::write(home.paths().logs(), "in the way").unwrap();
    Ran::of(&mut run(&home, &["--max-tokens=1", "Hi"])).says(0, &["warning: no log in"]);
}
