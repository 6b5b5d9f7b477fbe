use prompt::PromptError;
use protocol::{Message, Role};

use crate::folders::{SMOL, assistant, system, user, with_template};

fn words(random: &mut fastrand::Rng, kinds: &[&str], most: usize) -> String {
    (0..random.usize(1..most)).map(|_| kinds[random.usize(..kinds.len())]).collect()
}

#[test]
fn the_oldest_whole_turns_leave_several_at_a_time() {
    let context = 1024;
    for kinds in [&[" the", " model", " answers", "."][..], &["1", "7", " 40"], &["你", "好", "é"]]
    {
        let mut random = fastrand::Rng::with_seed(7);
        let mut chat = vec![system("Be brief.")];
        let mut previous = SMOL.prompt(&[system("Be brief."), user("")], None, context).unwrap();
        let mut moves = 0;
        for turn in 0..100 {
            chat.push(user(&words(&mut random, kinds, 12)));
            let prompt = SMOL.prompt(&chat, None, context).unwrap();
            let kept = &chat[1 + prompt.dropped_messages..];
            assert_eq!(kept[0].role, Role::User);
            let alone = SMOL.prompt(&[&chat[..1], kept].concat(), None, usize::MAX).unwrap();
            assert_eq!(prompt.tokens, alone.tokens);
            assert!(prompt.tokens.len() <= context * 3 / 4);
            if prompt.dropped_messages != previous.dropped_messages {
                assert!(prompt.dropped_messages >= previous.dropped_messages + 4);
                assert!(prompt.tokens.len() > context / 4);
                moves += 1;
            } else if turn > 0 {
                assert!(prompt.text.starts_with(&previous.text));
            }
            previous = prompt;
            chat.push(assistant(&words(&mut random, kinds, 30)));
        }
        assert!((5..20).contains(&moves), "{moves} cuts of {kinds:?}");
    }
}

#[test]
fn a_long_document_outlives_the_small_talk_before_it() {
    let mut chat: Vec<Message> =
        (0..10).flat_map(|_| [user("Hello"), assistant("Hello")]).collect();
    chat.extend([user(&" word".repeat(680)), assistant("Read."), user("Sum it up.")]);
    assert_eq!(SMOL.prompt(&chat, None, 1024).unwrap().dropped_messages, 20);
}

#[test]
fn one_message_may_fill_the_context_but_for_a_token() {
    let chat = [user("Hello"), assistant("Hello"), user(&" word".repeat(200))];
    let tokens = SMOL.prompt(&chat[2..], None, 8192).unwrap().tokens.len();
    assert_eq!(SMOL.prompt(&chat, None, tokens + 1).unwrap().dropped_messages, 2);
    for context in [tokens, 1, 0] {
        let refusal = PromptError::TooLong { tokens, estimated: false, context };
        assert_eq!(SMOL.prompt(&chat, None, context), Err(refusal));
    }
}

#[test]
fn a_huge_message_is_refused_on_a_sample_and_later_left_behind() {
    let mut chat = vec![user(&" word".repeat(1_000_000))];
    let Err(PromptError::TooLong { tokens, estimated: true, context: 8192 }) =
        SMOL.prompt(&chat, None, 8192)
    else {
        panic!("it was not refused on an estimate");
    };
    assert!(tokens.abs_diff(1_000_000) < 1000);
    chat.extend([assistant("No."), user("Hello")]);
    assert_eq!(SMOL.prompt(&chat, None, 8192).unwrap().dropped_messages, 2);
}

#[test]
fn old_turns_also_leave_a_chat_that_is_too_much_for_its_template() {
    // Its work grows with the square of the messages.
    let format = with_template(
        "{% for m in messages %}{% set work = 'x' * 1000 * loop.length %}{{ m.content }}{% endfor %}",
    );
    let chat: Vec<_> = (0..550).flat_map(|_| [assistant("a"), user("a")]).collect();
    assert_eq!(format.prompt(&chat, None, 100_000).unwrap().dropped_messages, 513);
}

#[test]
fn a_long_text_is_counted_to_within_a_token_a_piece() {
    assert!(SMOL.count_tokens(&" word".repeat(30_000)).abs_diff(30_000) <= 4);
    assert_eq!(SMOL.count_tokens(&"é".repeat(40_000)), 40_000 * SMOL.count_tokens("é"));
}
