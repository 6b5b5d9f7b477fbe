//! Reading a `tokenizer.json`, with what transformers changes in one while it loads it.

use prompt::TokenIds;
use serde_json::{Value, json};

use crate::folders::*;

fn tokens(tokenizer: &Value, family: &str, settings: Value, template: &str) -> Vec<u32> {
    let format = format(&[
        ("tokenizer.json", &tokenizer.to_string()),
        ("config.json", &json!({"model_type": family}).to_string()),
        ("tokenizer_config.json", &settings.to_string()),
        ("chat_template.jinja", template),
    ]);
    format.prompt(&[user("x")], None, 99).unwrap().tokens
}

#[test]
fn llama_s_settings_decide_on_a_space_after_special_tokens() {
    let mut old = sentencepiece();
    old["pre_tokenizer"] = Value::Null;
    old["normalizer"] = json!({"type": "Prepend", "prepend": "▁"});
    for (family, legacy, has_space) in
        [("llama", false, false), ("llama", true, true), ("phi3", false, true)]
    {
        let settings = json!({"tokenizer_class": "LlamaTokenizer", "legacy": legacy});
        let tokens = tokens(&old, family, settings, "<s>good");
        assert_eq!(tokens == [BOS, GOOD], has_space, "{family}, {legacy}");
    }
}

#[test]
fn added_tokens_follow_the_settings() {
    let added = json!({"added_tokens_decoder": {
        BOS.to_string(): {"content": "<s>", "special": true, "rstrip": true},
        (DAY + 1).to_string(): {"content": "<new>", "special": true},
    }});
    assert_eq!(tokens(&sentencepiece(), "", added, "<s> \n<new>"), [BOS, DAY + 1]);
}

#[test]
fn a_word_pattern_that_conversions_get_wrong_is_corrected() {
    let llama3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    let tokenizer = |fourth: &str| {
        let mut tokenizer = sentencepiece();
        let mut added = tokenizer["added_tokens"][0].clone();
        added["content"] = fourth.into();
        tokenizer["added_tokens"].as_array_mut().unwrap().push(added);
        let split = json!({"type": "Split", "pattern": {"Regex": llama3}, "behavior": "Isolated", "invert": false});
        tokenizer["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": [split]});
        tokenizer["model"]["vocab"]["11"] = (DAY + 1).into();
        tokenizer["model"]["merges"] = json!(["1 1"]);
        tokenizer
    };
    // Both of the right patterns take digits one at a time.
    for (family, fourth, count) in
        [("llama", "<x>", 1), ("mistral", "[INST]", 2), ("qwen3_5_moe", "<x>", 2)]
    {
        assert_eq!(tokens(&tokenizer(fourth), family, json!({}), "11").len(), count, "{family}");
    }
}

#[test]
fn a_unigram_model_and_a_rarer_normalizer_are_read_too() {
    let mut lower_case = sentencepiece();
    lower_case["normalizer"] = json!({"type": "Lowercase"});
    assert_eq!(tokens(&lower_case, "", json!({}), "GOOD day"), [GOOD, DAY]);

    let pieces = json!([["?", 0], ["▁a", -1], ["b", -1], ["▁ab", -3]]);
    let unigram = json!({
        "pre_tokenizer": sentencepiece()["pre_tokenizer"],
        "model": {"type": "Unigram", "unk_id": 0, "vocab": pieces},
    });
    assert_eq!(tokens(&unigram, "", json!({}), "ab"), [1, 2]);
}

#[test]
fn token_ids_are_compared_by_their_spellings_however_those_are_stored() {
    let stored = |vocab: Value, added: Value| {
        let file = json!({"added_tokens": added, "model": {"vocab": vocab}});
        folder(&[("tokenizer.json", &file.to_string())])
    };
    let ours = stored(json!({"a": 0, "b": 1}), json!([]));
    for (vocab, added, is_same) in [
        (json!({"b": 1, "a": 0}), json!([]), true),
        (json!([["a", -1.5], ["b", 0]]), json!([]), true),
        (json!({"a": 0, "c": 1}), json!([{"id": 1, "content": "b"}]), true),
        (json!({"a": 1, "b": 0}), json!([]), false),
        (json!({"a": 0, "b": 1}), json!([{"id": 2, "content": "c"}]), false),
    ] {
        let other = stored(vocab.clone(), added);
        let found = TokenIds::of(ours.path()).are_those_of(other.path()).unwrap();
        assert_eq!(found, is_same, "{vocab}");
    }
}
