//! The first screen, against a hub on loopback.

#[allow(dead_code, clippy::unwrap_used)] // the tests of `hub` use the rest
#[path = "../../hub/tests/hub/mock.rs"]
mod mock;

use std::fs;

use mock::{Mishap, MockHub, WEIGHTS};

use crate::{
    pty::{self, ENTER, Pty},
    reply,
    support::{self, BINARY, Home},
    take_turn,
};

const PRESELECTED: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";

/// The app with an empty home folder, and with `hub` as its only way out.
fn first_run(home: &Home, hub: &MockHub) -> Pty {
    let mut command = pty::command(BINARY, home);
    command.env_clear();
    command.env("HOME", home.path());
    command.env("MLXCHAT_HOME", home.path());
    command.env("HF_ENDPOINT", &hub.url);
    command.args(["--temperature", "0", "--max-tokens", "12"]);
    let mut app = Pty::spawn(command, 80, 24);
    app.see(&format!("▌ {PRESELECTED} ↓ 3.7 GB")).see("SmolLM2-360M-Instruct ↓ 725");
    app
}

fn hub() -> MockHub {
    let hub = MockHub::start();
    hub.state().id = PRESELECTED.into();
    hub
}

#[test]
fn one_key_downloads_the_model_and_a_message_sent_meanwhile_is_answered() {
    let (_turn, home, hub) = (take_turn(), Home::new(), hub());
    let names = [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        WEIGHTS,
    ];
    hub.state().files =
        names.map(|name| (name.into(), fs::read(support::model().join(name)).unwrap())).into();
    let mut app = first_run(&home, &hub);
    // The hub cannot answer while this is held.
    let held = hub.state();
    app.send(ENTER)
        .see("connecting")
        .send("What is the capital of France?\r")
        .see("Waiting for the model");
    drop(held);
    app.see("Paris");
    assert_eq!(reply(&home, 1).reply.unwrap().model, PRESELECTED);
}

#[test]
fn a_download_shows_progress_and_can_be_stopped() {
    let (home, hub) = (Home::new(), hub());
    hub.state().mishaps.push_back(Mishap {
        cut_after: Some(600_000),
        stall: true,
        ..Mishap::default()
    });
    let mut app = first_run(&home, &hub);
    app.send(ENTER)
        .see("% of ")
        .send("\x0f")
        .see("ctrl+x stop download")
        .send("\x18")
        .see("again resumes it");
}

#[test]
fn a_refused_download_says_what_to_do_and_offers_the_list_again() {
    let (home, hub) = (Home::new(), hub());
    hub.state().token = Some("needed".into());
    first_run(&home, &hub).send(ENTER).see("set HF_TOKEN").see("Choose a model");
}
