//! The caches of finished requests, kept for the requests that continue them or start like them.

use std::{io, path::PathBuf};

use super::{job::Job, run::Run};
use crate::{
    backend::{Backend, Cache},
    panics::contain,
    report::{Outbox, Report},
};

const MOST_KEPT: usize = 16;
/// Fewer tokens than this are no loss: a template's closing words, or a word that was typed again.
pub const FEW_TOKENS: usize = 16;
/// The last tokens of a prompt open the reply, and the next turn may have others there.
const REPLY_OPENING: usize = 4;

/// The one that was used longest ago comes first.
pub struct Shelf<B: Backend>(pub Vec<Kept<B>>);

pub struct Kept<B: Backend> {
    /// What the cache holds.
    pub tokens: Vec<u32>,
    pub cache: Cache<B::Kv>,
    prompt_tokens: usize,
    /// Whether it is one of the app's own chats, which have files.
    is_chat: bool,
    unsaved: Option<PathBuf>,
}

impl<B: Backend> Kept<B> {
    /// Whether `job`, which has `common` tokens of it, takes its place: as its next turn, as its retry,
    /// or as the app's latest chat.
    pub fn is_replaced_by(&self, job: &Job, common: usize) -> bool {
        self.tokens.len() - common < FEW_TOKENS
            || self.prompt_tokens <= common + REPLY_OPENING
            || (self.is_chat && job.kv_file.is_some())
    }
}

impl<B: Backend> Shelf<B> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|kept| kept.tokens.len())
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Of the app's own chats only the latest stays, so that browsing them does not fill the memory.
    pub fn put(&mut self, run: Run<B>, saves: bool) {
        let (held, prompt_tokens) = (run.position(), run.job.prompt_tokens());
        if held == 0 {
            return;
        }
        let (mut tokens, file) = (run.job.tokens, run.job.kv_file);
        tokens.truncate(held);
        let is_chat = file.is_some();
        self.0.retain(|old| !(is_chat && old.is_chat) && (old.is_chat || old.tokens != tokens));
        let unsaved = file.filter(|_| saves);
        self.0.push(Kept { tokens, cache: run.cache, prompt_tokens, is_chat, unsaved });
        self.0.drain(..self.0.len().saturating_sub(MOST_KEPT));
    }

    /// Drops the oldest until the rest take no more than `bytes`.
    pub fn shrink_to(&mut self, bytes: usize, backend: &B) {
        while self.positions().map(|held| backend.cache_bytes(held)).sum::<usize>() > bytes {
            self.0.remove(0);
        }
    }

    pub fn has_unsaved(&self) -> bool {
        self.0.iter().any(|kept| kept.unsaved.is_some())
    }

    pub fn save(&mut self, backend: &B, out: &mut Outbox) {
        for kept in &mut self.0 {
            let Some(file) = kept.unsaved.take() else { continue };
            let saved = contain(|| Ok(backend.save(&kept.cache, &kept.tokens, &file)));
            if let Err(error) = saved.unwrap_or_else(|panic| Err(io::Error::other(panic))) {
                out.warn(None, format!("the KV cache was not saved: {error}"));
            }
            out.0.push(Report::Saving(false));
        }
    }
}
