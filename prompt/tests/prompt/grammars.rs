//! Grammars, run by llguidance itself.

use std::sync::Arc;

use llguidance::{
    Matcher, ParserFactory,
    api::TopLevelGrammar,
    toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie},
};
use protocol::{Request, ToolChoice};
use serde_json::{Value, json};

use crate::{families::*, folders::*};

const FAMILIES: [&Family; 10] =
    [&HERMES, &SMOLLM3, &LLAMA, &MISTRAL, &MINISTRAL, &GPT_OSS, &GRANITE, &PHI, &LFM2, &GEMMA];

fn matcher(family: &Family, request: &Request) -> Matcher {
    let format = family.format();
    let prompt = format.prompt_for(request, 9999).unwrap();
    let lark = format.grammar(&prompt, request.schema.as_ref()).unwrap();
    let info = TokRxInfo::new(family.vocabulary() as u32, EOS);
    let trie = TokTrie::from(&info, &format.token_bytes(family.vocabulary()));
    let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let mut factory = ParserFactory::new(&tokens, Default::default(), &[]).unwrap();
    Matcher::new(Ok(factory.quiet().create_parser(TopLevelGrammar::from_lark(lark)).unwrap()))
}

fn accepts(family: &Family, request: &Request, reply: &str) -> bool {
    let mut matcher = matcher(family, request);
    family.tokens(reply).into_iter().chain([EOS]).all(|token| {
        let is_allowed = matcher.compute_mask_or_eos().unwrap().is_allowed(token);
        is_allowed && (token == EOS || matcher.consume_token(token).is_ok())
    })
}

#[test]
fn whatever_a_forced_call_s_grammar_allows_is_read_as_calls_that_fit_their_schemas() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut request = with_tools(&[user("x")]);
    for family in FAMILIES {
        for choice in [ToolChoice::Required, ToolChoice::Named("add".to_owned())] {
            request.tools.choice = choice;
            let (format, start) = (family.format(), matcher(family, &request));
            let prompt = format.prompt_for(&request, 9999).unwrap();
            let mut finished = 0;
            for _ in 0..12 {
                let (mut matcher, mut tokens) = (start.deep_clone(), Vec::new());
                // A walk that has strayed into reasoning may never find the way out.
                while tokens.len() < 200 {
                    let allowed = matcher.compute_mask_or_eos().unwrap().to_list();
                    let token = allowed[random.usize(..allowed.len())];
                    if token == EOS {
                        let read = Read::of(&format, &prompt, &tokens);
                        assert!(
                            read.answer.trim().is_empty() && !read.calls.is_empty(),
                            "{read:?}"
                        );
                        for call in read.calls.iter().filter(|call| *call != "now{}") {
                            let arguments: Value =
                                serde_json::from_str(&call["add".len()..]).unwrap();
                            assert_eq!(arguments["n"], 5);
                        }
                        let is_named = request.tools.choice != ToolChoice::Required;
                        assert!(
                            !is_named
                                || (read.calls.len() == 1 && read.calls[0].starts_with("add"))
                        );
                        finished += 1;
                        break;
                    }
                    matcher.consume_token(token).unwrap();
                    tokens.push(token);
                }
            }
            assert!(finished > 0, "{:?}", format.grammar(&prompt, None));
        }
    }
}

#[test]
fn reasoning_is_free_and_the_answer_is_held_to_the_schema() {
    let mut request = chat(&[user("x")]);
    request.schema =
        Some(json!({"properties": {"a": {"const": 1}}, "required": ["a"], "type": "object"}));
    for (family, before) in [
        (&HERMES, ""),
        (&HERMES, "<think>\n{\"a\": 2} </thin</think>\n\n"),
        (&MINISTRAL, "[THINK]So.[/THINK]"),
        (&GEMMA, "<|channel>thought\nSo.<channel|>"),
        (&GPT_OSS, "<|channel|>final<|message|>"),
        (
            &GPT_OSS,
            "<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ] {
        let reply = format!("{before}{{\"a\": 1}}");
        assert!(accepts(family, &request, &reply), "{reply}");
        assert_eq!(family.read(&request, &reply).answer, "{\"a\": 1}");
        for wrong in ["{\"a\": 2}", "", "{\"a\":   1}", "{\"a\": 1} more"] {
            assert!(!accepts(family, &request, &format!("{before}{wrong}")), "{before}{wrong}");
        }
    }
    request.input = chat(&[user("<think>\n")]).input;
    assert!(accepts(&HERMES, &request, "So.</think>{\"a\":1}"));
    assert!(!accepts(&HERMES, &request, "{\"a\":1}"));
}

#[test]
fn a_strict_tool_binds_only_a_call_that_the_model_chooses_to_make() {
    let mut request = with_tools(&[user("x")]);
    let format = HERMES.format();
    assert_eq!(format.grammar(&format.prompt_for(&request, 999).unwrap(), None), None);
    request.tools.offered[0].strict = true;
    for (family, answer, call) in [
        (
            &HERMES,
            "",
            "Wait.<tool_call>\n{\"name\": \"add\", \"arguments\": {\"n\": 5}}\n</tool_call>",
        ),
        (&LLAMA, "", r#"{"name": "add", "parameters": {"n": 5}}"#),
        (&MINISTRAL, "[THINK]So.[/THINK]", r#"Wait.[TOOL_CALLS]add[ARGS]{"n": 5}"#),
        (
            &GPT_OSS,
            "<|channel|>final<|message|>",
            r#"<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"n": 5}"#,
        ),
    ] {
        for (schema, text) in [(None, "Four"), (Some(json!({"type": "integer"})), "4")] {
            // With a schema, nothing may come before a call, and Llama's needs its opener.
            let opened = call
                .replace("Wait.", "")
                .replace("{\"name\": \"add\", \"p", "<|python_tag|>{\"name\": \"add\", \"p");
            let call = if schema.is_some() { &opened } else { call };
            request.schema = schema;
            assert!(accepts(family, &request, &format!("{answer}{text}")), "{answer}{text}");
            assert!(accepts(family, &request, call), "{call}");
            assert!(!accepts(family, &request, &call.replace('5', "6")), "{call}");
        }
    }
}

#[test]
fn the_bytes_of_tokens_are_their_text() {
    let text: String = ('\0'..'\u{200}').chain("😀 日本 the".chars()).collect();
    let mut request = chat(&[]);
    request.input = protocol::Input::Text(text.clone());
    let table = SMOL.token_bytes(49_160);
    let tokens = SMOL.prompt_for(&request, 9999).unwrap().tokens;
    let spelled: Vec<u8> = tokens.iter().flat_map(|&token| table[token as usize].clone()).collect();
    let read = Read::of(&SMOL, &SMOL.prompt_for(&request, 9999).unwrap(), &tokens).answer;
    assert_eq!(String::from_utf8_lossy(&spelled), read);
    assert!(read.ends_with("ǿ😀 日本 the"));
    assert_eq!((&table[2][..], &table[49_159][..]), (&b"\xff<|im_end|>"[..], &[][..]));
    assert_eq!(format(&[]).token_bytes(300)[DAY as usize], b" day");
}
