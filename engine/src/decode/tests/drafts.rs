use protocol::Draft;

use super::*;

const LONG: usize = 60;

fn drafted(prompt: &[u32], draft: Draft) -> Request {
    Request { draft, max_tokens: Some(LONG), ..request(prompt) }
}

/// Copies of a phrase, so that there is something to copy from.
fn repetitive() -> Vec<u32> {
    tokens(1, 7).repeat(4)
}

#[test]
fn drafts_never_change_a_reply() {
    let folder = Tiny::new().write();
    let mut chat = Chat::<CpuBackend>::open(folder.path());
    let samplings = [
        request(&[]).sampling,
        Sampling { temperature: Some(0.0), ..Default::default() },
        Sampling {
            temperature: Some(1.0),
            top_p: Some(0.9),
            top_k: Some(50),
            seed: Some(3),
            ..Default::default()
        },
    ];
    // The model at 4 bits guesses right about half of the time.
    let drafts =
        [Draft::Model(folder.path().into()), Draft::Context, Draft::Model("no such folder".into())];
    for sampling in samplings {
        for prompt in [repetitive(), tokens(2, 400)] {
            let plain = chat.cold(&Request { sampling, ..drafted(&prompt, Draft::None) });
            assert_eq!(plain.stats.draft_gain, None);
            for (draft, guesses) in
                drafts.iter().flat_map(|draft| [1, 4, 15].map(|guesses| (draft, guesses)))
            {
                chat.decoder.drafter.insist_on(guesses);
                let turn = chat.ask(&Request { sampling, ..drafted(&prompt, draft.clone()) });
                assert_eq!(
                    (turn.reason(), &turn.tokens),
                    (FinishReason::Length, &plain.tokens),
                    "{draft:?} {guesses}"
                );
                assert!(turn.stats.draft_gain.is_some() || *draft != drafts[0]);
                assert_eq!(chat.held(), prompt.len() + LONG - 1);
            }
        }
    }
}

#[test]
fn left_to_the_clock_drafts_change_nothing_either() {
    let folder = Tiny::new().write();
    let mut chat = Chat::<CpuBackend>::open(folder.path());
    let long = |draft| Request { max_tokens: Some(400), ..drafted(&repetitive(), draft) };
    let want = chat.ask(&long(Draft::None)).tokens;
    for draft in [Draft::Context, Draft::Model(folder.path().into())] {
        assert_eq!(chat.ask(&long(draft)).tokens, want);
    }
}

#[test]
fn whatever_ends_a_reply_in_mid_draft_leaves_only_accepted_tokens_in_the_cache() {
    let (folder, prompt) = (Tiny::new().write(), tokens(3, PROMPT));
    let mut chat = Chat::<CpuBackend>::open(folder.path());
    let base = drafted(&prompt, Draft::Model(folder.path().into()));
    let whole = chat.ask(&drafted(&prompt, Draft::None)).tokens;
    chat.decoder.drafter.insist_on(4);
    let mut check = |request: Request, stop_at: Option<u32>| {
        let turn = chat.ask_until(
            &request,
            |event| matches!(event, Event::Token { token, .. } if Some(*token) == stop_at),
        );
        let case = format!("{:?} {:?} {stop_at:?}", request.fault, request.stop);
        assert!(whole.starts_with(&turn.tokens) && turn.tokens.len() < LONG, "{case}");
        assert_eq!(matches!(turn.ending, Some(Err(_))), request.fault.is_some(), "{case}");
        let accepted = &turn.tokens[..turn.text.chars().count()];
        let held = chat.held();
        assert!((PROMPT + accepted.len() - 1..=PROMPT + accepted.len()).contains(&held), "{case}");
        chat.assert_goes_on_from(&[&prompt, accepted], held, &case);
    };
    for step in 1..14 {
        for kind in DECODE_FAULTS {
            check(
                Request {
                    fault: Some(Fault { kind: Some(kind), step, cleanup: false }),
                    ..base.clone()
                },
                None,
            );
        }
        check(Request { stop: vec![text(&whole[step..=step])], ..base.clone() }, None);
        check(Request { max_tokens: Some(step), ..base.clone() }, None);
        check(base.clone(), Some(whole[step]));
    }
}

#[test]
fn the_portable_form_checks_drafts_too() {
    let folder = Tiny::new().write();
    let mut chat = Chat::<PortableBackend>::open(folder.path());
    let want = chat.ask(&request(&repetitive())).tokens;
    chat.decoder.drafter.insist_on(3);
    let turn =
        chat.ask(&Request { draft: Draft::Model(folder.path().into()), ..request(&repetitive()) });
    assert!(turn.stats.draft_gain.is_some());
    // On a GPU the kernel depends on the row count, so replies may part at a near-tie.
    assert!(turn.tokens == want || mlx_bridge::runtime::try_has_gpu().unwrap());
}
