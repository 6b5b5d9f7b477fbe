//! The engine's events, in OpenAI's shapes.

use protocol::{Command, Event, FailureKind, FinishReason, Input, Part, ToolCall};
use serde_json::{Value, json};

use crate::{client::*, scripted::*};

fn usage(prompts: usize, choices: usize) -> Value {
    json!({
        "prompt_tokens": 11 * prompts, "completion_tokens": 3 * choices,
        "total_tokens": 11 * prompts + 3 * choices,
        "prompt_tokens_details": { "cached_tokens": 4 * prompts },
    })
}

fn think_and_call(rig: &Rig, fields: Value) -> Answer {
    let waiting = rig.client.begin(CHAT, &saying("Hi", fields));
    let id = rig.engine.accept().id;
    rig.engine.say(id, Part::Reasoning, "hm\n\n");
    for name in ["f", "g"] {
        let call = ToolCall { id: name.repeat(2), name: name.into(), arguments: "{}".into() };
        rig.engine.send(Event::ToolCall { id, call });
    }
    rig.engine.finish(id, FinishReason::ToolCalls);
    waiting.answer()
}

#[test]
fn a_whole_reply_has_reasoning_calls_and_usage_apart() {
    let reply = think_and_call(&Rig::new(), json!({})).ok();
    let call = |name: &str| json!({ "id": name.repeat(2), "type": "function", "function": { "name": name, "arguments": "{}" } });
    let message = json!({
        "role": "assistant", "content": null, "refusal": null, "reasoning_content": "hm\n\n",
        "tool_calls": [call("f"), call("g")],
    });
    let choice =
        json!({ "index": 0, "message": message, "logprobs": null, "finish_reason": "tool_calls" });
    assert_eq!((&reply["choices"], &reply["usage"]), (&json!([choice]), &usage(1, 1)));
    assert_eq!((&reply["object"], &reply["model"]), (&json!("chat.completion"), &json!(SHARED)));
}

#[test]
fn a_stream_ends_with_usage_only_if_asked_and_then_done() {
    let rig = Rig::new();
    let asked = json!({ "stream": true, "stream_options": { "include_usage": true } });
    let chunks = think_and_call(&rig, asked).events();
    let [role, _, f, g, end, last, done] = &chunks[..] else { panic!("{chunks:#?}") };
    assert_eq!(role["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(gathered(&chunks, "reasoning_content"), "hm\n\n");
    assert_eq!([f, g].map(|chunk| &chunk["choices"][0]["delta"]["tool_calls"][0]["index"]), [0, 1]);
    assert_eq!(end["choices"][0]["finish_reason"], "tool_calls");
    assert_eq!(end.get("usage"), Some(&Value::Null));
    assert_eq!((&last["choices"], &last["usage"]), (&json!([]), &usage(1, 1)));
    assert!(
        last["id"] == role["id"] && last["object"] == "chat.completion.chunk" && done == "[DONE]"
    );

    let chunks = think_and_call(&rig, json!({ "stream": true })).events();
    assert!(chunks.len() == 6 && chunks.iter().all(|chunk| chunk.get("usage").is_none()));
}

#[test]
fn each_prompt_gets_its_choices_with_seeds_of_their_own() {
    let rig = Rig::new();
    let body = json!({ "prompt": ["a", "b"], "n": 2, "seed": 5, "echo": true });
    let waiting = rig.client.begin("/v1/completions", &body);
    let asked = ["1", "2", "3", "4"].map(|text| rig.engine.answer(text));
    assert_eq!(asked.each_ref().map(|request| request.sampling.seed.unwrap()), [5, 6, 5, 6]);
    assert_eq!((&asked[2].input, asked[2].max_tokens), (&Input::Text("b".into()), Some(16)));
    let reply = waiting.answer().ok();
    assert_eq!(
        [0, 1, 2, 3].map(|index| &reply["choices"][index]["text"]),
        ["a1", "a2", "b3", "b4"]
    );
    assert_eq!((&reply["usage"], &reply["object"]), (&usage(2, 4), &json!("text_completion")));

    let body = json!({ "prompt": "a", "echo": true, "stream": true });
    let waiting = rig.client.begin("/v1/completions", &body);
    rig.engine.answer("1");
    let chunks = waiting.answer().events();
    assert_eq!([0, 1, 2].map(|index| &chunks[index]["choices"][0]["text"]), ["a", "1", ""]);
    assert_eq!(chunks[2]["choices"][0]["finish_reason"], "stop");
}

#[test]
fn a_failure_sets_the_status_even_of_a_stream_that_has_not_begun() {
    let rig = Rig::new();
    for (kind, status, code) in [
        (FailureKind::TooLong, 400, "context_length_exceeded"),
        (FailureKind::Backend, 500, "engine_failure"),
        (FailureKind::Halted, 503, "engine_halted"),
        (FailureKind::OtherModel, 503, "model_changed"),
    ] {
        let waiting = rig.client.begin(CHAT, &saying("Hi", json!({ "stream": true })));
        rig.engine.fail(rig.engine.request().id, kind);
        let error = waiting.answer().error(status);
        assert!(error["code"] == code && error["message"] == "it broke. Mend it.", "{error}");
    }
}

#[test]
fn a_failure_in_mid_stream_is_its_last_event_and_stops_the_other_choices() {
    let rig = Rig::new();
    let waiting = rig.client.begin(CHAT, &saying("Hi", json!({ "stream": true, "n": 2 })));
    let [first, second] = [(); 2].map(|()| rig.engine.accept().id);
    rig.engine.say(first, Part::Answer, "So");
    rig.engine.fail(first, FailureKind::Crash);
    let chunks = waiting.answer().events();
    assert_eq!(gathered(&chunks, "content"), "So");
    assert_eq!(chunks.last().unwrap()["error"]["type"], "server_error");
    assert_eq!(rig.engine.command(), Command::Cancel(second));
}
