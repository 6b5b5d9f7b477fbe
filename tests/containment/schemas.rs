//! Replies that are held to a schema or to a tool, and raw text.

use protocol::{
    Draft, Event, FailureKind, FinishReason, Hosting, Input, Request, Tool, ToolChoice, Tools,
};
use serde_json::{Value, json};

use crate::client::*;

fn city() -> Value {
    json!({
        "type": "object",
        "properties": {
            "city": {"enum": ["Zürich", "東京"]},
            "floors": {"type": "integer", "minimum": 3, "maximum": 9},
        },
        "required": ["city", "floors"],
        "additionalProperties": false,
    })
}

#[track_caller]
fn assert_is_city(text: &str) {
    let value: Value = serde_json::from_str(text).expect(text);
    assert!(["Zürich", "東京"].contains(&value["city"].as_str().unwrap()), "{text}");
    assert!((3..=9).contains(&value["floors"].as_u64().unwrap()), "{text}");
}

fn shaped(schema: Value, seed: u64) -> Request {
    let mut request = Request { schema: Some(schema), max_tokens: Some(60), ..story("ok") };
    (request.sampling.seed, request.sampling.temperature) = (Some(seed), Some(2.0));
    request
}

#[test]
fn a_reply_matches_its_schema_at_any_temperature_and_beside_free_ones() {
    let mut client = Client::start(Hosting::Runner);
    let (free, alone) = (client.ask(story("ok")).finished(), client.ask(shaped(city(), 0)));
    let mut ids = vec![client.submit(story("ok"))];
    ids.extend((0..4).map(|seed| client.submit(shaped(city(), seed))));
    let (replies, _) = client.follow_all(&ids);
    assert_eq!((&replies[0].tokens, &replies[1].tokens), (&free, &alone.tokens));
    for reply in &replies[1..] {
        assert_eq!(reply.ending, Ok(FinishReason::Stop));
        assert_is_city(&reply.text);
    }

    for schema in [
        json!({"type": "nothing"}),
        json!({"$ref": "#/$defs/missing"}),
        json!({"type": "array", "uniqueItems": true}),
        json!({"allOf": [{"$ref": "#"}, {"type": "object"}]}),
        json!({"type": "integer", "minimum": 2, "maximum": 1}),
    ] {
        let failure = client.ask(shaped(schema, 0)).ending.unwrap_err();
        assert!(!failure.message.contains("failed to compile"), "{failure}");
        assert_eq!(failure.kind, FailureKind::BadInput);
        assert_eq!(failure.setting.as_deref(), Some("schema"));
    }

    let tool = |name: &str| Tool {
        name: name.into(),
        description: None,
        parameters: Some(city()),
        strict: false,
    };
    let (offered, choice) = (vec![tool("build"), tool("visit")], ToolChoice::Named("visit".into()));
    let tools = Tools { offered, choice, single_call: true };
    let (id, mut calls) =
        (client.submit(Request { tools, max_tokens: Some(90), ..story("ok") }), vec![]);
    let reply = client.follow(id, |_, event| {
        if let Event::ToolCall { call, .. } = event {
            calls.push(call.clone());
        }
    });
    assert_eq!((reply.ending, &*reply.text), (Ok(FinishReason::ToolCalls), ""));
    assert!(calls.len() == 1 && calls[0].name == "visit");
    assert_is_city(&calls[0].arguments);

    let mut raw = Request { input: Input::Text("one, two, three,".into()), ..story("ok") };
    raw.sampling.temperature = Some(0.0);
    assert!(client.ask(raw).text.starts_with(" four"));
    client.shut_down();
}

#[test]
fn guesses_do_not_change_a_reply_that_is_held_to_a_schema() {
    let mut client = Client::start(Hosting::Runner);
    let cities = json!({"type": "array", "items": city(), "minItems": 6, "maxItems": 6});
    // The prompt offers guesses that the schema forbids, and the reply ones that it allows.
    let asked = request(r#"Go on: [{"city": "Zürich", "floors": 1}, {"city": "Bern"}]"#, "ok");
    let mut has_guessed = false;
    for seed in 0..3 {
        let shaped = |draft| Request {
            input: asked.input.clone(),
            draft,
            max_tokens: Some(200),
            ..shaped(cities.clone(), seed)
        };
        let (want, mut got) = (client.ask(shaped(Draft::None)), Vec::new());
        assert_eq!(want.ending, Ok(FinishReason::Stop));
        client.submit(shaped(Draft::Context));
        has_guessed |= client.wait_for(|event| match event {
            Event::Token { token, .. } => {
                got.push(token);
                None
            }
            Event::Finished { stats, .. } => Some(stats.draft_gain.is_some()),
            Event::Failed { failure, .. } => panic!("{failure}"),
            _ => None,
        });
        assert_eq!(got, want.tokens);
    }
    assert!(has_guessed);
    client.shut_down();
}
