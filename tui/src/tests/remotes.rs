//! When a remote model is chosen, and when it must not be. tests/terminal has one that answers.

use std::{net::TcpListener, thread};

use protocol::{Event, FailureKind};

use super::rig::{Home, Rig, failure};

/// The config of a remote `lab`, whose server hangs up on everyone.
fn lab() -> String {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!("[remotes.lab]\nurl = 'http://{}/v1'", server.local_addr().unwrap());
    thread::spawn(move || server.incoming().for_each(drop));
    config
}

fn on_remote() -> Rig {
    let mut rig = Rig::ready(Home::new(&lab()), |_| ());
    rig.write("/model lab:org/big").press("enter").see("Leaves this machine for 127.0.0.1");
    rig
}

#[test]
fn a_remote_is_marked_reads_nothing_ahead_and_is_not_remembered() {
    let mut rig = on_remote();
    rig.write("a secret").see("lab:org/big · remote");
    assert_eq!(rig.app.ahead.due(), None);
    let request = rig.press("enter").next_request();
    assert_eq!(request.model.remote.as_ref().unwrap().model, "org/big");
    rig.fail(&request, failure(FailureKind::Remote, "lab answered 429"));
    assert_eq!(rig.see("Lab answered 429").press("ctrl-r").next_request().model, request.model);
    assert_eq!(rig.reopen().send("Hi").model.name, "acme/tiny");
}

#[test]
fn a_remote_is_never_a_fallback() {
    let mut rig = on_remote();
    rig.write("/model some/model").press("enter").see("HF_HUB_OFFLINE is set");
    rig.press("esc")
        .write("private")
        .press("enter")
        .see("Choose a model first")
        .assert_nothing_asked();

    let mut rig = on_remote();
    let model = rig.write("/model acme/other").press("enter").next_load();
    rig.app
        .hear(Event::LoadFailed { model, failure: failure(FailureKind::Model, "it is damaged") });
    assert_eq!(rig.send("private").model.name, "acme/tiny");
}

#[test]
fn what_was_queued_for_a_local_model_does_not_follow_to_a_remote() {
    let mut rig = Rig::ready(Home::new(&lab()), |_| ());
    let first = rig.send("Hi");
    rig.write("private").press("enter").see("Sends when the reply ends");
    rig.press("ctrl-o")
        .write("lab:big")
        .see("▌ Use lab:big")
        .see("Leaves this machine")
        .press("enter");
    rig.finish(&first, protocol::FinishReason::Stop);
    rig.see("› private").assert_nothing_asked();
}

#[test]
fn a_remote_that_is_down_or_edited_away_says_so() {
    let mut rig = on_remote();
    // The suggested Llama-3.2-3B has these letters too.
    rig.press("ctrl-o").see("lab: failed").write("lab").see("enter ask again").press("esc");
    rig.home.configure("");
    rig.see("no longer has the remote of lab:org/big").write("Hi").press("enter");
    rig.see("Choose a model first").assert_nothing_asked();
}

#[test]
fn serving_shows_in_the_status_line_until_it_is_stopped() {
    let mut rig = on_remote();
    rig.write("/serve 0").press("enter").see("Only a local model can be served");
    rig.write("/model acme/tiny").press("enter").next_load();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    rig.write(&format!("/serve {port}")).press("enter").see("is in use");
    rig.write("/serve 0")
        .press("enter")
        .see("Serving tiny at http://127.0.0.1:")
        .see("· serving :");
    assert!(!rig.write("/serve").press("enter").see("Stopped serving").shows("serving :"));
    assert!(!rig.write("a").screen().contains("erving"));
}
