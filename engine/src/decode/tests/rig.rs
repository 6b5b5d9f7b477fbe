//! Drives a decoder as the engine thread does.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use kernels::Isa;
use prompt::{ChatFormat, ModelConfig};
use protocol::{
    Event, Failure, Fault, FaultKind, FinishReason, Input, Message, ModelSpec, Request, RequestId,
    Role, Sampling, Stats,
};

use crate::{
    backend::Backend,
    decode::{Decoder, Generate, Preparer, Ticket},
    report::{Outbox, Report},
    testing::{load, options, text, tokens},
};

pub const PROMPT: usize = 20;
pub const REPLY: usize = 9;
pub const DECODE_FAULTS: [FaultKind; 5] =
    [FaultKind::Build, FaultKind::Schedule, FaultKind::Eval, FaultKind::Readback, FaultKind::Panic];

pub struct Chat<B: Backend> {
    pub decoder: Decoder<B>,
    pub preparer: Preparer,
    pub context: usize,
    pub reading_ahead: bool,
    pub looks_ahead: bool,
    /// Of the requests that have been submitted and not collected.
    pub turns: Vec<Turn>,
    /// What the guard would have counted.
    pub failures: usize,
}

pub struct Turn {
    id: RequestId,
    cancel: Arc<AtomicBool>,
    pub ending: Option<Result<FinishReason, Failure>>,
    pub stats: Stats,
    pub tokens: Vec<u32>,
    pub text: String,
    pub warnings: Vec<String>,
}

impl Turn {
    #[track_caller]
    pub fn reason(&self) -> FinishReason {
        self.ending.clone().unwrap().unwrap()
    }

    #[track_caller]
    pub fn error(&self) -> Failure {
        self.ending.clone().unwrap().unwrap_err()
    }

    pub fn cancel(&self) {
        self.cancel.store(true, Ordering::Relaxed);
    }
}

/// Sampled and penalized, so that a reply depends on every position and on the unread token.
pub fn request(prompt: &[u32]) -> Request {
    let input =
        Input::Chat { messages: vec![Message::new(Role::User, text(prompt))], reasoning: None };
    let sampling = Sampling {
        temperature: Some(0.2),
        repetition_penalty: Some(1.3),
        seed: Some(5),
        ..Default::default()
    };
    Request { sampling, max_tokens: Some(REPLY), ..Request::new(ModelSpec::default(), input) }
}

pub fn drilled(
    prompt: &[u32],
    kind: impl Into<Option<FaultKind>>,
    step: usize,
    cleanup: bool,
) -> Request {
    Request { fault: Some(Fault { kind: kind.into(), step, cleanup }), ..request(prompt) }
}

pub fn replies(turns: &[Turn]) -> Vec<Vec<u32>> {
    turns.iter().map(|turn| turn.tokens.clone()).collect()
}

pub fn preparer(folder: &Path) -> Preparer {
    Preparer::new(ChatFormat::open(folder).unwrap(), ModelConfig::read(folder).unwrap().vocabulary)
}

impl<B: Backend> Chat<B> {
    pub fn open(folder: &Path) -> Self {
        let bits = if B::FAILURE_SPARES_CACHE { 8 } else { 16 };
        let options = options(Isa::best(), 2);
        Self {
            decoder: Decoder::new(load(folder, bits, &options).unwrap(), options),
            preparer: preparer(folder),
            context: 2048,
            reading_ahead: false,
            looks_ahead: true,
            turns: Vec::new(),
            failures: 0,
        }
    }

    pub fn submit(&mut self, request: &Request) {
        let (id, cancel) = (RequestId::fresh(), Arc::<AtomicBool>::default());
        let ticket = Ticket {
            request: Box::new(Request { id, ..request.clone() }),
            cancel: Arc::clone(&cancel),
            reading_ahead: self.reading_ahead,
            arrived: Instant::now(),
        };
        let job = self.preparer.prepare(ticket, self.context);
        let ending =
            job.map(|job| self.decoder.submit(job)).err().map(|error| Err(error.failure()));
        let (stats, tokens, text, warnings) = Default::default();
        self.turns.push(Turn { id, cancel, ending, stats, tokens, text, warnings });
    }

    /// One round of the engine's loop. A request is cancelled at the event that `stop_at` chooses.
    pub fn round(&mut self, stop_at: &mut dyn FnMut(&Event) -> bool) {
        let mut out = Outbox::default();
        self.decoder.retire(&mut out);
        self.decoder.admit(&mut out);
        self.hear(&mut out, stop_at);
        self.decoder.step(self.looks_ahead, &mut out);
        self.hear(&mut out, stop_at);
        self.decoder.retire(&mut out);
        self.decoder.save(&mut out);
        self.hear(&mut out, stop_at);
    }

    fn hear(&mut self, out: &mut Outbox, stop_at: &mut dyn FnMut(&Event) -> bool) {
        for report in out.0.drain(..) {
            match report {
                Report::Event(event) => {
                    let turn = self.open_turn(event.request().unwrap());
                    turn.cancel.fetch_or(stop_at(&event), Ordering::Relaxed);
                    match event {
                        Event::Token { token, .. } => turn.tokens.push(token),
                        Event::Text { text, .. } => turn.text += &text,
                        Event::Finished { reason, stats, .. } => {
                            (turn.ending, turn.stats) = (Some(Ok(reason)), stats);
                        }
                        _ => {}
                    }
                }
                Report::Failed { requests, failure, broken } => {
                    assert!(!broken);
                    self.failures += 1;
                    for (id, stats) in requests {
                        let turn = self.open_turn(id);
                        (turn.ending, turn.stats) = (Some(Err(failure.clone())), stats);
                    }
                }
                Report::Warning(Some(id), text) => self.open_turn(id).warnings.push(text),
                Report::Warning(None, _) | Report::Saving(_) => {}
            }
        }
    }

    fn open_turn(&mut self, id: RequestId) -> &mut Turn {
        let turn = self.turns.iter_mut().find(|turn| turn.id == id && turn.ending.is_none());
        turn.expect("nothing follows a request's last event")
    }

    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            assert!(self.decoder.is_busy());
            self.round(&mut |_| false);
        }
    }

    /// Runs every request to its end.
    pub fn collect(&mut self) -> Vec<Turn> {
        self.run_until(|chat| !chat.decoder.is_busy());
        std::mem::take(&mut self.turns)
    }

    pub fn together(&mut self, requests: &[Request]) -> Vec<Turn> {
        requests.iter().for_each(|request| self.submit(request));
        self.collect()
    }

    pub fn ask_until(
        &mut self,
        request: &Request,
        mut stop_at: impl FnMut(&Event) -> bool,
    ) -> Turn {
        self.submit(request);
        while self.decoder.is_busy() {
            self.round(&mut stop_at);
        }
        self.turns.pop().unwrap()
    }

    pub fn ask(&mut self, request: &Request) -> Turn {
        self.ask_until(request, |_| false)
    }

    pub fn forget(&mut self) {
        self.decoder.shelf.clear();
    }

    pub fn cold(&mut self, request: &Request) -> Turn {
        self.forget();
        self.ask(request)
    }

    /// The tokens of each request when it has the engine to itself, which is left with no cache.
    pub fn alone(&mut self, requests: &[Request]) -> Vec<Vec<u32>> {
        let replies = requests.iter().map(|request| self.cold(request).tokens).collect();
        self.forget();
        replies
    }

    /// The positions that the last request has left in its cache.
    pub fn held(&self) -> usize {
        self.decoder.shelf.positions().last().unwrap_or(0)
    }

    /// Every layer holds `positions`, the next turn reuses them all, and it equals a cold run.
    #[track_caller]
    pub fn assert_goes_on_from(&mut self, history: &[&[u32]], positions: usize, case: &str) {
        assert_eq!(self.held(), positions, "{case}");
        let mut lengths = self.decoder.shelf.0.last().into_iter().flat_map(|k| k.cache.lengths());
        assert!(lengths.all(|length| length == positions), "{case}");
        drop(lengths);
        let next = request(&[history.concat(), tokens(9, 4)].concat());
        let warm = self.ask(&next);
        assert_eq!(warm.stats.cached_tokens, positions, "{case}");
        assert_eq!(warm.tokens.len(), REPLY, "{case}");
        assert_eq!(warm.tokens, self.cold(&next).tokens, "{case}");
        self.forget();
    }
}
