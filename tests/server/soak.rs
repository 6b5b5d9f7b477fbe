//! 32 clients with random disconnects, faults and runner kills. `SOAK_REQUESTS=2000` runs the long one.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    thread,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    binary::Serving,
    client::*,
    support::{resident_megabytes, signal},
};

const CLIENTS: usize = 32;
const QUESTIONS: [&str; 4] =
    ["Tell a story.", "Describe tea.", "Explain tides.", "Why is ice cold?"];
const FAULTS: [&str; 6] = ["build", "schedule", "eval", "readback", "panic", "eval+cleanup"];

/// A fault takes the other requests in its step along, so they are rare.
fn drill(requests: usize) -> String {
    let mut random = fastrand::Rng::with_seed(5);
    let faults = (0..requests / 40).map(|_| {
        let kind = FAULTS[random.usize(..FAULTS.len())];
        format!(",okx{},{kind}@{}", random.usize(25..50), random.usize(..3))
    });
    format!("okx{}{}", QUESTIONS.len(), faults.collect::<String>())
}

fn body(question: usize, stream: bool) -> Value {
    saying(QUESTIONS[question], json!({ "seed": question, "max_tokens": 5, "stream": stream }))
}

fn engine_pid(client: &Client) -> Option<u32> {
    client.health()["engine_pid"].as_u64().map(|pid| pid as u32)
}

/// How request number `index` ended.
fn ask(client: &Client, index: usize, wanted: &[String]) -> &'static str {
    let mut random = fastrand::Rng::with_seed(index as u64);
    let (question, stream) = (random.usize(..QUESTIONS.len()), random.bool());
    let waiting = client.begin(CHAT, &body(question, stream));
    let leaves = random.u8(..10);
    if leaves == 0 {
        return "left";
    }
    let mut answer = waiting.answer();
    let error = match (answer.status, stream) {
        (200, true) if leaves < 3 => {
            assert!(answer.event().is_some());
            return "left";
        }
        (200, true) => {
            let mut chunks = answer.events();
            let (last, text) = (chunks.pop().unwrap(), gathered(&chunks, "content"));
            assert!(wanted[question].starts_with(&text), "{text}");
            if last == "[DONE]" {
                assert_eq!(text, wanted[question]);
                return "answered";
            }
            last["error"].clone()
        }
        (200, false) => {
            assert_eq!(content(&answer.ok()), wanted[question]);
            return "answered";
        }
        _ => answer.error(500),
    };
    assert_eq!(error["code"], "engine_failure", "{error}");
    "failed"
}

#[test]
fn every_request_ends_rightly_and_memory_stays_flat() {
    let requests = std::env::var("SOAK_REQUESTS").map_or(160, |count| count.parse().unwrap());
    let serving = Serving::start(&[("MLXCHAT_FAULT", &drill(requests))]);
    let client = &serving.client;
    let alone = |question| content(&client.post(CHAT, &body(question, false)).ok()).to_owned();
    let wanted: Vec<_> = (0..QUESTIONS.len()).map(alone).collect();

    let (next, endings) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
    let (kills, memory) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let crowd = AtomicU64::new(0);
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for index in indices.take_while(|&index| index < requests) {
            let ending = ask(client, index, &wanted);
            *endings.lock().unwrap().entry(ending).or_insert(0) += 1;
            crowd.fetch_max(client.health()["requests"].as_u64().unwrap(), Ordering::Relaxed);
            // The second half has no kills, so that one runner lives long enough to show a leak.
            if index < requests / 2 && index % 100 == 20 {
                signal(engine_pid(client).unwrap(), Signal::KILL);
                kills.fetch_add(1, Ordering::Relaxed);
            } else if index >= requests * 5 / 8 && index % (requests / 16) == 0 {
                let pids = [serving.child.id(), engine_pid(client).unwrap()];
                memory.lock().unwrap().push(pids.map(resident_megabytes));
            }
        }
    };
    thread::scope(|scope| (0..CLIENTS).for_each(|_| drop(scope.spawn(work))));

    wait_until(|| client.health()["requests"] == 0);
    let (endings, memory) = (endings.into_inner().unwrap(), memory.into_inner().unwrap());
    println!(
        "{requests} requests, {kills:?} kills: {endings:?}\nMB, server and runner: {memory:?}"
    );
    assert!(endings["answered"] > requests / 8 && endings["failed"] > 0 && endings["left"] > 0);
    assert!(crowd.into_inner() > CLIENTS as u64 / 2, "the clients took turns");
    assert_eq!(client.health()["status"], "ok");
    let ([server_before, runner_before], [server, runner]) = (memory[0], memory[memory.len() - 1]);
    assert!(server - server_before < 10.0 && runner - runner_before < 100.0);
}
