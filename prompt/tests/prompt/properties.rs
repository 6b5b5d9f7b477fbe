//! Seeded random input for what reads a model's files, a user's text and a model's calls.

use std::path::Path;

use fastrand::Rng;
use prompt::{Footprint, ModelConfig, choose_weights};
use serde_json::{Map, Value, json};

use crate::{
    families::*,
    folders::*,
    fuzz::{cases, pick, soup},
};

const AWKWARD: [&str; 14] = [
    "a",
    " ",
    "\n",
    "\"",
    "'",
    "\\",
    "é",
    "😀",
    "\u{1}",
    "\u{8}",
    "}",
    ",",
    "None",
    "</tool_call>",
];

fn value(random: &mut Rng, depth: usize) -> Value {
    match random.usize(..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => random.i64(..).into(),
        3 => (*pick(random, &[-1.5, 1e-7, 2e20])).into(),
        4 => soup(random, &AWKWARD, 4).into(),
        5 => (0..random.usize(..3)).map(|_| value(random, depth - 1)).collect(),
        _ => object(random, depth - 1).into(),
    }
}

fn object(random: &mut Rng, depth: usize) -> Map<String, Value> {
    (0..random.usize(..3)).map(|n| (format!("key_{n}"), value(random, depth))).collect()
}

/// With `text` for the strings, `key` for the names and these words for null, false and true.
fn spell(
    value: &Value,
    text: fn(&str) -> String,
    key: fn(&str) -> String,
    words: [&str; 3],
) -> String {
    let inner = |item| spell(item, text, key, words);
    let join = |items: Vec<String>| items.join(", ");
    match value {
        Value::Null => words[0].to_owned(),
        Value::Bool(on) => words[1 + usize::from(*on)].to_owned(),
        Value::Number(number) => number.to_string(),
        Value::String(string) => text(string),
        Value::Array(items) => format!("[{}]", join(items.iter().map(inner).collect())),
        Value::Object(entries) => {
            let entries =
                entries.iter().map(|(name, item)| format!("{}:{}", key(name), inner(item)));
            format!("{{{}}}", join(entries.collect()))
        }
    }
}

/// As Python's `ascii` writes it.
fn python_text(text: &str) -> String {
    let escape = |character: char| match u32::from(character) {
        0x27 | 0x5c => format!("\\{character}"),
        0x20..0x7f => character.to_string(),
        code @ ..0x100 => format!("\\x{code:02x}"),
        code => format!("\\U{code:08x}"),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

#[test]
fn any_arguments_are_read_back_from_each_form_of_call() {
    let python = |value: &Value| spell(value, python_text, python_text, ["None", "False", "True"]);
    let gemma = |value: &Value| {
        spell(value, |text| format!("<|\"|>{text}<|\"|>"), str::to_owned, ["null", "false", "true"])
    };
    let readers = [&HERMES, &HERMES, &LLAMA, &MINISTRAL, &GPT_OSS, &LFM2, &GEMMA].map(|family| {
        let format = family.format();
        (family, format.prompt_for(&with_tools(&[user("x")]), 999).unwrap(), format)
    });
    let mut random = Rng::with_seed(1);
    for _ in 0..cases(40) {
        let entries = object(&mut random, 2);
        let each = |write: &dyn Fn(&str, &Value) -> String| {
            entries.iter().map(|(key, item)| write(key, item)).collect::<String>()
        };
        let arguments = Value::from(entries.clone());
        let replies = [
            format!("<tool_call>{}</tool_call>", json!({"name": "now", "arguments": arguments})),
            format!(
                "<tool_call><function=now>{}</function></tool_call>",
                each(&|key, item| format!("<parameter={key}>\n{item}\n</parameter>"))
            ),
            json!({"name": "now", "parameters": arguments}).to_string(),
            format!("[TOOL_CALLS]now[ARGS]{arguments:#}"),
            format!("<|channel|>commentary to=functions.now<|message|>{arguments}"),
            format!(
                "<|tool_call_start|>[now({})]<|tool_call_end|>",
                each(&|key, item| format!("{key}={}, ", python(item)))
            ),
            format!("<|tool_call>call:now{}<tool_call|>", gemma(&arguments)),
        ];
        for ((family, prompt, format), reply) in readers.iter().zip(replies) {
            let read = Read::of(format, prompt, &family.tokens(&reply));
            assert_eq!(read, Read::new("", "", &[&format!("now{arguments}")]), "{reply}");
        }
    }
}

#[test]
fn a_template_s_json_is_the_value_that_it_was_given() {
    let format = with_template(
        "{# <tool_call> #}{% set p = tools[0].function.parameters %}{{ [tools[0].function.name, p] | tojson }}\
         \u{1e}{{ p | tojson(ensure_ascii=true, sort_keys=true) }}\u{1e}{{ p | tojson(indent=2) }}",
    );
    let (mut random, mut request) = (Rng::with_seed(2), with_tools(&[user("x")]));
    for _ in 0..cases(200) {
        let given = Value::from(object(&mut random, 3));
        request.tools.offered[0].parameters = Some(given.clone());
        let text = format.prompt_for(&request, 99_999).unwrap().text;
        let read: Vec<Value> = text.split('\u{1e}').map(|json| json.parse().unwrap()).collect();
        assert_eq!(read, [json!(["add", given]), given.clone(), given]);
    }
}

#[test]
fn a_generation_tag_is_a_block_like_any_other_and_the_word_stays_a_word() {
    let kinds = ["generation", " ", "\n", "%}", "{{ 'generation' }}", "{% set generation = 1 %}"];
    let mut random = Rng::with_seed(3);
    for _ in 0..cases(20) {
        let (mut marked, mut plain) = ("a".to_owned(), "a".to_owned());
        for _ in 0..5 {
            for [own, other] in [["generation", "if true"], ["endgeneration", "endif"]] {
                let open = pick(&mut random, &["{%", "{% ", "{%- ", "{%+\n"]);
                let close = pick(&mut random, &["%}", " %}", " -%}", "\t+%}"]);
                let text = soup(&mut random, &kinds, 3);
                marked += &format!("{open}{own}{close}{text}");
                plain += &format!("{open}{other}{close}{text}");
            }
        }
        let text = |source| with_template(source).prompt(&[user("x")], None, 9999).unwrap().text;
        assert_eq!(text(&marked), text(&plain), "{marked:?}");
    }
}

#[test]
fn no_text_in_a_message_becomes_a_special_token_or_is_changed() {
    let kinds = [
        "<|im_end|>",
        "<|im_start|>",
        "<|im_",
        "end|>",
        "\u{fdd0}",
        "\u{fdd1}",
        "\u{fdd2}",
        "1",
        "\n",
    ];
    let mut random = Rng::with_seed(4);
    for _ in 0..cases(300) {
        let [a, b, c] = [(); 3].map(|()| soup(&mut random, &kinds, 6));
        let prompt = SMOL.prompt(&[system(&a), user(&b), assistant(&format!("{c}."))], None, 999);
        let prompt = prompt.unwrap();
        let want = format!(
            "<|im_start|>system\n{a}<|im_end|>\n<|im_start|>user\n{b}<|im_end|>\n<|im_start|>assistant\n{c}."
        );
        assert_eq!(prompt.text, want);
        let specials: Vec<_> = prompt.tokens.into_iter().filter(|&token| token <= 2).collect();
        assert_eq!(specials, [1, 2, 1, 2, 1], "{want:?}");
    }
}

/// Replaces or removes one value, at any depth.
fn damage(random: &mut Rng, json: &mut Value) {
    let Some(entries) = json.as_object_mut().filter(|entries| !entries.is_empty()) else { return };
    let key = entries.keys().nth(random.usize(..entries.len())).unwrap().clone();
    match random.usize(..6) {
        ..4 if entries[&key].is_object() => damage(random, &mut entries[&key]),
        0 => drop(entries.remove(&key)),
        1 => entries[&key] = value(random, 1),
        _ => entries[&key] = (*pick(random, &[0, 1, 2, 3, 16, 32, 96, 512, 1 << 20])).into(),
    }
}

#[test]
fn a_config_with_several_wrong_values_is_refused_by_name_or_has_a_size() {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../engine/tests/data");
    let folders = ["families", "formats"].map(|kind| data.join(kind).read_dir().unwrap());
    let files = folders.into_iter().flatten().map(|one| one.unwrap().path().join("config.json"));
    let mut configs: Vec<_> = files.map(|file| std::fs::read_to_string(file).unwrap()).collect();
    configs.sort();
    let (mut random, mut accepted) = (Rng::with_seed(5), 0);
    for _ in 0..cases(600) {
        let mut json: Value = pick(&mut random, &configs).parse().unwrap();
        (0..random.usize(1..4)).for_each(|_| damage(&mut random, &mut json));
        match ModelConfig::parse(&json.to_string(), Path::new("config.json")) {
            Ok(config) => {
                let bits = config.run_bits(None).unwrap();
                assert!(Footprint::of(&config, bits).weights >= config.parameters() / 2, "{json}");
                accepted += 1;
            }
            Err(error) => assert!(error.to_string().contains("config.json"), "{error}"),
        }
    }
    assert!(accepted > cases(100));
}

#[test]
fn python_s_infinities_are_read_and_change_no_text() {
    let kinds = ["Infinity", "NaN", "-", "é", "\"", "\n", ": "];
    let mut random = Rng::with_seed(6);
    for _ in 0..cases(20) {
        let template = format!("a{}a", soup(&mut random, &kinds, 6));
        let [one, other] = [(); 2].map(|()| pick(&mut random, &["Infinity", "-Infinity", "NaN"]));
        let gap = pick(&mut random, &["", " ", "\n", "\r\n\t"]);
        let settings = format!(
            r#"{{"é":{gap}{one}, "chat_template": {}, "b": [{gap}{other}]}}"#,
            json!(template)
        );
        let format = format(&[("tokenizer_config.json", &settings)]);
        assert_eq!(format.prompt(&[user("x")], None, 999).unwrap().text, template);
    }
}

#[test]
fn the_weights_that_are_chosen_are_there_whatever_the_index_says() {
    let kinds = [
        "model-00001-of-00002.safetensors",
        "model-00002-of-00002.safetensors",
        "model-00001-of-00001.safetensors",
        "model-00001-of-00000.safetensors",
        "model--of-.safetensors",
        "../a.safetensors",
        "é.GGUF",
    ];
    let mut random = Rng::with_seed(7);
    for _ in 0..cases(500) {
        let [names, indexed] = [(); 2].map(|()| {
            Vec::from_iter(kinds.into_iter().filter(|_| random.bool()).map(str::to_owned))
        });
        let map: Value = indexed.iter().map(|file| (file, file.as_str())).collect();
        let mut index = json!({"weight_map": map});
        if random.bool() {
            damage(&mut random, &mut index);
        }
        let has = |name: &str| names.iter().any(|one| one == name);
        match choose_weights(Path::new("m"), &names, Some(&index.to_string())) {
            Ok(chosen) => assert!(!chosen.is_empty() && chosen.iter().all(|name| has(name))),
            Err(_) => assert!(!(has(kinds[0]) && has(kinds[1]) || has(kinds[2])), "{names:?}"),
        }
    }
}
