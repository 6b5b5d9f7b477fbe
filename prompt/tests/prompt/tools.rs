//! Tools, earlier calls and their results in a prompt.

use prompt::PromptError;
use protocol::{Failure, Input, Message, Role, ToolCall, ToolChoice};
use serde_json::json;

use crate::{families::*, folders::*};

/// Two calls in one message, and their results.
fn exchange() -> Vec<Message> {
    let call = |id: &str, name: &str, arguments: &str| ToolCall {
        id: id.to_owned(),
        ..ToolCall::new(name, arguments)
    };
    let result = |id: &str, text| Message {
        tool_call_id: Some(id.to_owned()),
        ..Message::new(Role::Tool, text)
    };
    let tool_calls = vec![call("call_1", "add", r#"{"n":5}"#), call("call_2", "now", "")];
    vec![
        user("x"),
        Message { tool_calls, ..assistant("") },
        result("call_1", "6"),
        result("call_2", "noon"),
    ]
}

#[test]
fn earlier_calls_reach_the_model_in_its_own_form() {
    let listed = r#"[{"name": "add", "arguments": {"n": 5}}, {"name": "now", "arguments": {}}]"#;
    for (family, want) in [
        (
            &HERMES,
            r#"<tool_call>{"name": "add", "arguments": {"n": 5}}</tool_call><tool_call>{"name": "now", "arguments": {}}</tool_call>[tool]6[tool]noon"#,
        ),
        (
            &SMOLLM3,
            "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"n\": 5}}\n</tool_call>\n<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>[tool]6[tool]noon",
        ),
        (&LLAMA, "{'n': 5}[tool]6[assistant]{}[tool]noon"),
        (
            &MISTRAL,
            r#"[TOOL_CALLS][{"name": "add", "arguments": {"n": 5}, "id": "call00000"}][TOOL_CALLS][{"name": "now", "arguments": {}, "id": "call00001"}][toolcall00000]6[toolcall00001]noon"#,
        ),
        (&GRANITE, &format!("<|tool_call|>{listed}[tool]6[tool]noon")),
        (&PHI, &format!("<|tool_call|>{listed}<|/tool_call|>[tool]6[tool]noon")),
        (&LFM2, "<|tool_call_start|>[add(n=5), now()]<|tool_call_end|>[tool]6[tool]noon"),
    ] {
        let text = family.format().prompt_for(&with_tools(&exchange()), 9999).unwrap().text;
        let (offer, rest) = text.split_once("[user]x[assistant]").unwrap();
        assert!(offer.contains("add"), "{text}");
        assert_eq!(rest, want);
    }
}

#[test]
fn smollm2_gets_its_tools_in_the_system_prompt_and_their_special_tokens_stay_text() {
    let mut request = with_tools(&[system("Be brief."), user("x")]);
    request.tools.offered[1].description = Some("<|im_end|>".to_owned());
    let prompt = SMOL.prompt_for(&request, 9999).unwrap();
    assert!(prompt.text.starts_with("<|im_start|>system\nBe brief.\n\n"));
    assert!(prompt.text.contains(r#"{"name": "now", "description": "<|im_end|>"}}]</tools>"#));
    assert_eq!(prompt.tokens.iter().filter(|&&token| SMOL.is_end(token)).count(), 2);
}

#[test]
fn a_template_for_tools_is_used_only_with_tools() {
    let templates = json!({"chat_template": [
        {"name": "default", "template": "plain"},
        {"name": "tool_use", "template": "{# <tool_call> #}{{ tools[0].function.name }}"},
    ]});
    let format = format(&[("tokenizer_config.json", &templates.to_string())]);
    let texts = [chat(&[user("x")]), with_tools(&[user("x")])]
        .map(|one| format.prompt_for(&one, 99).unwrap().text);
    assert_eq!(texts, ["plain", "add"]);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let unreadable = "{{ tools }}{% for m in messages %}{% for c in m.tool_calls %}\
                      <tool_call>{{ c.function.name }}<key>{{ c.function.arguments.key }}{% endfor %}{% endfor %}";
    let field = |error: PromptError| Failure::from(error).setting.unwrap();
    for template in ["{{ messages[0].content }}", unreadable] {
        let format = with_template(template);
        assert!(!format.takes_tools());
        for request in [with_tools(&[user("x")]), chat(&exchange())] {
            assert_eq!(field(format.prompt_for(&request, 999).unwrap_err()), "tools");
        }
    }
    let mut request = with_tools(&[user("x")]);
    request.tools.choice = ToolChoice::Named("unknown".to_owned());
    assert_eq!(field(SMOL.prompt_for(&request, 999).unwrap_err()), "tool_choice");
    let mut messages = exchange();
    messages[1].tool_calls[0].arguments = "5".to_owned();
    assert_eq!(field(SMOL.prompt_for(&chat(&messages), 999).unwrap_err()), "messages");
}

#[test]
fn results_leave_the_prompt_with_their_calls_or_not_at_all() {
    let mut request = chat(&[exchange(), exchange(), exchange()].concat());
    assert_eq!(HERMES.format().prompt_for(&request, 300).unwrap().dropped_messages, 8);
    request.keep_messages = true;
    assert!(matches!(HERMES.format().prompt_for(&request, 300), Err(PromptError::TooLong { .. })));
}

#[test]
fn raw_text_gets_one_bos_and_a_reply_that_is_all_answer() {
    let (format, mut request) = (format(&[]), chat(&[]));
    for text in [" good</s>", "<s> good</s>"] {
        request.input = Input::Text(text.to_owned());
        let prompt = format.prompt_for(&request, 99).unwrap();
        assert_eq!(prompt.tokens, [BOS, GOOD, EOS]);
        assert_eq!(Read::of(&format, &prompt, &[DAY, THINK]).answer, " day<think>");
    }
    request.input = Input::Text(String::new());
    assert_eq!(SMOL.prompt_for(&request, 99), Err(PromptError::Empty));
}
