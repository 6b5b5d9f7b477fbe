use std::{io::Read, process::Stdio};

use protocol::{Command, EngineSettings, Event, FailureKind, Hosting, ModelSpec, Request};
use rustix::process::Signal;

use crate::{client::*, support};

#[test]
fn every_drill_reports_its_first_cause_and_the_retry_is_undisturbed() {
    for hosting in [Hosting::Runner, Hosting::InProcess] {
        let mut client = Client::start(hosting);
        let want = client.ask(story("ok")).finished();
        let drills = [
            "build@2",
            "schedule@0",
            "eval@2",
            "readback@4",
            "prefill@0",
            "panic@1",
            "eval+cleanup@2",
            "cleanup",
        ];
        for drill in drills.into_iter().chain((hosting == Hosting::Runner).then_some("abort@2")) {
            let reply = client.ask(story(drill));
            let (failure, cause) =
                (reply.ending.unwrap_err(), drill.split(['+', '@']).next().unwrap());
            assert!(
                failure.message.ends_with(&format!("fault drill: {cause}")),
                "{drill}: {failure}"
            );
            assert_eq!(failure.message.contains("SIGABRT"), cause == "abort");
            assert!(want.starts_with(&reply.tokens) && !failure.advice.is_empty(), "{drill}");
            assert_eq!(client.ask(story("ok")).finished(), want, "{drill}");
        }
        assert_eq!(client.pids.len(), if hosting == Hosting::Runner { 2 } else { 1 });
        client.shut_down();
    }
}

#[test]
fn an_engine_that_fails_its_probe_is_replaced_and_waiting_requests_are_answered() {
    for hosting in [Hosting::Runner, Hosting::InProcess] {
        let mut client = Client::start(hosting);
        let want = client.ask(story("ok")).finished();
        // With another context, the second cannot share the first one's steps.
        let ids = [story("probe@1"), Request { model: resized(), ..story("ok") }]
            .map(|request| client.submit(request));
        let failure = client.follow(ids[0], |_, _| {}).ending.unwrap_err();
        assert!(failure.message.ends_with("fault drill: probe"), "{failure}");
        let mut engines_started = 0;
        let waiting = client.follow(ids[1], |_, event| {
            engines_started += usize::from(matches!(event, Event::Status(_)))
        });
        assert_eq!((waiting.finished(), engines_started), (want, 1));
        assert_eq!(client.pids.len(), if hosting == Hosting::Runner { 2 } else { 1 });
        client.shut_down();
    }
}

#[test]
fn a_runner_that_dies_at_any_stage_is_replaced_with_its_model_loaded() {
    type Stage = fn(&Event) -> bool;
    let stages: [(Stage, Signal, &str); 3] = [
        (|event| matches!(event, Event::Loading { .. }), Signal::KILL, "SIGKILL"),
        (|event| matches!(event, Event::Started { .. }), Signal::SEGV, "SIGSEGV"),
        (|event| matches!(event, Event::Token { .. }), Signal::KILL, "SIGKILL"),
    ];
    // Without cached weights the load lasts long enough to be hit.
    let mut client = Client::with(Hosting::Runner, EngineSettings::default());
    for (stage, death, name) in stages {
        let id = client.submit(Request { max_tokens: None, ..story("ok") });
        let reply = client.follow(id, |client, event| {
            if stage(event) {
                signal(client.pid(), death);
            }
        });
        let failure = reply.ending.unwrap_err();
        assert!(failure.kind == FailureKind::Crash && failure.message.contains(name), "{failure}");
        client.wait_until_loaded();
    }
    let want = client.ask(story("ok")).finished();
    signal(client.pid(), Signal::KILL);
    client.wait_until_loaded();
    assert_eq!(client.ask(story("ok")).finished(), want);
    assert_eq!(client.pids.len(), 5);
    client.shut_down();
}

#[test]
fn a_runner_that_does_not_answer_a_stop_is_replaced() {
    let mut client = Client::start(Hosting::Runner);
    let want = client.ask(story("ok")).finished();
    signal(client.pid(), Signal::STOP);
    let (stuck, behind) = (client.submit(story("ok")), client.submit(story("ok")));
    client.send(Command::Cancel(stuck));
    assert!(
        client
            .follow(stuck, |_, _| {})
            .ending
            .unwrap_err()
            .message
            .contains("did not answer a stop")
    );
    assert_eq!(client.follow(behind, |_, _| {}).finished(), want);
    client.shut_down();
}

#[test]
fn a_failed_load_fails_its_requests_and_the_previous_model_still_answers() {
    let mut client = Client::start(Hosting::Runner);
    let want = client.ask(story("ok")).finished();
    let missing = ModelSpec { folder: "no such folder".into(), ..model() };
    let failure = client.ask(Request { model: missing, ..story("ok") }).ending.unwrap_err();
    assert!(failure.kind == FailureKind::Model && failure.message.contains("no such folder"));
    assert_eq!(client.ask(story("ok")).finished(), want);
}

#[test]
fn a_fault_while_reading_ahead_is_not_heard_of_and_harms_nothing() {
    let mut client = Client::start(Hosting::Runner);
    let want = client.ask(story("ok")).finished();
    let ahead = request("Tell me a long story about the sea.", "prefill@0");
    let id = ahead.id;
    client.send(Command::ReadAhead(Box::new(ahead)));
    assert_eq!(client.ask(story("ok")).finished(), want);
    assert!(!client.shut_down().contains(&id));
}

#[test]
fn shutting_down_ends_every_request() {
    for hosting in [Hosting::Runner, Hosting::InProcess] {
        let mut client = Client::start(hosting);
        let ids = [(); 3].map(|()| client.submit(Request { max_tokens: None, ..story("ok") }));
        client.wait_for(|event| matches!(event, Event::Token { .. }).then_some(()));
        assert_eq!(client.shut_down(), ids.into());
    }
}

#[test]
fn a_runner_does_not_outlive_an_app_that_is_killed() {
    let ps = |arguments: &[&str]| {
        support::Ran::of(std::process::Command::new("ps").args(arguments)).stdout
    };
    let home = support::Home::warm();
    let mut command = home.command();
    command.args(["run", "-m", support::MODEL, "--temperature", "0", "Count from 1 to 5000."]);
    let mut app = command.stdout(Stdio::piped()).spawn().unwrap();
    app.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    let family = ps(&["-A", "-o", "ppid=", "-o", "pid="]);
    let family: Vec<u32> = family.split_whitespace().map(|id| id.parse().unwrap()).collect();
    let runner = family.chunks(2).find(|pair| pair[0] == app.id()).unwrap()[1].to_string();
    app.kill().unwrap();
    app.wait().unwrap();
    // An orphan stays a zombie where nothing reaps it, as in some containers.
    eventually("the runner ends", || {
        matches!(ps(&["-o", "stat=", "-p", &runner]).trim().chars().next(), None | Some('Z'))
            .then_some(())
    });
}
