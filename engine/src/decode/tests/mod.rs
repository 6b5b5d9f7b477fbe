mod drafts;
mod reuse;

use std::{fs, path::Path, sync::atomic::Ordering};

use kernels::Isa;
use protocol::{Fault, FaultKind, Message, ModelSpec, Role, Sampling};

use super::*;
use crate::{
    backend::{cpu::CpuBackend, portable::PortableBackend},
    testing::{Tiny, load, options, text, tokens},
};

const PROMPT: usize = 20;
const REPLY: usize = 9;
const DECODE_FAULTS: [FaultKind; 5] =
    [FaultKind::Build, FaultKind::Schedule, FaultKind::Eval, FaultKind::Readback, FaultKind::Panic];

struct Chat<B: Backend> {
    decoder: Decoder<B>,
    format: ChatFormat,
    context: usize,
    reading_ahead: bool,
}

struct Turn {
    outcome: Outcome,
    tokens: Vec<u32>,
    text: String,
}

impl Turn {
    fn reason(&self) -> FinishReason {
        *self.outcome.ending.as_ref().unwrap()
    }

    fn error(&self) -> Failure {
        self.outcome.ending.as_ref().unwrap_err().failure()
    }
}

/// Sampled and penalized, so that a reply depends on every position and on the unread token.
fn request(prompt: &[u32]) -> Request {
    let model = ModelSpec::default();
    let input =
        Input::Chat { messages: vec![Message::new(Role::User, text(prompt))], reasoning: None };
    let sampling = Sampling {
        temperature: Some(0.2),
        repetition_penalty: Some(1.3),
        seed: Some(5),
        ..Default::default()
    };
    Request { sampling, max_tokens: Some(REPLY), ..Request::new(model, input) }
}

fn drilled(
    prompt: &[u32],
    kind: impl Into<Option<FaultKind>>,
    step: usize,
    cleanup: bool,
) -> Request {
    Request { fault: Some(Fault { kind: kind.into(), step, cleanup }), ..request(prompt) }
}

impl<B: Backend> Chat<B> {
    fn open(folder: &Path) -> Self {
        let bits = if B::FAILURE_SPARES_CACHE { 8 } else { 16 };
        let options = options(Isa::best(), 2);
        let decoder = Decoder::new(load(folder, bits, &options).unwrap(), options);
        Self {
            decoder,
            format: ChatFormat::open(folder).unwrap(),
            context: 2048,
            reading_ahead: false,
        }
    }

    fn forget(&mut self) {
        self.decoder.cache = self.decoder.backend.new_cache();
    }

    fn cold(&mut self, request: &Request) -> Turn {
        self.forget();
        self.ask(request)
    }

    fn ask(&mut self, request: &Request) -> Turn {
        self.ask_until(request, |_| false)
    }

    fn ask_until(&mut self, request: &Request, mut stop_at: impl FnMut(&Event) -> bool) -> Turn {
        let (cancel, mut tokens, mut text) =
            (Arc::new(AtomicBool::new(false)), Vec::new(), String::new());
        let emit = &mut |event| {
            cancel.fetch_or(stop_at(&event), Ordering::Relaxed);
            match event {
                Event::Token { token, .. } => tokens.push(token),
                Event::Text { text: piece, .. } => text += &piece,
                _ => {}
            }
        };
        let job = Job {
            request,
            format: &self.format,
            context: self.context,
            cancel: &cancel,
            emit,
            warn: &|_| {},
            reading_ahead: self.reading_ahead,
        };
        Turn { outcome: self.decoder.generate(job), tokens, text }
    }

    /// Every layer holds `positions`, the next turn reuses them all, and it equals a cold run.
    #[track_caller]
    fn assert_goes_on_from(&mut self, history: &[&[u32]], positions: usize, case: &str) {
        let lengths: Vec<usize> = self.decoder.cache.lengths().collect();
        assert_eq!(lengths, [positions; 3], "{case}");
        let next = request(&[history.concat(), tokens(9, 4)].concat());
        let warm = self.ask(&next);
        assert_eq!(warm.outcome.stats.cached_tokens, positions, "{case}");
        assert_eq!(warm.tokens.len(), REPLY, "{case}");
        assert_eq!(warm.tokens, self.cold(&next).tokens, "{case}");
        self.forget();
    }
}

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
            assert!(
                turn.outcome.ending.as_ref().unwrap_err().backtrace().is_some()
                    && !turn.outcome.broken,
                "{case}"
            );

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
        let endless = std::mem::replace(&mut chat.format, ChatFormat::open(folder.path()).unwrap());
        let turn = chat.ask(&request(&prompt));
        assert_eq!(
            (turn.reason(), &turn.tokens[..], &*turn.text),
            (FinishReason::Stop, before, &*text(before))
        );
        chat.format = endless;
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
    assert!(turn.outcome.later_errors.iter().any(|error| error.cause() == "fault drill: cleanup"));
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
        assert_eq!(warm.outcome.stats.cached_tokens, common);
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
