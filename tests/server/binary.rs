//! `mlxchat serve` with the real model.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
    thread,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    client::*,
    support::{self, Home, MODEL, Ran, signal},
};

pub struct Serving {
    pub client: Client,
    pub child: Child,
    home: Home,
}

impl Serving {
    pub fn start(variables: &[(&str, &str)]) -> Self {
        support::model();
        let home = Home::warm();
        let mut command = home.command();
        command.args(["serve", "--port", "0", "-m", MODEL]).envs(variables.iter().copied());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.contains("http://127.0.0.1:"), "{line}");
        Self { client: Client::of(&line), child, home }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn it_answers_as_run_does_and_counts_truly() {
    let mut serving = Serving::start(&[]);
    let (client, question) = (serving.client.clone(), "Name a colour.\nThen a fruit.");
    let arguments = ["run", "--json", "-m", MODEL, "--seed=3", "--max-tokens=8", question];
    let ran = serving.home.run(&arguments).json();

    let parts: Value =
        question.lines().map(|text| json!({ "type": "text", "text": text })).collect();
    let fields = json!({
        "messages": [{ "role": "user", "content": parts }], "model": MODEL, "seed": 3,
        "max_tokens": 8, "stream": true, "stream_options": { "include_usage": true },
    });
    let chunks = client.post(CHAT, &fields).events();
    let [.., last, done] = &chunks[..] else { panic!("{chunks:?}") };
    assert_eq!(gathered(&chunks, "content"), ran["text"]);
    assert!(last["choices"] == json!([]) && done == "[DONE]");
    assert_eq!(last["usage"]["prompt_tokens"], ran["prompt_tokens"]);
    assert_eq!(last["usage"]["completion_tokens"], ran["tokens"].as_array().unwrap().len());

    let again = client.chat(question, json!({ "seed": 3, "max_tokens": 8 })).ok();
    assert_eq!(content(&again), ran["text"]);
    assert!(again["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64() > Some(20));

    let counting = json!({ "prompt": "1, 2, 3, 4,", "temperature": 0, "stop": " 7" });
    assert_eq!(client.post("/v1/completions", &counting).ok()["choices"][0]["text"], " 5, 6,");

    let turn = |role, text: &str| json!({ "role": role, "content": text });
    let long = [turn("user", &"word ".repeat(9000)), turn("assistant", "Yes."), turn("user", "Hi")];
    let error = client.post(CHAT, &json!({ "messages": long })).error(400);
    assert_eq!(error["code"], "context_length_exceeded");

    signal(serving.child.id(), Signal::TERM);
    assert!(serving.child.wait().unwrap().success());
}

#[test]
fn a_schema_is_enforced_and_replies_do_not_depend_on_their_company() {
    let serving = Serving::start(&[]);
    let schema = json!({
        "type": "object", "required": ["hot"], "additionalProperties": false,
        "properties": { "hot": { "type": "boolean" } },
    });
    let format = json!({ "type": "json_schema", "json_schema": { "name": "n", "schema": schema } });
    let reply =
        serving.client.chat("Write a poem.", json!({ "response_format": format, "seed": 1 }));
    assert!(content(&reply.ok()).parse::<Value>().unwrap()["hot"].is_boolean());

    let ask = |seed: u64| {
        let reply = serving.client.chat("Tell a story.", json!({ "seed": seed, "max_tokens": 10 }));
        content(&reply.ok()).to_owned()
    };
    let together = thread::scope(|scope| {
        [1, 2, 3, 4].map(|seed| scope.spawn(move || ask(seed))).map(|reply| reply.join().unwrap())
    });
    assert_eq!(together, [1, 2, 3, 4].map(ask));
}

#[test]
fn a_client_that_leaves_stops_its_generation() {
    let serving = Serving::start(&[]);
    // With its end token banned, the reply would fill the context, which outlasts the patience.
    let endless = json!({ "stream": true, "logit_bias": { "2": -100, "0": -100 } });
    let mut stream = serving.client.chat("Tell a story.", endless);
    assert!(stream.event().and(stream.event()).is_some());
    drop(stream);
    serving.client.chat("Hi", json!({ "max_tokens": 1 })).ok();
    wait_until(|| serving.client.health()["requests"] == 0);
    wait_until(|| serving.home.run(&["logs"]).ok().to_lowercase().contains("cancelled"));
}

#[test]
fn health_tells_of_the_guard_until_the_engine_is_restarted() {
    let serving = Serving::start(&[("MLXCHAT_FAULT", "prefill@0x8")]);
    let ask = || serving.client.chat("Hi", json!({ "max_tokens": 1 }));
    for _ in 0..8 {
        serving.client.get("/health").ok();
        assert!(ask().error(500)["message"].as_str().unwrap().contains("fault drill"));
    }
    assert_eq!(ask().error(503)["code"], "engine_halted");
    assert_eq!(serving.client.get("/health").error(503)["code"], "engine_halted");
    signal(serving.child.id(), Signal::USR1);
    wait_until(|| serving.client.health()["status"] == "ok");
    ask().ok();
}

#[test]
fn a_named_model_that_cannot_load_ends_it() {
    let home = Home::new();
    let empty = home.path().to_str().unwrap();
    home.run(&["serve", "--port", "0", "-m", empty]).says(1, &["config.json"]);
}

#[test]
fn the_key_comes_from_the_environment_and_stays_out_of_the_log() {
    let home = Home::new();
    Ran::of(home.command().args(["serve", "--host", "0.0.0.0", "--port", "0"]))
        .says(1, &["MLXCHAT_API_KEY"]);
    home.run(&["serve", "--port", "70000"]).says(2, &["--port"]);

    let serving = Serving::start(&[("MLXCHAT_API_KEY", "sesame"), ("MLXCHAT_LOG_LEVEL", "debug")]);
    let ask = |key| serving.client.send("GET /health", &[key], b"").answer();
    ask("Authorization: Bearer sesame").ok();
    ask("Authorization: Bearer sesame?").error(401);
    wait_until(|| serving.home.run(&["logs"]).ok().contains("invalid_api_key"));
    assert!(!serving.home.run(&["logs"]).ok().contains("sesame"));
}
