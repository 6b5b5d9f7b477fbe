//! Requests that share steps.

use protocol::{Draft, Steering};

use super::*;
use crate::decode::Generate;

fn chat() -> Chat<CpuBackend> {
    Chat::open(Tiny::new().write().path())
}

fn lasting(prompt: &[u32], reply: usize) -> Request {
    Request { max_tokens: Some(reply), ..request(prompt) }
}

#[test]
fn whoever_joins_leaves_or_fails_each_reply_is_the_one_that_it_gets_alone() {
    let (folder, mut random) = (Tiny::new().write(), fastrand::Rng::with_seed(8));
    let mut chat = Chat::<CpuBackend>::open(folder.path());
    chat.decoder.drafter.insist_on(3);
    let shared = tokens(1, 280);
    let varied = |seed: u64| {
        let own = tokens(seed, random.usize(1..9)).repeat(random.usize(1..9));
        let prompt = [&shared[..[0, 30, 280][random.usize(..3)]], &own].concat();
        let drafts = [Draft::None, Draft::Context, Draft::Model(folder.path().into())];
        let frequency_penalty = [0.0, 0.0, 0.0, 0.5][random.usize(..4)];
        Request {
            draft: random.choice(drafts).unwrap(),
            steering: Steering { frequency_penalty, ..Steering::default() },
            ..lasting(&prompt, random.usize(1..40))
        }
    };
    let requests: Vec<Request> = (0..24).map(varied).collect();
    let wanted = chat.alone(&requests);

    let (mut asked, mut widest) = (Vec::new(), 0);
    while asked.len() < 200 {
        if random.u8(..4) == 0 && chat.decoder.runs.len() < 20 {
            let (choice, kind) = (random.usize(..requests.len()), random.choice(DECODE_FAULTS));
            let fault = Fault { kind, step: random.usize(..6), cleanup: random.bool() };
            let fault = Some(fault).filter(|_| random.u8(..25) == 0);
            chat.submit(&Request { fault, ..requests[choice].clone() });
            asked.push(choice);
        }
        chat.round(&mut |_| random.u16(..300) == 0);
        widest = widest.max(chat.decoder.runs.len());
    }
    let turns = chat.collect();
    for (turn, &choice) in turns.iter().zip(&asked) {
        match turn.ending.as_ref().unwrap() {
            Ok(FinishReason::Length) => assert_eq!(turn.tokens, wanted[choice]),
            Ok(_) => assert!(wanted[choice].starts_with(&turn.tokens)),
            Err(failure) => assert!(
                wanted[choice].starts_with(&turn.tokens) && failure.message.contains("fault drill")
            ),
        }
    }
    let whole = turns.iter().filter(|turn| turn.ending == Some(Ok(FinishReason::Length))).count();
    assert!(whole > 100 && widest > 6 && chat.failures > 2, "{whole} {widest} {}", chat.failures);
}

#[test]
fn eight_replies_take_the_steps_of_one_and_still_look_ahead() {
    let mut chat = chat();
    (0..8).for_each(|seed| chat.submit(&lasting(&tokens(seed, 10), 30)));
    for round in 1..=30 {
        chat.round(&mut |_| false);
        assert!(chat.turns.iter().all(|turn| turn.tokens.len() == round));
        assert_eq!(chat.decoder.is_in_flight(), (2..30).contains(&round), "{round}");
    }
    assert!(!chat.decoder.is_busy());
}

#[test]
fn a_long_prompt_stalls_neither_a_reply_nor_a_short_prompt() {
    let mut chat = chat();
    let requests = [lasting(&tokens(1, 5), 60), request(&tokens(2, 1000)), request(&tokens(3, 12))];
    let wanted = chat.alone(&requests);
    chat.submit(&requests[0]);
    chat.run_until(|chat| chat.turns[0].tokens.len() == 3);
    requests[1..].iter().for_each(|request| chat.submit(request));
    for streamed in 4..20 {
        chat.round(&mut |_| false);
        assert_eq!(chat.turns[0].tokens.len(), streamed);
    }
    assert!(chat.turns[1].tokens.is_empty() && chat.turns[2].ending.is_some());
    assert_eq!(replies(&chat.collect()), wanted);
}

#[test]
fn a_common_prefix_is_prefilled_once_and_each_conversation_keeps_its_own_rest() {
    let (mut chat, system) = (chat(), tokens(1, 300));
    let prompts = [2, 3, 4].map(|seed| [system.clone(), tokens(seed, 40)].concat());
    let requests = prompts.each_ref().map(|prompt| request(prompt));
    let wanted = chat.alone(&requests);
    let turns = chat.together(&requests);
    assert_eq!(replies(&turns), wanted);
    assert_eq!(
        turns.iter().map(|turn| turn.stats.cached_tokens).collect::<Vec<_>>(),
        [0, 300, 300]
    );

    for (prompt, turn) in prompts.iter().zip(turns) {
        let next = request(&[prompt, &turn.tokens, &[7][..]].concat());
        assert_eq!(chat.ask(&next).stats.cached_tokens, 340 + REPLY - 1);
    }
    assert_eq!(chat.decoder.shelf.0.len(), 3);
}

#[test]
fn a_throw_fails_the_requests_in_its_step_once_and_no_others() {
    fn check<B: Backend>() {
        let mut chat = Chat::<B>::open(Tiny::new().write().path());
        let [first, second, waiting] = [1, 2, 3].map(|seed| tokens(seed, 8));
        let wanted = chat.alone(&[request(&waiting)]);
        // There is memory for two.
        chat.decoder.limit_caches(2 * chat.decoder.backend.cache_bytes(8 + REPLY + 16));
        for (earlier, kind) in DECODE_FAULTS.into_iter().enumerate() {
            let turns = chat.together(&[
                request(&first),
                drilled(&second, kind, 3, false),
                request(&waiting),
            ]);
            assert!(turns[0].error() == turns[1].error() && chat.failures == earlier + 1);
            assert_eq!(replies(&turns[2..]), wanted, "{kind:?}");
        }
    }
    check::<CpuBackend>();
    check::<PortableBackend>();
}

#[test]
fn replies_that_outgrow_the_memory_take_turns_and_lose_nothing() {
    let mut chat = chat();
    let requests = [1, 2, 3].map(|seed| lasting(&tokens(seed, 200), 330));
    let wanted = chat.alone(&requests);
    let budget = chat.decoder.backend.cache_bytes(1024);
    chat.decoder.limit_caches(budget);
    let weights = chat.decoder.bytes_outside_mlx();
    requests.iter().for_each(|request| chat.submit(request));
    let mut was_sent_back = false;
    while chat.decoder.is_busy() {
        chat.round(&mut |_| false);
        was_sent_back |= chat.decoder.waiting.iter().any(|job| job.tokens.len() > 200);
        assert!(chat.decoder.bytes_outside_mlx() - weights <= budget);
    }
    assert!(was_sent_back);
    assert_eq!(replies(&chat.collect()), wanted);
}

#[test]
fn a_stop_ends_a_waiting_request_while_the_running_one_goes_on() {
    let mut chat = chat();
    chat.decoder.limit_caches(0);
    [1, 2].into_iter().for_each(|seed| chat.submit(&lasting(&tokens(seed, 5), 50)));
    chat.run_until(|chat| chat.turns[0].tokens.len() == 5);
    chat.turns[1].cancel();
    chat.run_until(|chat| chat.turns[1].ending.is_some());
    assert!(chat.turns[1].reason() == FinishReason::Cancelled && chat.turns[0].tokens.len() < 8);
    assert_eq!(chat.collect()[0].tokens.len(), 50);
}

#[test]
fn the_shelf_is_bounded_and_holds_one_of_the_apps_chats() {
    let (mut chat, files) = (chat(), tempfile::tempdir().unwrap());
    for seed in 0..3 {
        let kv_file = Some(files.path().join(seed.to_string()));
        chat.ask(&Request { kv_file, ..request(&tokens(seed, 40)) });
    }
    assert_eq!(chat.decoder.shelf.0.len(), 1);
    (10..30).for_each(|seed| _ = chat.ask(&request(&tokens(seed, 40))));
    assert_eq!(chat.decoder.shelf.0.len(), 16);
}
