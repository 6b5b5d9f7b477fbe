use serde_json::{Value, json};

use super::*;

fn chat() -> Chat {
    let mut chat = Chat::default();
    let question = ask(&mut chat, "Write code");
    answer(&mut chat, question, "an earlier try");
    let mut request = request();
    request.sampling.temperature = Some(0.7);
    chat.add_reply(question, &request);
    stream(&mut chat, request.id, "```rust\n\tlet x");
    fail(&mut chat, request.id, FailureKind::Crash);
    exchange(&mut chat, "Thanks", "Welcome.");
    chat
}

#[test]
fn markdown_is_the_branch_in_view_with_cut_off_code_closed() {
    let markdown = chat().to_markdown();
    assert!(markdown.starts_with("# Write code\n\n2"), "{markdown}");
    assert_eq!(
        &markdown[markdown.find("## You").unwrap()..],
        "## You\n\nWrite code\n\n## org/tiny\n\n```rust\n\tlet x\n```\n\n> Failed: it broke\n\n\
         ## You\n\nThanks\n\n## org/tiny\n\nWelcome.\n"
    );
}

#[test]
fn json_has_every_branch() {
    let exported: Value = chat().to_json().parse().unwrap();
    let messages = exported["messages"].as_array().unwrap();
    let on_path: Vec<_> = [0, 2, 3, 4].iter().map(|&at| &messages[at]["id"]).collect();
    assert_eq!(exported["path"], json!(on_path));
    assert_eq!(messages[1]["text"], "an earlier try");
    assert_eq!(messages[1]["parent"], messages[2]["parent"]);
    let reply = &messages[2]["reply"];
    assert_eq!((&reply["ending"], &reply["error"]), (&json!("failed"), &json!("it broke")));
    assert_eq!(reply["sampling"]["temperature"], 0.7);
    assert_eq!(reply["decode_tok_s"], 100.0);
}
