//! Each field reaches the engine, or is refused by name.

use protocol::{Input, Message, Role, Sampling, Steering, ToolCall, ToolChoice};
use serde_json::{Value, json};

use crate::{client::*, scripted::*, support::Home};

fn chat_of(input: Input) -> (Vec<Message>, Option<bool>) {
    let Input::Chat { messages, reasoning } = input else { panic!("{input:?}") };
    (messages, reasoning)
}

fn function(name: &str) -> Value {
    json!({ "type": "function", "function": { "name": name } })
}

#[test]
fn sampling_fields_reach_the_engine() {
    let fields = json!({
        "temperature": 1.5, "top_p": 0.5, "top_k": -1, "min_p": 0.25, "repetition_penalty": 1.25,
        "seed": -1, "presence_penalty": -2, "frequency_penalty": 2, "logit_bias": { "7": -100 },
        "stop": "END", "max_tokens": 5, "max_completion_tokens": 9.0, "user": "me", "n": 1,
        "logprobs": false, "audio": null, "store": false, "metadata": { "a": "b" },
    });
    let request = Rig::new().request_for(CHAT, &saying("Hi", fields));
    let sampling = Sampling {
        temperature: Some(1.5),
        top_k: Some(0),
        top_p: Some(0.5),
        min_p: Some(0.25),
        repetition_penalty: Some(1.25),
        seed: Some(u64::MAX),
    };
    let steering =
        Steering { presence_penalty: -2.0, frequency_penalty: 2.0, logit_bias: vec![(7, -100.0)] };
    assert_eq!((request.sampling, request.steering), (sampling, steering));
    assert_eq!((request.stop, request.max_tokens), (vec!["END".to_owned()], Some(9)));
    assert!(request.keep_messages && request.keep_model && request.kv_file.is_none());
}

#[test]
fn the_config_fills_in_what_a_request_leaves_out() {
    let home = Home::new();
    home.write_config("system = 'Be brief.'\n[sampling]\ntemperature = 0.25\ntop_k = 3\n");
    let rig = Rig::with(home, None);
    let request = rig.request_for(CHAT, &saying("Hi", json!({ "top_k": 9 })));
    assert_eq!((request.sampling.temperature, request.sampling.top_k), (Some(0.25), Some(9)));
    assert_eq!(chat_of(request.input).0[0], Message::new(Role::System, "Be brief."));

    rig.home.write_config("system = 'Be brief.'\n[sampling]\ntemperature = 0.5\n");
    rig.server.follow(&options(&rig.home).config);
    let own = json!({ "messages": [{ "role": "developer", "content": "Rhyme." }] });
    let request = rig.request_for(CHAT, &own);
    assert_eq!(request.sampling.temperature, Some(0.5));
    assert_eq!(chat_of(request.input).0, [Message::new(Role::System, "Rhyme.")]);
}

#[test]
fn content_parts_become_one_string_and_calls_come_back_whole() {
    let parts = json!([{ "type": "text", "text": "a" }, { "type": "text", "text": "b" }]);
    let call =
        json!({ "id": "c1", "type": "function", "function": { "name": "f", "arguments": "" } });
    let body = json!({ "messages": [
        { "role": "system", "content": parts },
        { "role": "user", "content": parts, "name": "buyer" },
        { "role": "assistant", "content": null, "refusal": null, "tool_calls": [call], "reasoning_content": "hm" },
        { "role": "tool", "content": parts, "tool_call_id": "c1", "name": "f" },
    ]});
    let call = ToolCall { id: "c1".into(), name: "f".into(), arguments: "{}".into() };
    let want = [
        Message::new(Role::System, "a\nb"),
        Message::new(Role::User, "buyer: a\nb"),
        Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") },
        Message { tool_call_id: Some("c1".into()), ..Message::new(Role::Tool, "a\nb") },
    ];
    assert_eq!(chat_of(Rig::new().request_for(CHAT, &body).input).0, want);
}

#[test]
fn tools_schemas_and_reasoning_reach_the_engine() {
    let mut rig = Rig::new();
    rig.load(SHARED, true);
    let ask = |fields| rig.request_for(CHAT, &saying("Hi", fields));
    let tools = json!([function("f"), function("g")]);
    let allowed = json!({ "mode": "required", "tools": [function("g")] });
    for (given, choice, count) in [
        (json!(null), ToolChoice::Auto, 2),
        (json!("none"), ToolChoice::None, 2),
        (function("g"), ToolChoice::Named("g".into()), 2),
        (json!({ "type": "allowed_tools", "allowed_tools": allowed }), ToolChoice::Required, 1),
    ] {
        let got =
            ask(json!({ "tools": tools, "tool_choice": given, "parallel_tool_calls": false }));
        assert_eq!((got.tools.choice, got.tools.offered.len()), (choice, count));
        assert!(got.tools.single_call);
    }

    let schema = json!({ "type": "object", "properties": { "z": {}, "y": {}, "a": {} } });
    let named = json!({ "name": "n", "strict": true, "schema": schema });
    let got = ask(json!({ "response_format": { "type": "json_schema", "json_schema": named } }));
    assert_eq!(got.schema.unwrap().to_string(), schema.to_string(), "the order of keys is kept");
    let got = ask(json!({ "response_format": { "type": "json_object" } }));
    assert_eq!(got.schema, Some(json!({ "type": "object" })));

    assert_eq!(chat_of(ask(json!({ "reasoning_effort": "high" })).input).1, Some(true));
    let off = json!({ "chat_template_kwargs": { "enable_thinking": false } });
    assert_eq!(chat_of(ask(off).input).1, Some(false));
}

#[test]
fn effort_is_refused_where_the_model_has_no_switch() {
    let rig = Rig::new();
    let waiting = rig.client.begin(CHAT, &saying("Hi", json!({ "reasoning_effort": "low" })));
    let id = rig.engine.accept().id;
    assert_eq!(waiting.answer().error(400)["param"], "reasoning_effort");
    assert_eq!(rig.engine.command(), protocol::Command::Cancel(id));
}

#[test]
fn what_cannot_be_honoured_is_named_and_never_reaches_the_engine() {
    let rig = Rig::new();
    let message = |message| json!({ "messages": [message] });
    let image = json!([{ "type": "image_url", "image_url": { "url": "data:," } }]);
    let mut cases = vec![
        (json!({ "messages": [] }), "messages"),
        (json!({ "messages": null }), "messages"),
        (json!({ "messages": vec![0; 10_001] }), "messages"),
        (message(json!("Hi")), "messages[0]"),
        (message(json!({ "role": "function", "content": "" })), "messages[0].role"),
        (message(json!({ "role": "user" })), "messages[0].content"),
        (message(json!({ "role": "user", "content": image })), "messages[0].content[0].type"),
        (message(json!({ "role": "tool", "content": "" })), "messages[0].tool_call_id"),
        (message(json!({ "role": "user", "content": "", "audio": {} })), "messages[0].audio"),
        (json!({ "tools": [{ "type": "custom" }] }), "tools[0].type"),
        (json!({ "tools": [function("a b")] }), "tools[0].function.name"),
        (json!({ "tools": [function("f"), function("f")] }), "tools[1].function.name"),
        (
            json!({ "tools": [function("f")], "tool_choice": function("g") }),
            "tool_choice.function.name",
        ),
        (json!({ "response_format": { "type": "yaml" } }), "response_format.type"),
        (json!({ "response_format": { "type": "json_schema" } }), "response_format.json_schema"),
        (json!({ "chat_template_kwargs": { "x": 1 } }), "chat_template_kwargs.x"),
    ];
    let wrong = json!({
        "temperature": 2.5, "top_p": "high", "min_p": -1, "seed": 1.5, "n": 17, "max_tokens": 0,
        "max_completion_tokens": -1, "presence_penalty": 1e300, "logit_bias": { "a": 1 },
        "stop": [1], "stream": "yes", "model": 3, "tool_choice": "required", "logprobs": true,
        "top_logprobs": 2, "store": true, "modalities": ["audio"], "functions": [], "temprature": 1,
        "web_search_options": {}, "prediction": {}, "service_tier": "flex", "reasoning_effort": "x",
    });
    cases.extend(
        wrong.as_object().unwrap().iter().map(|(name, value)| (json!({ name: value }), &**name)),
    );
    for (fields, param) in cases {
        let error = rig.client.chat("Hi", fields).error(400);
        assert_eq!(error["param"], param, "{error}");
        assert!(error["message"].as_str().unwrap().contains(param), "{error}");
    }
    for (name, value) in [
        ("suffix", json!("end")),
        ("logprobs", json!(0)),
        ("best_of", json!(2)),
        ("prompt", json!([1, 2])),
        ("prompt", json!(vec!["a"; 17])),
    ] {
        let mut body = json!({ "prompt": "a" });
        body[name] = value;
        assert_eq!(rig.client.post("/v1/completions", &body).error(400)["param"], name);
    }
    for body in ["", "{", "[]", &"[".repeat(100_000), "{\"model\": \"\\ud800\"}"] {
        let error =
            rig.client.send(&format!("POST {CHAT}"), &[], body.as_bytes()).answer().error(400);
        assert_eq!(error["code"], "invalid_body");
    }
    assert!(rig.engine.has_heard_nothing());
}

#[test]
fn a_body_saved_with_a_bom_reads_like_a_clean_one() {
    let (rig, body) = (Rig::new(), format!("\u{feff}{}\r\n", saying("Hi", json!({}))));
    let waiting = rig.client.send(&format!("POST {CHAT}"), &[], body.as_bytes());
    rig.engine.answer("ok");
    assert_eq!(content(&waiting.answer().ok()), "ok");
}

#[test]
fn a_body_in_another_encoding_is_told_so() {
    let (rig, body) = (Rig::new(), format!("\u{feff}{}", saying("café", json!({}))));
    let utf16: Vec<u8> = body.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = body.chars().skip(1).map(|c| c as u8).collect();
    for bytes in [utf16, latin1] {
        let error = rig.client.send(&format!("POST {CHAT}"), &[], &bytes).answer().error(400);
        assert!(error["message"].as_str().unwrap().contains("UTF-8"), "{error}");
    }
}
