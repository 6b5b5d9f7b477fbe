//! Requests with random mistakes in them.

use std::thread;

use fastrand::Rng;
use protocol::{Command, FailureKind};
use serde_json::{Value, json};

use crate::{client::*, scripted::*};

fn full_chat() -> Value {
    let function = json!({ "type": "function", "function": { "name": "f" } });
    let call =
        json!({ "id": "c", "type": "function", "function": { "name": "f", "arguments": "{}" } });
    json!({
        "messages": [
            { "role": "user", "content": [{ "type": "text", "text": "a" }], "name": "n" },
            { "role": "assistant", "tool_calls": [call] },
            { "role": "tool", "content": "b", "tool_call_id": "c" },
        ],
        "tools": [{ "type": "function", "function": { "name": "f", "parameters": {}, "strict": true } }],
        "tool_choice": { "type": "allowed_tools", "allowed_tools": { "mode": "auto", "tools": [function] } },
        "response_format": { "type": "json_schema", "json_schema": { "name": "n", "schema": {} } },
        "stream_options": { "include_usage": true }, "logit_bias": { "1": 1 }, "stop": ["x"],
        "temperature": 1, "top_k": 1, "seed": 1, "max_tokens": 1, "stream": false, "model": "default",
    })
}

/// Puts an odd value somewhere inside `value`.
fn spoil(value: &mut Value, random: &mut Rng) {
    let mut inner: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if !inner.is_empty() && random.u8(..8) > 0 {
        return spoil(inner.swap_remove(random.usize(..inner.len())), random);
    }
    let odd = json!([null, true, -1, 0, 0.5, 1e300, u64::MAX, "", "é\u{0}", "function", [], [[]], {}, { "": 1 }]);
    *value = random.choice(odd.as_array().unwrap()).unwrap().clone();
}

#[test]
fn each_reaches_the_engine_or_is_refused_with_its_field_named() {
    const ROUNDS: usize = 600;
    let Rig { client, engine, server: _server, chat, .. } = Rig::new();
    let refuser = thread::spawn(move || {
        while let Command::Generate(request) = engine.command() {
            engine.fail(request.id, FailureKind::TooLong);
        }
    });
    let (mut random, mut reached) = (Rng::with_seed(8), 0);
    let text = json!({ "prompt": ["a"], "echo": true, "best_of": 1, "suffix": "", "stop": "x" });
    for round in 0..ROUNDS {
        let (path, mut body) =
            if round % 5 == 0 { ("/v1/completions", text.clone()) } else { (CHAT, full_chat()) };
        (0..random.u8(1..3)).for_each(|_| spoil(&mut body, &mut random));
        let answer = client.post(path, &body);
        let status = if answer.status == 404 { 404 } else { 400 };
        let error = answer.error(status);
        match error["code"].as_str().unwrap() {
            "context_length_exceeded" => reached += 1,
            "invalid_body" => assert!(!body.is_object(), "{body}"),
            _ => assert!(error["param"].is_string(), "{body}: {error}"),
        }
    }
    assert!((ROUNDS / 20..ROUNDS / 2).contains(&reached), "{reached}");
    chat.commands.send(Command::Shutdown);
    refuser.join().unwrap();
}
