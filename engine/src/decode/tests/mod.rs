mod batches;
mod drafts;
mod families;
mod reuse;
mod rig;
mod steering;

use std::fs;

use protocol::{
    Event, FailureKind, Fault, FaultKind, FinishReason, Input, Message, Request, Role, Sampling,
};

use self::rig::*;
use crate::{
    backend::{Backend, cpu::CpuBackend, portable::PortableBackend},
    testing::{Tiny, text, tokens},
};

/// Runs a test on the kernels and on the portable form.
macro_rules! on_both_forms {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn on_the_kernels() {
                super::$test::<super::CpuBackend>();
            }

            #[test]
            fn in_the_portable_form() {
                super::$test::<super::PortableBackend>();
            }
        }
    )*};
}
on_both_forms!(
    a_fault_in_decode_rolls_back,
    a_fault_in_prefill_rolls_back,
    each_way_to_end_rolls_back,
    the_first_cause_wins
);

fn a_fault_in_decode_rolls_back<B: Backend>() {
    let (mut chat, prompt) = (Chat::<B>::open(Tiny::new().write().path()), tokens(1, PROMPT));
    let whole = chat.ask(&request(&prompt)).tokens;
    chat.forget();
    for kind in DECODE_FAULTS {
        for step in [0, 3, REPLY - 2] {
            let case = format!("{kind:?} at step {step}");
            let turn = chat.ask(&drilled(&prompt, kind, step, false));
            assert!(
                turn.error().message.ends_with(&format!("fault drill: {kind:?}").to_lowercase()),
                "{case}"
            );
            assert!(turn.warnings.iter().any(|text| text.contains(", at:\n")), "{case}");

            // Step n is built before token n is read, and its failure on the worker can overtake that read.
            let read = turn.tokens.len();
            let (before_build, before_read) = (step.max(1), step + 1);
            match kind {
                FaultKind::Readback => assert_eq!(read, before_read, "{case}"),
                FaultKind::Eval => assert!(read == before_read || read == before_build, "{case}"),
                _ => assert_eq!(read, before_build, "{case}"),
            }
            assert_eq!(
                (&turn.tokens[..], &*turn.text),
                (&whole[..read], &*text(&whole[..read])),
                "{case}"
            );

            let kept = match kind {
                FaultKind::Build => PROMPT + step,
                _ if B::FAILURE_SPARES_CACHE => PROMPT + read - 1,
                _ => 0,
            };
            chat.assert_goes_on_from(&[&prompt, &turn.tokens], kept, &case);
        }
    }
}

fn a_fault_in_prefill_rolls_back<B: Backend>() {
    let mut chat = Chat::<B>::open(Tiny::new().write().path());
    // The portable form's chunks are long, and slow on a CPU.
    let chunks = if B::FAILURE_SPARES_CACHE { 3 } else { 1 };
    let prompt = tokens(2, (chunks - 1) * B::PREFILL_CHUNK + 10);
    for chunk in 0..chunks {
        let turn = chat.ask(&drilled(&prompt, FaultKind::Prefill, chunk, false));
        assert!(turn.error().message.ends_with("fault drill: prefill") && turn.tokens.is_empty());
        chat.assert_goes_on_from(
            &[&prompt],
            chunk * B::PREFILL_CHUNK,
            &format!("fault in chunk {chunk}"),
        );

        let in_chunk = |event: &Event| matches!(event, Event::Prefill { done, .. } if *done == chunk * B::PREFILL_CHUNK);
        let turn = chat.ask_until(&request(&prompt), in_chunk);
        assert!(turn.reason() == FinishReason::Cancelled && turn.tokens.is_empty());
        chat.assert_goes_on_from(
            &[&prompt],
            chunk * B::PREFILL_CHUNK,
            &format!("stop in chunk {chunk}"),
        );
    }
}

fn each_way_to_end_rolls_back<B: Backend>() {
    let (folder, prompt) = (Tiny::new().write(), tokens(3, PROMPT));
    let mut chat = Chat::<B>::open(folder.path());
    let whole = chat.ask(&request(&prompt)).tokens;
    chat.forget();
    for index in [0, 1, 4, REPLY - 2, REPLY - 1] {
        let (before, through) = (&whole[..index], &whole[..=index]);

        let turn = chat.ask(&Request { max_tokens: Some(index + 1), ..request(&prompt) });
        assert_eq!((turn.reason(), &turn.tokens[..]), (FinishReason::Length, through));
        chat.assert_goes_on_from(&[&prompt, through], PROMPT + index, &format!("limit at {index}"));

        let at_token =
            |event: &Event| matches!(event, Event::Token { token, .. } if *token == whole[index]);
        let turn = chat.ask_until(&Request { max_tokens: None, ..request(&prompt) }, at_token);
        assert_eq!((turn.reason(), &turn.tokens[..]), (FinishReason::Cancelled, through));
        // The lookahead step has fed the last token, unless the stop came before priming.
        chat.assert_goes_on_from(
            &[&prompt, through],
            PROMPT + index + usize::from(index > 0),
            &format!("stop at {index}"),
        );

        let turn =
            chat.ask(&Request { stop: vec![text(&whole[index..=index])], ..request(&prompt) });
        assert_eq!((turn.reason(), &*turn.text), (FinishReason::Stop, &*text(before)));
        chat.assert_goes_on_from(
            &[&prompt, before],
            PROMPT + index,
            &format!("stop string at {index}"),
        );

        let generation = folder.path().join("generation_config.json");
        fs::write(&generation, format!(r#"{{"eos_token_id": [1000, {}]}}"#, whole[index])).unwrap();
        let endless = std::mem::replace(&mut chat.preparer, preparer(folder.path()));
        let turn = chat.ask(&request(&prompt));
        assert_eq!(
            (turn.reason(), &turn.tokens[..], &*turn.text),
            (FinishReason::Stop, before, &*text(before))
        );
        chat.preparer = endless;
        chat.assert_goes_on_from(
            &[&prompt, before],
            PROMPT + index,
            &format!("end token at {index}"),
        );
    }
}

fn the_first_cause_wins<B: Backend>() {
    let (mut chat, prompt) = (Chat::<B>::open(Tiny::new().write().path()), tokens(4, PROMPT));
    let kept =
        |turn: &Turn| if B::FAILURE_SPARES_CACHE { PROMPT + turn.tokens.len() - 1 } else { 0 };

    let turn = chat.ask(&drilled(&prompt, FaultKind::Eval, 2, true));
    assert!(turn.error().message.ends_with("fault drill: eval"));
    assert!(turn.warnings.iter().any(|text| text.ends_with("fault drill: cleanup")));
    chat.assert_goes_on_from(&[&prompt, &turn.tokens], kept(&turn), "eval and cleanup");

    let turn = chat.ask(&drilled(&prompt, None, 0, true));
    assert!(turn.error().message.ends_with("fault drill: cleanup") && turn.tokens.len() == REPLY);
    chat.assert_goes_on_from(&[&prompt, &turn.tokens], kept(&turn), "cleanup");

    // The speculative step fails after the reply has ended, and must not poison the next one.
    let stop = vec![text(&turn.tokens[3..4])];
    let turn = chat.ask(&Request { stop, ..drilled(&prompt, FaultKind::Eval, 3, false) });
    assert!(turn.error().message.ends_with("fault drill: eval"));
    let accepted = &turn.tokens[..3];
    chat.assert_goes_on_from(&[&prompt, accepted], kept(&turn), "eval in the speculative step");
}

#[test]
fn an_edit_reuses_the_cache_up_to_the_first_difference() {
    let mut chat = Chat::<CpuBackend>::open(Tiny::new().write().path());
    let prompt = tokens(5, 300);
    chat.ask(&request(&prompt));
    for (common, edited) in [
        (299, prompt.clone()),
        (270, [&prompt[..270], &[7, 8]].concat()),
        (9, prompt[..10].to_vec()),
    ] {
        let warm = chat.ask(&request(&edited));
        assert_eq!(warm.stats.cached_tokens, common);
        assert_eq!(warm.tokens, chat.cold(&request(&edited)).tokens);
    }
}

#[test]
fn lookahead_gives_the_tokens_that_one_step_at_a_time_does() {
    let mut chat = Chat::<CpuBackend>::open(Tiny::new().write().path());
    let mut sequence = tokens(6, 70);
    for token in chat.ask(&Request { max_tokens: Some(30), ..request(&sequence) }).tokens {
        assert_eq!(
            chat.cold(&Request { max_tokens: Some(1), ..request(&sequence) }).tokens,
            [token]
        );
        sequence.push(token);
    }
    assert_eq!(sequence.len(), 100);
}

#[test]
fn replies_vary_unless_they_are_seeded() {
    let mut chat = Chat::<CpuBackend>::open(Tiny::new().write().path());
    let mut reply = |seed| {
        let sampling = Sampling { temperature: Some(1.0), seed, ..Default::default() };
        chat.ask(&Request { sampling, ..request(&[1, 2]) }).tokens
    };
    assert_eq!((0..5).map(|_| reply(None)).collect::<std::collections::BTreeSet<_>>().len(), 5);
    assert_eq!(reply(Some(7)), reply(Some(7)));
}

#[test]
fn a_reply_ends_where_the_context_does_and_bad_input_is_refused() {
    let mut chat = Chat { context: 32, ..Chat::<CpuBackend>::open(Tiny::new().write().path()) };
    let raw = |tokens: Vec<u32>| Request {
        input: Input::Tokens(tokens),
        max_tokens: None,
        ..request(&[])
    };
    let turn = chat.ask(&raw(tokens(7, 20)));
    assert_eq!((turn.reason(), turn.tokens.len()), (FinishReason::Length, 12));
    assert!(chat.ask(&Request { max_tokens: Some(0), ..raw(vec![1]) }).tokens.is_empty());

    assert_eq!(chat.ask(&raw(tokens(7, 32))).error().kind, FailureKind::TooLong);
    assert_eq!(chat.ask(&raw(vec![])).error().kind, FailureKind::BadInput);
    assert_eq!(chat.ask(&raw(vec![5000])).error().kind, FailureKind::Model);
    let sampling = Sampling { temperature: Some(f32::NAN), ..Default::default() };
    assert_eq!(chat.ask(&Request { sampling, ..raw(vec![1]) }).error().kind, FailureKind::BadInput);
}

#[test]
fn a_chat_beyond_the_context_loses_its_oldest_turns_unless_they_must_be_kept() {
    let mut chat = Chat { context: 256, ..Chat::<CpuBackend>::open(Tiny::new().write().path()) };
    let roles = [Role::System].into_iter().chain([Role::User, Role::Assistant].into_iter().cycle());
    let messages: Vec<Message> = (0..10)
        .zip(roles)
        .map(|(seed, role)| Message::new(role, text(&tokens(seed, 40))))
        .collect();
    let asking = |messages: Vec<Message>| Request {
        input: Input::Chat { messages, reasoning: None },
        ..request(&[])
    };
    let mut dropped = 0;
    let turn = chat.ask_until(&asking(messages.clone()), |event| {
        if let Event::Started { prompt, .. } = event {
            dropped = prompt.dropped_messages;
        }
        false
    });
    assert!(dropped > 0 && dropped % 2 == 0);
    let rest = [&messages[..1], &messages[1 + dropped..]].concat();
    assert_eq!(turn.tokens, chat.cold(&Request { keep_messages: true, ..asking(rest) }).tokens);
    let refused = chat.ask(&Request { keep_messages: true, ..asking(messages) });
    assert_eq!(refused.error().kind, FailureKind::TooLong);
}

#[test]
fn the_narrowest_filters_leave_the_best_token() {
    let mut chat = Chat::<CpuBackend>::open(Tiny::new().write().path());
    let mut reply = |sampling| chat.ask(&Request { sampling, ..request(&[1, 2]) }).tokens;
    let warm = Sampling { temperature: Some(1.0), ..Sampling::default() };
    let best = reply(Sampling { temperature: Some(0.0), ..warm });
    assert_eq!(reply(Sampling { top_k: Some(1), top_p: Some(0.5), ..warm }), best);
    assert_eq!(reply(Sampling { top_p: Some(0.0), min_p: Some(1.0), ..warm }), best);
}

#[test]
fn nan_logits_are_an_error() {
    let mut tiny = Tiny::new();
    let weight = tiny.tensors.get_mut("model.layers.1.self_attn.k_proj.weight").unwrap();
    weight.bytes[..2].fill(u8::MAX);
    let folder = tiny.write();
    let request = request(&[1, 2, 3]);
    for turn in [
        Chat::<CpuBackend>::open(folder.path()).ask(&request),
        Chat::<PortableBackend>::open(folder.path()).ask(&request),
    ] {
        assert!(turn.error().message.contains("NaN") && turn.tokens.is_empty());
    }
}
