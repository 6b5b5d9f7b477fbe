//! Every way to roll back and to reuse a cache, on each architecture: plain, sliding and recurrent.

use std::path::Path;

use prompt::{ModelConfig, model::Layer};
use protocol::Draft;

use super::*;
use crate::testing::families;

/// By then a sliding ring has let pages go.
const WRAPPED: usize = 830;
/// A recurrent state is kept at a block's end, some tokens before the prompt's.
const RECURRENT_SLACK: usize = 24;
/// The reply's tokens that the next turn keeps.
const KEPT: usize = 3;

/// One chat, and the replies that an empty cache gives it.
struct Case<B: Backend> {
    name: String,
    chat: Chat<B>,
    is_recurrent: bool,
    prompt: Vec<u32>,
    reply: Vec<u32>,
    /// Goes on from the reply's first tokens in a way of its own, so that a stale position would show.
    next: Vec<u32>,
    next_reply: Vec<u32>,
}

impl<B: Backend> Case<B> {
    fn new(family: &str, folder: &Path, length: usize) -> Self {
        let layers = ModelConfig::read(folder).unwrap().graph.layers;
        let is_recurrent = layers.iter().any(|layer| matches!(layer, Layer::Recurrent { .. }));
        let (mut chat, prompt) = (Chat::<B>::open(folder), tokens(1, length));
        chat.looks_ahead = false;
        let reply = chat.cold(&request(&prompt)).tokens;
        let next = [&prompt, &reply[..KEPT], &tokens(9, 4)].concat();
        let next_reply = chat.cold(&request(&next)).tokens;
        chat.looks_ahead = true;
        let name = format!("{family} after {length} tokens");
        Self { name, chat, is_recurrent, prompt, reply, next, next_reply }
    }

    /// After a reply to the prompt has ended somehow, the next turn is right and prefills little.
    #[track_caller]
    fn assert_recovers(&mut self, ended: Turn, how: &str) {
        let case = format!("{}, {how}", self.name);
        assert!(self.reply.starts_with(&ended.tokens) && !ended.tokens.is_empty(), "{case}");
        let turn = self.chat.ask(&request(&self.next));
        assert_eq!(turn.tokens, self.next_reply, "{case}");
        let is_lost = !B::FAILURE_SPARES_CACHE && matches!(ended.ending, Some(Err(_)));
        let least = self.prompt.len() - if self.is_recurrent { RECURRENT_SLACK } else { 0 };
        assert!(is_lost || turn.stats.cached_tokens >= least, "{case}: {:?}", turn.stats);
    }

    fn endings(&mut self, draft: &Draft) {
        let base = Request { draft: draft.clone(), ..request(&self.prompt) };
        let whole = self.chat.ask(&base);
        assert_eq!(whole.tokens, self.reply, "{}", self.name);
        assert_eq!(whole.stats.draft_gain.is_some(), *draft != Draft::None, "{}", self.name);
        self.assert_recovers(whole, &format!("a rewritten reply, {draft:?}"));

        let mut seen = 0;
        let stopped = self.chat.ask_until(&base, |event| {
            seen += usize::from(matches!(event, Event::Token { .. }));
            seen == KEPT
        });
        self.assert_recovers(stopped, &format!("a stop, {draft:?}"));
        let stop = vec![text(&self.reply[KEPT..=KEPT])];
        let stopped = self.chat.ask(&Request { stop, ..base.clone() });
        self.assert_recovers(stopped, &format!("a stop string, {draft:?}"));
        for kind in DECODE_FAULTS {
            let fault = Some(Fault { kind: Some(kind), step: KEPT, cleanup: false });
            let failed = self.chat.ask(&Request { fault, ..base.clone() });
            assert!(failed.error().message.contains("fault drill"), "{}", self.name);
            self.assert_recovers(failed, &format!("{kind:?}, {draft:?}"));
        }
    }

    fn prefill_that_fails_or_is_stopped(&mut self) {
        let longer = [self.next.clone(), tokens(4, 40)].concat();
        assert!(self.chat.ask(&drilled(&longer, FaultKind::Prefill, 0, false)).tokens.is_empty());
        self.chat.ask_until(&request(&longer), |event| matches!(event, Event::Prefill { .. }));
        assert_eq!(self.chat.ask(&request(&self.next)).tokens, self.next_reply, "{}", self.name);
    }

    fn a_new_turn_prefills_only_itself(&mut self) {
        self.chat.ask(&request(&self.prompt));
        let turn = request(&[&self.prompt[..], &self.reply, &tokens(5, 6)].concat());
        let warm = self.chat.ask(&turn);
        assert_eq!(warm.stats.cached_tokens, self.prompt.len() + REPLY - 1, "{}", self.name);
        assert_eq!(warm.tokens, self.chat.cold(&turn).tokens, "{}", self.name);
    }

    /// Edits near the end and far from it share steps and prefixes with the chat that they came from.
    fn edits_in_a_batch(&mut self) {
        let edited = |kept: usize| request(&[&self.prompt[..kept], &tokens(6, 5)].concat());
        let length = self.prompt.len();
        let edits = [edited(length - 12), edited(length / 3)];
        let mut wanted = vec![self.reply.clone(), self.next_reply.clone()];
        wanted.extend(self.chat.alone(&edits));
        let requests = [&[request(&self.prompt), request(&self.next)], &edits[..]].concat();
        let turns = self.chat.together(&requests);
        assert_eq!(replies(&turns), wanted, "{}", self.name);
        let shared = turns[1].stats.cached_tokens;
        assert!(shared + RECURRENT_SLACK >= length, "{}: {shared}", self.name);
        for (request, want) in requests.iter().zip(&wanted).take(3) {
            assert_eq!(&self.chat.ask(request).tokens, want, "{}", self.name);
        }
    }

    fn its_file(&mut self, file: &Path) {
        let kept = |prompt: &[u32]| Request { kv_file: Some(file.into()), ..request(prompt) };
        self.chat.ask(&kept(&self.prompt));
        let reopened = self.chat.cold(&kept(&self.next));
        assert_eq!(reopened.tokens, self.next_reply, "{}", self.name);
        let restored = reopened.stats.cached_tokens;
        assert!(restored + RECURRENT_SLACK >= self.prompt.len(), "{}: {restored}", self.name);
    }
}

#[test]
fn on_the_kernels_every_family_goes_on_as_from_an_empty_cache() {
    for (family, tiny) in families() {
        let folder = tiny.write();
        let slides = ModelConfig::read(folder.path()).unwrap().graph.window.is_some();
        for length in [60].into_iter().chain(slides.then_some(WRAPPED)) {
            let mut case = Case::<CpuBackend>::new(family, folder.path(), length);
            case.endings(&Draft::None);
            case.chat.decoder.drafter.insist_on(3);
            case.endings(&Draft::Model(folder.path().into()));
            case.prefill_that_fails_or_is_stopped();
            case.a_new_turn_prefills_only_itself();
            case.edits_in_a_batch();
            case.its_file(&folder.path().join(format!("kv/{length}")));
        }
    }
}

#[test]
fn in_the_portable_form_each_kind_of_cache_does_too() {
    for family in ["gemma3", "qwen3_5", "lfm2"] {
        let folder = Tiny::family(family).write();
        let mut case = Case::<PortableBackend>::new(family, folder.path(), 40);
        case.endings(&Draft::None);
        case.a_new_turn_prefills_only_itself();
        case.edits_in_a_batch();
    }
}
