//! Reasoning and tool calls in each family's replies.

use protocol::ToolChoice;

use crate::{families::*, folders::*};

const ADD: &str = r#"add{"n":5,"s":"5"}"#;
const NOW: &str = "now{}";

/// Replies that call `add`, and then `now` where the family can.
const REPLIES: [(&Family, &str, &[&str]); 16] = [
    (
        &HERMES,
        "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"n\": 5, \"s\": \"5\"}}\n</tool_call>\n<tool_call>{\"name\": \"now\"}</tool_call>\n",
        &[ADD, NOW],
    ),
    (
        &HERMES,
        "<tool_call>\n<function=add>\n<parameter=n>\n5\n</parameter>\n<parameter=s>\n5\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=now>\n</function>",
        &[ADD, NOW],
    ),
    (
        &HERMES,
        r#"<tool_call>[{"name": "add", "arguments": "{\"n\":5,\"s\":\"5\"}"}, {"name": "now", "arguments": {}}]]</tool_call>"#,
        &[ADD, NOW],
    ),
    (
        &SMOLLM3,
        r#"<tool_call>{"arguments": {"n": 5, "s": "5"}, "name": "add"}</tool_call>"#,
        &[ADD],
    ),
    (
        &LLAMA,
        r#" {"name": "add", "parameters": {"n": 5, "s": "5"}}; {"name": "now", "parameters": {}}"#,
        &[ADD, NOW],
    ),
    (
        &LLAMA,
        r#"<|python_tag|>{"type": "function", "name": "add", "parameters": {"n": 5, "s": "5"}}"#,
        &[ADD],
    ),
    (
        &MISTRAL,
        r#"[TOOL_CALLS] [{"name": "add", "arguments": {"n": 5, "s": "5"}, "id": "abcdefghi"}, {"name": "now", "arguments": {}}]"#,
        &[ADD, NOW],
    ),
    (
        &MINISTRAL,
        r#"[TOOL_CALLS]add[ARGS]{"n": 5, "s": "5"}[TOOL_CALLS]now[CALL_ID]abcdefghi[ARGS]{}"#,
        &[ADD, NOW],
    ),
    (
        &GPT_OSS,
        r#"<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"n": 5, "s": "5"}"#,
        &[ADD],
    ),
    (
        &GPT_OSS,
        r#" to=functions.add<|channel|>commentary json<|message|>{"n": 5, "s": "5"}"#,
        &[ADD],
    ),
    (
        &GRANITE,
        r#"<|tool_call|>[{"name": "add", "arguments": {"n": 5, "s": "5"}}, {"name": "now", "arguments": {}}]"#,
        &[ADD, NOW],
    ),
    (
        &PHI,
        r#"<|tool_call|>[{"name": "add", "arguments": {"n": 5, "s": "5"}}]<|/tool_call|>"#,
        &[ADD],
    ),
    (&PHI, r#"functools[{"name": "add", "arguments": {"n": 5, "s": "5"}}]"#, &[ADD]),
    (&LFM2, "<|tool_call_start|>[add(n=5, s='5'), now()]<|tool_call_end|>", &[ADD, NOW]),
    (
        &LFM2,
        r#"<|tool_call_start|>[add(n=[True, None, (-1.5,)], s={'é\'': "\n\d"})]"#,
        &[r#"add{"n":[true,null,[-1.5]],"s":{"é'":"\n\\d"}}"#],
    ),
    (
        &GEMMA,
        r#"<|tool_call>call:add{n:5,s:<|"|>5<|"|>}<tool_call|><|tool_call>call:now{}<tool_call|>"#,
        &[ADD, NOW],
    ),
];

#[test]
fn each_family_s_calls_are_read_and_leave_no_text() {
    let mut request = with_tools(&[user("x")]);
    for (family, reply, calls) in REPLIES {
        request.tools.single_call = false;
        assert_eq!(family.read(&request, reply), Read::new("", "", calls), "{reply}");
        request.tools.single_call = true;
        assert_eq!(family.read(&request, reply), Read::new("", "", &calls[..1]), "{reply}");
    }
}

#[test]
fn text_and_reasoning_around_a_call_are_kept() {
    let call = r#"<tool_call>{"name": "now"}</tool_call>"#;
    for (family, reply, want) in [
        (&HERMES, format!("<think>{call}</think>Wait.\n\n{call}\nDone.\n"), Read::new(call, "Wait.\n\nDone.\n", &[NOW])),
        (&HERMES, r#"<tool_call>{"name": "add", "arguments": {"s": "</tool_call>"}}</tool_call>"#.into(), Read::new("", "", &[r#"add{"s":"</tool_call>"}"#])),
        (&HERMES, format!("<tool_call>{{oops</tool_call>{call}"), Read::new("", "<tool_call>{oops</tool_call>", &[NOW])),
        (&MINISTRAL, "[THINK]So.[/THINK]Wait.[TOOL_CALLS]now[ARGS]{}".into(), Read::new("So.", "Wait.", &[NOW])),
        (&GEMMA, "<|channel>thought\nSo.<channel|><|tool_call>call:add{s:<|\"|>a,\"}\\<|\"|>}<tool_call|>".into(), Read::new("So.", "", &[r#"add{"s":"a,\"}\\"}"#])),
        (&GPT_OSS, "<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant to=functions.now<|channel|>commentary<|message|>".into(), Read::new("So.", "Wait.", &[NOW])),
    ] {
        assert_eq!(family.read(&with_tools(&[user("x")]), &reply), want);
    }
}

#[test]
fn what_is_no_call_stays_text() {
    let request = with_tools(&[user("x")]);
    for reply in [
        r#"<tool_call>{"name": "add", "arguments": {"n": </tool_call> Sorry. "#,
        r#"<tool_call>{"name": "unknown", "arguments": {}}</tool_call>"#,
        r#"<tool_call>{"name": "add", "arguments": [5]}</tool_call>"#,
        r#"{"name": "now", "age": 5}"#,
        "Write <tool_call> tags <tool_ca",
        "{",
    ] {
        assert_eq!(HERMES.read(&request, reply), Read::new("", reply, &[]));
    }
    assert_eq!(
        LFM2.read(&request, "<|tool_call_start|>[add(n=]<|tool_call_end|>").answer,
        "[add(n=]"
    );

    let (_, call, _) = REPLIES[0];
    let mut forbidden = request;
    forbidden.tools.choice = ToolChoice::None;
    for request in [forbidden, chat(&[user("x")])] {
        assert_eq!(HERMES.read(&request, call), Read::new("", call, &[]));
    }
}

#[test]
fn an_answer_streams_at_once_though_tools_are_offered() {
    let format = HERMES.format();
    let mut reply = format.reply(&format.prompt_for(&with_tools(&[user("x")]), 999).unwrap(), &[]);
    assert!(bytes("Hello").all(|token| reply.push(token).unwrap().len() == 1));
}

#[test]
fn each_family_s_reasoning_is_told_from_its_answer() {
    let analysis = "<|channel|>analysis<|message|>So.<|end|><|start|>assistant";
    for (family, reply, [reasoning, answer]) in [
        (&MINISTRAL, "[THINK]So.[/THINK]Four", ["So.", "Four"]),
        (&GEMMA, "<|channel>thought\nSo.<channel|>Four", ["So.", "Four"]),
        (&GRANITE, "<think>So.</think>\n<response>Four</response>", ["So.", "Four"]),
        (&GRANITE, "<response>Four</response>", ["", "<response>Four</response>"]),
        (&GPT_OSS, &format!("{analysis}<|channel|>final<|message|>Four"), ["So.", "Four"]),
        (&GPT_OSS, &format!("{analysis}{analysis}<|channel|>fin"), ["So.\n\nSo.", ""]),
        (&GPT_OSS, "Four", ["", "Four"]),
    ] {
        assert_eq!(family.read(&chat(&[user("x")]), reply), Read::new(reasoning, answer, &[]));
    }
    assert_eq!(GPT_OSS.read(&chat(&[user("x"), assistant("F")]), "our").answer, "our");
}

#[test]
fn a_special_marker_that_is_only_spelled_out_stays_text() {
    let (format, spelled) = (MINISTRAL.format(), "[THINK]a[/THINK][TOOL_CALLS]now[ARGS]{}");
    let prompt = format.prompt_for(&with_tools(&[user("x")]), 999).unwrap();
    assert_eq!(
        Read::of(&format, &prompt, &Vec::from_iter(bytes(spelled))),
        Read::new("", spelled, &[])
    );
}

#[test]
fn a_damaged_reply_never_panics_or_shows_a_special_token() {
    let mut random = fastrand::Rng::with_seed(3);
    for (family, reply, _) in REPLIES {
        let format = family.format();
        let prompt = format.prompt_for(&with_tools(&[user("x")]), 999).unwrap();
        for _ in 0..crate::fuzz::cases(100) {
            let mut tokens = family.tokens(reply);
            let [from, to] = [(); 2].map(|()| random.usize(..tokens.len()));
            tokens[to] = tokens[from];
            tokens.truncate(random.usize(tokens.len() / 2..tokens.len() * 2));
            let read = Read::of(&format, &prompt, &tokens);
            let is_noncharacter = |character| ('\u{fdd0}'..='\u{fdef}').contains(&character);
            assert!(!format!("{}{}", read.answer, read.calls.concat()).contains(is_noncharacter));
            assert!(!read.answer.contains("<|"), "{read:?}");
        }
    }
}
