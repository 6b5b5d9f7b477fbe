//! Several requests at once.

use protocol::{Command, Event, FailureKind, FinishReason, Hosting, Request, Steering};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    client::*,
    speech::{hearing, submit},
};

#[test]
fn replies_that_share_steps_equal_those_alone_and_a_failed_step_counts_once() {
    let mut client = Client::start(Hosting::Runner);
    let questions = ["Tell me a long story.", "Explain tides.", "Why is the sky blue?"];
    let wanted = questions.map(|question| client.ask(request(question, "ok")).finished());
    let endless = client.start_endless();
    let ids: Vec<_> =
        questions.iter().cycle().take(18).map(|text| client.submit(request(text, "ok"))).collect();
    for (reply, want) in client.follow_all(&ids).0.into_iter().zip(wanted.iter().cycle()) {
        assert_eq!(&reply.finished(), want);
    }

    let mut victims = vec![endless];
    victims.extend([(); 8].map(|()| client.start_endless()));
    victims.push(client.submit(story("eval@1")));
    for reply in client.follow_all(&victims).0 {
        assert!(reply.ending.unwrap_err().message.ends_with("fault drill: eval"));
    }
    assert_eq!(client.ask(story("ok")).finished(), wanted[0]);
    assert!(client.halts.is_empty() && client.pids.len() == 1);
    client.shut_down();
}

#[test]
fn a_death_fails_the_requests_that_had_started_and_the_others_are_answered() {
    let mut client = Client::start(Hosting::Runner);
    let want = client.ask(story("ok")).finished();
    let (started, runner) = ([(); 2].map(|()| client.start_endless()), client.pid());
    signal(runner, Signal::STOP);
    let waiting = client.submit(story("ok"));
    signal(runner, Signal::KILL);
    for reply in client.follow_all(&started).0 {
        assert_eq!(reply.ending.unwrap_err().kind, FailureKind::Crash);
    }
    assert_eq!(client.follow(waiting, |_, _| {}).finished(), want);
    client.shut_down();
}

#[test]
fn a_request_for_another_model_gets_its_turn_unless_it_may_not_unload_this_one() {
    let mut client = Client::start(Hosting::Runner);
    let endless = client.start_endless();
    let other = || Request { model: resized(), ..story("ok") };
    let refused = client.ask(Request { keep_model: true, ..other() });
    assert_eq!(refused.ending.unwrap_err().kind, FailureKind::OtherModel);
    client.ask(Request { keep_model: true, ..story("ok") }).finished();

    let ids = [other(), story("ok"), other()].map(|request| client.submit(request));
    client.send(Command::Cancel(endless));
    let (replies, order) = client.follow_all(&ids);
    assert!(replies.iter().all(|reply| reply.ending == Ok(FinishReason::Length)));
    // One load serves both, and the request that came between them does not go first.
    assert_eq!(order[2], 1);
    client.shut_down();
}

#[test]
fn a_request_that_cannot_cross_the_pipe_fails_alone() {
    let mut client = Client::start(Hosting::Runner);
    let endless = client.start_endless();
    let deep = (0..200).fold(json!({}), |inner, _| json!({"items": inner}));
    let steering = Steering { presence_penalty: f32::INFINITY, ..Steering::default() };
    for odd in [Request { schema: Some(deep), ..story("ok") }, Request { steering, ..story("ok") }]
    {
        assert_eq!(client.ask(odd).ending.unwrap_err().kind, FailureKind::BadInput);
    }
    client.send(Command::Cancel(endless));
    assert_eq!(client.follow(endless, |_, _| {}).ending, Ok(FinishReason::Cancelled));
    client.shut_down();
}

#[test]
fn a_shutdown_right_after_a_reply_waits_for_its_kv_file() {
    let folder = tempfile::tempdir().unwrap();
    let kept = || Request {
        kv_file: Some(folder.path().join("kv/chat")),
        ..request(&"One more apple. ".repeat(20), "ok")
    };
    let cached = [(); 2].map(|()| {
        let mut client = Client::start(Hosting::Runner);
        client.submit(kept());
        let stats = client.wait_for(|event| match event {
            Event::Finished { stats, .. } => Some(stats),
            _ => None,
        });
        client.shut_down();
        stats.cached_tokens
    });
    assert!(cached[0] == 0 && cached[1] >= 80, "{cached:?}");
}

#[test]
fn speech_is_answered_fails_and_stops_while_a_reply_streams_on() {
    let (like, mut client) = (hearing(), Client::start(Hosting::Runner));
    let endless = client.start_endless();
    let ids = ["eval", "ok", "ok"].map(|drill| submit(&client, &like, drill));
    client.send(Command::Cancel(ids[2]));
    let endings: Vec<_> = client.follow_all(&ids).0.into_iter().map(|reply| reply.ending).collect();
    assert!(endings[0].as_ref().unwrap_err().message.ends_with("fault drill: eval"));
    assert_eq!(endings[1..], [Ok(FinishReason::Stop), Ok(FinishReason::Cancelled)]);

    client.wait_for(|event| matches!(event, Event::Token { .. }).then_some(()));
    client.send(Command::Cancel(endless));
    assert_eq!(client.follow(endless, |_, _| {}).ending, Ok(FinishReason::Cancelled));
    client.shut_down();
}
