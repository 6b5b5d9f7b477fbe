//! Random faults, stops and kills. `SOAK_REQUESTS=1000` runs the long one.

use std::{collections::HashSet, process};

use protocol::{Command, Event, FailureKind, FinishReason, Hosting};
use rustix::process::Signal;

use crate::{client::*, support::resident_megabytes};

const QUESTIONS: [&str; 4] =
    ["Tell me a long story.", "Tell me about tea.", "Explain tides.", "Why is the sky blue?"];
const FAULTS: [&str; 7] =
    ["build", "schedule", "eval", "readback", "panic", "eval+cleanup", "cleanup"];

#[test]
fn every_request_ends_once_and_every_reply_is_right() {
    let requests = std::env::var("SOAK_REQUESTS").map_or(60, |count| count.parse().unwrap());
    let mut client = Client::start(Hosting::Runner);
    let wanted = QUESTIONS.map(|question| client.ask(request(question, "ok")).finished());
    let (mut random, mut sent, mut memory) =
        (fastrand::Rng::with_seed(3), HashSet::new(), Vec::new());
    let (mut failures_in_a_row, mut failed) = (0, 0);

    for index in 0..requests {
        let (question, step) = (random.usize(..QUESTIONS.len()), random.usize(..REPLY_TOKENS - 1));
        // The second half has no deaths, so that one runner lives long enough to show a leak.
        let mortal = index < requests / 2;
        let (drill, interruption) = match random.u8(..20) {
            _ if failures_in_a_row == 6 => ("ok".into(), None),
            0..7 => (format!("{}@{step}", FAULTS[random.usize(..FAULTS.len())]), None),
            7 => ("prefill@0".into(), None),
            8 | 14 if mortal => (format!("abort@{step}"), None),
            9 | 10 | 15 if mortal => ("ok".into(), Some(Some(Signal::KILL))),
            11..14 => ("ok".into(), Some(None)),
            _ => ("ok".into(), None),
        };
        let id = client.submit(request(QUESTIONS[question], &drill));
        sent.insert(id);
        let (mut events, mut killed) = (0, false);
        let reply = client.follow(id, |client, event| {
            if matches!(event, Event::Started { .. } | Event::Token { .. }) {
                match interruption.filter(|_| events == step) {
                    Some(Some(death)) => {
                        signal(client.pid(), death);
                        killed = true;
                    }
                    Some(None) => client.send(Command::Cancel(id)),
                    None => {}
                }
                events += 1;
            }
        });

        let case = format!("request {index}, {drill}, {interruption:?}: {reply:?}");
        assert!(wanted[question].starts_with(&reply.tokens), "{case}");
        match &reply.ending {
            Ok(FinishReason::Cancelled) => assert_eq!(interruption, Some(None), "{case}"),
            Ok(_) => {
                assert!(drill == "ok" && reply.tokens == wanted[question], "{case}");
                failures_in_a_row = 0;
            }
            Err(failure) => {
                let expected = if killed {
                    failure.kind == FailureKind::Crash
                } else {
                    failure.message.contains("fault drill")
                };
                assert!(expected, "{case}");
                failed += 1;
            }
        }
        failures_in_a_row += usize::from(killed || reply.ending.is_err());
        if killed {
            // The reply may have beaten the signal, and the next one must not be the victim.
            client.wait_until_loaded();
        }
        if index >= requests * 3 / 4 {
            memory.push([client.pid(), process::id()].map(resident_megabytes));
        }
    }

    let ([runner_before, app_before], [runner, app]) = (memory[0], memory[memory.len() - 1]);
    println!("{requests} requests, {failed} failed, {} runners", client.pids.len());
    println!(
        "over the last quarter: runner {runner_before} to {runner} MB, app {app_before} to {app} MB"
    );
    assert!(runner - runner_before < 20.0);
    assert!(client.halts.is_empty() && client.pids.len() > 1 && failed > requests / 5);
    assert!(client.shut_down().is_superset(&sent));
}
