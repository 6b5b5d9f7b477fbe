use chats::Attachment;
use protocol::{PromptInfo, Role, Sampling};

use super::*;

#[test]
fn edits_and_regenerations_are_siblings_and_each_fork_remembers_its_choice() {
    let mut chat = Chat::default();
    let first = ask(&mut chat, "q1");
    let old = answer(&mut chat, first, "a1");
    exchange(&mut chat, "q2", "a2");
    let new = answer(&mut chat, first, "a1 again");
    assert_eq!(texts(&chat), ["q1", "a1 again"]);
    assert_eq!(chat.siblings(new), [old, new]);

    chat.show(old);
    let edited = chat.add_user(None, "q1 edited".into(), Vec::new());
    assert_eq!(texts(&chat), ["q1 edited"]);
    assert_eq!(chat.siblings(first), [first, edited]);
    chat.show(first);
    assert_eq!(texts(&chat), ["q1", "a1", "q2", "a2"]);

    let folder = Folder::new();
    folder.store().save(&mut chat).unwrap();
    let loaded = folder.store().load(chat.id()).unwrap();
    assert_eq!(loaded.messages(), chat.messages());
    assert_eq!(texts(&loaded), texts(&chat));
}

#[test]
fn turns_alternate_whatever_failed_or_was_stopped() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        let mut chat = Chat::default();
        let mut heard = Vec::new();
        for turn in 0..random.usize(0..8) {
            let question = ask(&mut chat, &format!("q{turn}"));
            heard.push(format!("q{turn}"));
            if random.u8(..6) == 0 {
                continue;
            }
            let (_, id) = start(&mut chat, question);
            let text = ["", " \n", "some"][random.usize(..3)];
            stream(&mut chat, id, text);
            match random.u8(..3) {
                0 => fail(&mut chat, id, FailureKind::Crash),
                1 => finish(&mut chat, id, FinishReason::Cancelled),
                _ => finish(&mut chat, id, FinishReason::Stop),
            }
            heard.extend((text == "some").then(|| text.to_owned()));
        }
        let last = ask(&mut chat, "last");
        heard.push("last".into());

        let turns = chat.turns(last);
        assert_eq!(turns.len() % 2, 1);
        for (at, turn) in turns.iter().enumerate() {
            assert_eq!(turn.role, [Role::User, Role::Assistant][at % 2]);
        }
        let said: Vec<_> = turns.iter().flat_map(|turn| turn.content.split("\n\n")).collect();
        assert_eq!(said, heard);
    }
}

#[test]
fn a_refused_message_is_not_sent_again() {
    let mut chat = Chat::default();
    let huge = ask(&mut chat, "huge");
    let (_, id) = start(&mut chat, huge);
    fail(&mut chat, id, FailureKind::TooLong);
    let next = ask(&mut chat, "small");
    assert_eq!(chat.turns(next), [protocol::Message::new(Role::User, "small")]);
}

#[test]
fn a_retracted_first_message_leaves_no_chat() {
    let folder = Folder::new();
    let mut store = folder.store();
    let mut chat = saved(&mut store, "huge", "");
    chat.retract_newest();
    assert_eq!(chat.retract_newest().unwrap().text, "huge");
    chat.set_draft("huge", &[]);
    store.save(&mut chat).unwrap();
    assert_eq!((store.list().unwrap(), store.new_draft().unwrap()), (vec![], "huge".into()));

    ask(&mut chat, "small");
    store.save(&mut chat).unwrap();
    assert_eq!(store.list().unwrap()[0].title, "small");
}

#[test]
fn the_context_starts_at_the_first_turn_that_was_kept() {
    let mut chat = Chat::default();
    ask(&mut chat, "unanswered");
    exchange(&mut chat, "q1", "a1");
    let kept = ask(&mut chat, "q2");
    let whole = answer(&mut chat, kept, "a2");
    let last = ask(&mut chat, "q3");
    let (reply, id) = start(&mut chat, last);
    let prompt = PromptInfo {
        tokens: 9,
        cached_tokens: 0,
        dropped_messages: 2,
        system_prompt_merged: false,
        sampling: Sampling::default(),
    };
    chat.record(&Event::Started { id, prompt });
    assert_eq!((chat.context_start(whole), chat.context_start(reply)), (None, Some(kept)));
}

#[test]
fn an_attachment_cannot_close_its_own_fence() {
    let mut chat = Chat::default();
    let file = Attachment { name: "a.md".into(), text: "```\n\tx\n```\n".into() };
    let id = chat.add_user(None, "Explain".into(), vec![file]);
    assert_eq!(chat.turns(id)[0].content, "a.md:\n````\n```\n\tx\n```\n````\n\nExplain");
}

#[test]
fn a_title_is_one_short_line_cut_between_characters() {
    let title = |text: &str| {
        let mut chat = Chat::default();
        ask(&mut chat, text);
        chat.title().to_owned()
    };
    assert_eq!(title("\n Fix\tthis:\r\n\x1b[2Jnow"), "Fix this: [2Jnow");
    assert_eq!(title(&"word ".repeat(30)), format!("{}…", ["word"; 12].join(" ")));
    assert_eq!(title(&"👩‍💻".repeat(99)), "👩‍💻".repeat(60) + "…");
}
