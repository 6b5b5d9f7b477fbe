use prompt::ReplyStream;
use protocol::Part;

use crate::{families::Read, folders::*};

/// The reasoning and the answer.
fn read(reply: ReplyStream, tokens: impl IntoIterator<Item = u32>) -> [String; 2] {
    let Read { reasoning, answer, .. } = Read::from(reply, tokens);
    [reasoning, answer]
}

/// The real model's tokens for `text`.
fn smol_tokens(text: &str) -> Vec<u32> {
    let tokenizer = std::fs::read_to_string(SMOL_FOLDER.join("tokenizer.json")).unwrap();
    let bare = format(&[
        ("tokenizer.json", &tokenizer),
        ("chat_template.jinja", "{{ messages[0].content }}"),
    ]);
    bare.prompt(&[user(text)], None, usize::MAX).unwrap().tokens
}

#[test]
fn streamed_text_is_the_text_that_was_tokenized() {
    let mut random = fastrand::Rng::with_seed(1);
    let kinds =
        ["😀", "👩‍💻", "日本", "é", " good", "\n", "  ", "<think>", "</think>", "<", "\t", "한"];
    let text: String = (0..3000).map(|_| kinds[random.usize(..kinds.len())]).collect();
    let text = format!("A{text}");
    assert_eq!(read(SMOL.reply(None, &[]), smol_tokens(&text)), ["", &text]);
    assert_eq!(read(format(&[]).reply(None, &[]), bytes(&text)), ["", &text]);
}

#[test]
fn a_character_appears_only_when_it_is_whole() {
    let model = format(&[]);
    let mut reply = model.reply(None, &[]);
    let pieces: Vec<_> = bytes("😀").map(|token| reply.push(token).unwrap()).collect();
    assert_eq!(pieces, [vec![], vec![], vec![], vec![(Part::Answer, "😀".to_owned())]]);
    assert_eq!(read(model.reply(None, &[]), [GOOD, 0xf0, 0x9f]), ["", "good"]);
}

#[test]
fn sentencepiece_spaces_survive_streaming_and_continuing() {
    let model = with_template("{{ messages[-1].content }}");
    assert_eq!(read(model.reply(None, &[]), [GOOD, DAY]), ["", "good day"]);
    let cut_off = model.prompt(&[user("x"), assistant("good")], None, 99).unwrap();
    assert_eq!(read(model.reply(&cut_off, &[]), [DAY]), ["", " day"]);
}

#[test]
fn stray_tokens_and_bytes_do_no_harm() {
    let model = format(&[]);
    assert_eq!(read(model.reply(None, &[]), [GOOD, BOS, 5000, u32::MAX, DAY]), ["", "good day"]);
    let [_, answer] = read(model.reply(None, &[]), [GOOD, 0x0a, 0xff, DAY, GOOD]);
    assert_eq!(answer, "good\n\u{fffd} day good");

    let mut reply = model.reply(None, &[]);
    assert!((0..100).any(|_| !reply.push(0xff).unwrap().is_empty()), "invalid bytes pile up");
}

#[test]
fn reasoning_is_told_from_the_answer() {
    let model = with_template("{{ messages[-1].content }}");
    for (prompt, reply, want) in [
        (user("<think>\n"), "hmm</think>Four", ["hmm", "Four"]),
        (user("x"), "\n<think>\na < b</think>\n\n  Four", ["a < b", "  Four"]),
        (user("x"), "<think>cut off</thi", ["cut off</thi", ""]),
        (user("x"), "\n<thin", ["", "\n<thin"]),
        (user("x"), "Write <think>a</think>", ["", "Write <think>a</think>"]),
        (user("<think>\n\n</think>\n\n"), "Four", ["", "Four"]),
        (assistant("<think>so"), "\non</think>Four", ["\non", "Four"]),
        (assistant("Write "), "<think>", ["", "<think>"]),
    ] {
        let prompt = model.prompt(&[prompt], None, 99).unwrap();
        assert_eq!(read(model.reply(&prompt, &[]), bytes(reply)), want);
    }
    let special = [THINK].into_iter().chain(bytes("hmm</think>Four"));
    assert_eq!(read(model.reply(None, &[]), special), ["hmm", "Four"]);
}

#[test]
fn no_part_of_a_stop_string_is_streamed() {
    let model = format(&[]);
    for (stop, reply, want) in [
        (&["END"][..], "ok END more", "ok "),
        (&["END", ""], "ENEN EN", "ENEN EN"),
        (&["aab"], "aaab", "a"),
        (&["abcd", "bc"], "abcd", "a"),
        (&["語"], "日本語です", "日本"),
        (&["END"], "<think>END</think>fine", "fine"),
    ] {
        let stop: Vec<_> = stop.iter().map(|&text| text.to_owned()).collect();
        assert_eq!(read(model.reply(None, &stop), bytes(reply))[1], want);
    }
    let mut reply = SMOL.reply(None, &["day".to_owned()]);
    let tokens = smol_tokens("good days");
    assert_eq!(reply.push(tokens[0]).unwrap(), [(Part::Answer, "goo".to_owned())]);
    assert!(!reply.stopped());
    assert_eq!(reply.push(tokens[1]).unwrap(), [(Part::Answer, "d ".to_owned())]);
    assert!(reply.stopped());
}
