//! Each fault drill through `run --json`.

use crate::{
    run,
    support::{Home, Ran},
};

const COUNT: &str = "Count from one to fifty in words.";

/// A drill, the cause that it must report, and whether the reply has started by then.
const DRILLS: &[(&str, &str, bool)] = &[
    ("build@3", "build", true),
    ("schedule@3", "schedule", true),
    ("eval@3", "eval", true),
    ("readback@3", "readback", true),
    ("prefill@0", "prefill", false),
    ("panic@3", "panic", true),
    ("eval+cleanup@3", "eval", true),
    ("cleanup", "cleanup", true),
];

fn check(hosting: &[&str], drills: &[(&str, &str, bool)]) {
    let home = Home::warm();
    let ask = |drill| {
        Ran::of(
            run(&home, &["--json", "--max-tokens=6", COUNT])
                .args(hosting)
                .env("MLXCHAT_FAULT", drill),
        )
    };
    let whole = ask("ok").json();
    assert_eq!(whole["finish_reason"], "length");
    for &(drill, cause, has_text) in drills {
        let (ran, cause) = (ask(drill), format!("fault drill: {cause}"));
        ran.says(1, &[&cause]);
        assert_eq!(ran.stderr.lines().count(), 2, "the error and its advice: {ran:#?}");
        let failed = ran.json();
        assert_eq!(failed["finish_reason"], "error");
        assert!(failed["error"].as_str().unwrap().contains(&cause), "{failed}");
        let text = failed["text"].as_str().unwrap();
        assert!(whole["text"].as_str().unwrap().starts_with(text), "{failed}");
        assert_eq!(!text.is_empty(), has_text, "{failed}");
        assert!(home.run(&["logs", "--level", "error"]).ok().contains(&cause));
    }
}

#[test]
fn with_the_runner() {
    check(&[], &[DRILLS, &[("abort@3", "abort", true)]].concat());
}

#[test]
fn in_process() {
    check(&["--in-process"], DRILLS);
}
