//! Penalties and biases.

use std::collections::HashSet;

use protocol::{Draft, Steering};

use super::*;

fn steered(steering: Steering) -> Request {
    let sampling = Sampling { temperature: Some(0.0), ..Sampling::default() };
    Request { steering, sampling, max_tokens: Some(12), ..request(&tokens(1, 6).repeat(3)) }
}

/// Only these two tokens are in reach, and the model's own logits still count.
fn pair() -> Vec<(u32, f32)> {
    vec![(3, 100.0), (4, 90.0)]
}

#[test]
fn penalties_and_biases_give_the_same_tokens_on_both_forms_and_with_drafts() {
    let folder = Tiny::new().write();
    let mut kernels = Chat::<CpuBackend>::open(folder.path());
    let mut portable = Chat::<PortableBackend>::open(folder.path());
    kernels.decoder.drafter.insist_on(4);
    let mut reply = |presence_penalty, frequency_penalty, logit_bias| {
        let request = steered(Steering { presence_penalty, frequency_penalty, logit_bias });
        let tokens = kernels.ask(&request).tokens;
        assert_eq!(
            tokens,
            kernels.ask(&Request { draft: Draft::Context, ..request.clone() }).tokens
        );
        assert_eq!(tokens, portable.ask(&request).tokens);
        tokens
    };
    assert_eq!(reply(0.0, 0.0, pair()), [3; 12]);
    // A lead of 10 outlasts one penalty of 2, and not one for each use.
    assert_eq!(reply(2.0, 0.0, pair()), [3; 12]);
    assert_eq!(HashSet::from_iter(reply(0.0, 2.0, pair())), HashSet::from([3, 4]));
}

#[test]
fn the_penalties_are_openais_formula_over_the_reply_alone() {
    let steering =
        Steering { presence_penalty: 0.5, frequency_penalty: -0.25, logit_bias: vec![(0, 7.0)] };
    let picker = crate::decode::sampling::Picker::new(Sampling::default(), &steering, 4).unwrap();
    let offsets = picker.offsets([2, 0, 2, 2].into_iter(), None).unwrap().unwrap();
    assert_eq!(offsets.try_to_vec::<f32>().unwrap(), [6.75, 0.0, 0.25, 0.0]);

    let mut chat = Chat::<CpuBackend>::open(Tiny::new().write().path());
    let plain = chat.ask(&steered(Steering::default())).tokens;
    let drawn_to_itself = Steering { presence_penalty: -2.0, frequency_penalty: -2.0, ..steering };
    let repeated =
        chat.ask(&steered(Steering { logit_bias: Vec::new(), ..drawn_to_itself })).tokens;
    assert!(repeated[0] == plain[0] && repeated[10] == repeated[11]);
    let banned = Steering { logit_bias: vec![(plain[0], -100.0)], ..Steering::default() };
    assert!(!chat.ask(&steered(banned)).tokens.contains(&plain[0]));
}

#[test]
fn a_value_out_of_range_is_refused_by_name() {
    let mut chat = Chat::<CpuBackend>::open(Tiny::new().write().path());
    let plain = Steering::default;
    for (steering, name) in [
        (Steering { presence_penalty: 2.5, ..plain() }, "presence_penalty"),
        (Steering { frequency_penalty: f32::NAN, ..plain() }, "frequency_penalty"),
        (Steering { logit_bias: vec![(1, 101.0)], ..plain() }, "logit_bias"),
        (Steering { logit_bias: vec![(1001, 1.0)], ..plain() }, "logit_bias"),
    ] {
        let failure = chat.ask(&steered(steering)).error();
        assert_eq!((failure.kind, failure.setting.as_deref()), (FailureKind::BadInput, Some(name)));
    }
}
