//! Model folders for the tests: the real one, and small generated ones.

use std::{fs, path::PathBuf, sync::LazyLock};

use prompt::ChatFormat;
use protocol::{Message, Role};
use serde_json::{Value, json};
use tempfile::TempDir;

pub static SMOL_FOLDER: LazyLock<PathBuf> =
    LazyLock::new(|| hub::fetch("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap());
pub static SMOL: LazyLock<ChatFormat> = LazyLock::new(|| ChatFormat::open(&SMOL_FOLDER).unwrap());

pub const BOS: u32 = 256;
pub const EOS: u32 = 257;
pub const THINK: u32 = 258;
pub const GOOD: u32 = 269;
pub const DAY: u32 = 272;

pub fn system(text: &str) -> Message {
    Message::new(Role::System, text)
}

pub fn user(text: &str) -> Message {
    Message::new(Role::User, text)
}

pub fn assistant(text: &str) -> Message {
    Message::new(Role::Assistant, text)
}

pub fn bytes(text: &str) -> impl Iterator<Item = u32> {
    text.bytes().map(u32::from)
}

pub fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

/// Opens a folder with these files and [`sentencepiece`].
pub fn format(files: &[(&str, &str)]) -> ChatFormat {
    let tokenizer = sentencepiece().to_string();
    let names = r#"{"bos_token": {"content": "<s>"}, "eos_token": "</s>", "add_bos_token": true}"#;
    let defaults = [("tokenizer.json", tokenizer.as_str()), ("tokenizer_config.json", names)];
    ChatFormat::open(folder(&[&defaults, files].concat()).path()).unwrap()
}

pub fn with_template(template: &str) -> ChatFormat {
    format(&[("chat_template.jinja", template)])
}

/// A tokenizer like Llama 2's, which adds BOS. Ids below 256 are bytes.
pub fn sentencepiece() -> Value {
    let specials = ["<s>", "</s>", "<think>"];
    let pieces = "▁ g o d a y 1 ▁g ▁go ▁goo ▁good ▁d ▁da ▁day".split(' ');
    let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
    let tokens = bytes.chain(specials.into_iter().chain(pieces).map(str::to_owned));
    let vocab: serde_json::Map<_, _> =
        tokens.zip(0..).map(|(text, id)| (text, json!(id))).collect();
    let added = specials.map(|content| {
        json!({"id": vocab[content], "content": content, "special": true, "normalized": false,
               "single_word": false, "lstrip": false, "rstrip": false})
    });
    let bos = json!({"SpecialToken": {"id": "<s>", "type_id": 0}});
    let text = |id| json!({"Sequence": {"id": id, "type_id": 0}});
    json!({
        "version": "1.0", "added_tokens": added, "normalizer": null,
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
        "post_processor": {
            "type": "TemplateProcessing", "single": [bos, text("A")], "pair": [bos, text("A"), text("B")],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"}, {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]},
        "model": {"type": "BPE", "byte_fallback": true, "vocab": vocab,
                  "merges": ["▁ g", "▁g o", "▁go o", "▁goo d", "▁ d", "▁d a", "▁da y"]},
    })
}
