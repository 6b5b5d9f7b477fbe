//! Every screen and popup: how it looks, and that no size breaks it.

use std::fs;

use protocol::{Event, FailureKind};

use super::rig::{Home, Rig, failure, prompt_info};

const ANSWER: &str = "Use **`rev`**:\n\n```rust\nlet back: String = text.chars().rev().collect();\n```\n\n\
    It turns `char`s round, not whole graphemes, so accents and emoji can come apart.";

/// With a memory limit, so that what fits is the same on every machine.
fn home() -> Home {
    Home::new("mlx.memory_limit = '600 MB'")
}

fn chat() -> Rig {
    let mut rig = Rig::ready(home(), |_| ());
    rig.exchange("How do I reverse a string?", ANSWER);
    rig
}

/// Takes the snapshot, with what changes from run to run masked, and then tries every small size.
fn check(name: &str, rig: &mut Rig) {
    let screen = rig.screen();
    let mask = |row: &str| match row.split_once("today ").or(row.split_once("yesterday")) {
        Some((before, _)) => format!("{}  <date>", before.trim_end().replace("  ", "")),
        None => row.to_owned(),
    };
    insta::assert_snapshot!(name, screen.lines().map(mask).collect::<Vec<_>>().join("\n"));
    check_sizes(rig);
}

fn check_sizes(rig: &mut Rig) {
    let screen = rig.screen();
    let small = (0..=16).flat_map(|width| (0..=9).map(move |height| (width, height)));
    for (width, height) in small.chain([(20, 5), (40, 12), (160, 50), (200, 1), (1, 200)]) {
        assert!(
            !rig.resize(width, height).screen().contains(|c: char| c.is_control() && c != '\n')
        );
    }
    assert!(!rig.resize(20, 5).screen().trim().is_empty());
    assert_eq!(rig.resize(80, 24).screen().lines().next(), screen.lines().next());
}

#[test]
fn the_first_screen_preselects_the_best_model_that_fits() {
    let home = Home::new("");
    fs::remove_dir_all(home.path("models")).unwrap();
    fs::remove_dir_all(home.path("state")).unwrap();
    home.configure("mlx.memory_limit = '600 MB'");
    check("welcome", Rig::launch(home, |_| ()).see("▌ HuggingFaceTB/SmolLM2-360M-Instruct"));
}

#[test]
fn chat_states() {
    check("empty", &mut Rig::ready(home(), |_| ()));
    let mut rig = chat();
    check("chat", &mut rig);
    check("selection", rig.press("tab"));
    check("completion", rig.press("esc").write("/re"));
    let request = rig.press("ctrl-u").send("And in place?");
    rig.app.hear(Event::Started { id: request.id, prompt: prompt_info() });
    rig.app.hear(Event::Prefill { id: request.id, done: 128, total: 300 });
    check("prefill", rig.write("a draft that is typed meanwhile 你好"));
    rig.begin(&request, "With `unsafe`");
    rig.fail(
        &request,
        failure(FailureKind::Backend, "MLX is out of memory").concerning("cache_limit"),
    );
    rig.app.hear(Event::Halted(failure(
        FailureKind::Halted,
        "The engine stopped after 8 failures in a row",
    )));
    check("failure", &mut rig);
    rig.press("f2").see("▌ cache_limit");
}

#[test]
fn lists_and_popups() {
    let mut rig = chat();
    check("help", rig.press("f1"));
    check("palette", rig.press("esc ctrl-p"));
    check("models", rig.press("esc ctrl-o").see("acme/other").press("ctrl-end"));
    check("settings", rig.press("f2"));
    check("knob", rig.write("graph_cache").press("enter"));
    check("chats", rig.press("ctrl-f").see("1 chat"));
    check("search", rig.write("emoji").see("1 hit"));
}

#[test]
fn the_log_opens_at_the_failed_request_and_filters() {
    let mut rig = chat();
    let request = rig.send("Again");
    rig.fail(&request, failure(FailureKind::Backend, "it threw"));
    let line =
        |level, text: &str| format!("2026-03-01T10:00:00.000+00:00 {level} 7 engine: {text}\n");
    let failed = line("ERROR", &format!("request={} failed\\nbacktrace", request.id));
    let log =
        [line("INFO", "started"), failed, line("WARN", "slow"), line("INFO", "later").repeat(50)]
            .concat();
    let file = logs::current_file(&rig.home.paths().logs());
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, &log).unwrap();
    rig.press("f3").see(&format!("┃10:00:00 ERROR {} failed … 1 more line", request.id));
    rig.press("enter").see("failed ┃ backtrace");
    assert!(!rig.press("tab tab").see("slow").shows("later"));
    fs::write(&file, log + &line("WARN", "slower")).unwrap();
    rig.see("slower").press("esc").exchange("Fine", "Yes");
    check("log", rig.press("f3").write("slow").see("slower"));
}

#[test]
fn a_resize_wraps_the_text_again() {
    let mut rig = chat();
    rig.resize(20, 5).see("apart.").resize(40, 40).see("accents and emoji can come apart.");
}

#[test]
fn no_sequence_of_keys_and_events_panics() {
    let keys = "up down left right tab tab enter enter esc pageup pagedown home end a e r o n b m space backspace ctrl-r \
        ctrl-p ctrl-j ctrl-c ctrl-n ctrl-f ctrl-z alt-e alt-o shift-left ctrl-home f1 f3 f4 alt-s";
    let keys: Vec<_> = keys.split(' ').collect();
    for seed in 0..6 {
        let (mut random, mut rig) = (fastrand::Rng::with_seed(seed), chat());
        for _ in 0..400 {
            let key = keys[random.usize(..keys.len())];
            // Enter in the export popup would write into the working folder.
            let key = if key == "enter" && rig.shows("Export the chat") { "esc" } else { key };
            rig.resize(random.u16(30..60), random.u16(8..20)).press(key);
            rig.until("mail", |_| Some(()));
            if let Some(id) = rig.app.chat.last().and_then(|last| last.reply.as_ref()?.request) {
                rig.app.hear(match random.u8(..8) {
                    0 => Event::Finished {
                        id,
                        reason: protocol::FinishReason::Length,
                        stats: super::rig::STATS,
                    },
                    1 => Event::Failed {
                        id,
                        failure: failure(FailureKind::TooLong, "long"),
                        stats: Default::default(),
                    },
                    2 => Event::Text { id, part: protocol::Part::Reasoning, text: "hmm\n".into() },
                    _ => Event::Text { id, part: protocol::Part::Answer, text: ANSWER.into() },
                });
            }
        }
    }
}

#[test]
fn the_other_popups_and_a_wide_title_survive_every_small_size() {
    let mut rig = chat();
    rig.exchange("More", &ANSWER.repeat(2));
    check_sizes(rig.press("alt-k").see("Copy a code block"));
    rig.press("esc").paste("/rename 🦀 日本語の題 👩‍💻").press("enter");
    check_sizes(rig.press("ctrl-f").see("1 chat").press("ctrl-r").see("Rename the chat"));
    rig.press("esc");
    for width in 1..=30 {
        let screen = rig.resize(width, 5).screen();
        assert_eq!(screen.contains('👩'), screen.contains("👩‍💻"), "{screen}");
    }
    rig.see("🦀 日本語の題 👩‍💻");
}
