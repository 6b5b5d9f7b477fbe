//! From a request to its reply: the prompt, the decode loop, and the recovery that follows it.

mod drill;

mod recovery;
mod reply;
mod run;
mod sampling;
mod step;
#[cfg(test)]
mod tests;

use std::{
    path::Path,
    sync::{Arc, atomic::AtomicBool},
    time::Instant,
};

use prompt::ChatFormat;
use protocol::{Event, Failure, FailureKind, FinishReason, Input, PromptInfo, Request, Stats};

use self::{drill::Drill, recovery::Causes, reply::Reply, run::Run};
use crate::{
    Error, Result,
    backend::{Backend, Cache, LoadOptions},
    draft::Drafter,
    panics::contain,
};

/// A request, with what it needs from the engine thread.
pub struct Job<'a> {
    pub request: &'a Request,
    pub format: &'a ChatFormat,
    pub context: usize,
    pub cancel: &'a Arc<AtomicBool>,
    pub emit: &'a mut dyn FnMut(Event),
    /// Hears of what went wrong without failing the request.
    pub warn: &'a dyn Fn(String),
    /// Whether only to prefill.
    pub reading_ahead: bool,
}

pub struct Outcome {
    /// An error here is the first cause.
    pub ending: Result<FinishReason>,
    /// Cleanups that failed after it.
    pub later_errors: Vec<Error>,
    pub stats: Stats,
    /// Whether the backend failed its probe, so that only a new engine can go on.
    pub broken: bool,
}

/// A [`Decoder`] on any backend.
pub trait Generate {
    fn generate(&mut self, job: Job<'_>) -> Outcome;

    /// Memory that MLX's own figures leave out.
    fn bytes_outside_mlx(&self) -> usize;
}

/// A loaded model, and the sequence that it last worked on.
pub struct Decoder<B: Backend> {
    backend: B,
    cache: Cache<B::Kv>,
    /// The prompt and the accepted reply. Between requests the cache holds a prefix of them.
    tokens: Vec<u32>,
    drafter: Drafter<B>,
    options: LoadOptions,
}

impl<B: Backend> Decoder<B> {
    pub fn new(backend: B, options: LoadOptions) -> Self {
        Self {
            cache: backend.new_cache(),
            backend,
            tokens: Vec::new(),
            drafter: Drafter::new(),
            options,
        }
    }

    /// Makes `prompt` the sequence, and returns how much of it the cache holds, with what `file` adds.
    fn take_over(&mut self, prompt: Vec<u32>, file: Option<&Path>, cancel: &AtomicBool) -> usize {
        // The last token is always fed, for its logits.
        let reusable = &prompt[..prompt.len() - 1];
        let common = self.tokens.iter().zip(reusable).take_while(|(old, new)| old == new).count();
        self.cache.rollback(self.cache.checkpoint_within(common));
        if let Some(file) = file {
            self.backend.restore(&mut self.cache, reusable, file, cancel);
        }
        self.tokens = prompt;
        self.cache.checkpoint().position()
    }

    fn start<'a>(&'a mut self, job: Job<'a>) -> Result<Run<'a, B>> {
        let Job { request, format, context, cancel, emit, warn, .. } = job;
        let started = Instant::now();
        let (sampling, sampler) = sampling::resolve(request.sampling.or(format.sampling()))?;
        let (prompt, tokens) = match &request.input {
            Input::Chat { messages, reasoning } => {
                let prompt = format.prompt(messages, *reasoning, context)?;
                let tokens = prompt.tokens.clone();
                (Some(prompt), tokens)
            }
            Input::Text(_) => {
                let message = "raw text cannot be continued";
                return Err(Failure::new(FailureKind::BadInput, message, "Send a chat.").into());
            }
            Input::Tokens(tokens) => (None, tokens.clone()),
        };
        self.check(&tokens, context)?;
        let prompt_tokens = tokens.len();
        let cached_tokens = self.take_over(tokens, request.kv_file.as_deref(), cancel);
        if let Err(error) = self.drafter.begin(&request.draft, &self.backend, &self.options) {
            warn(format!("the draft model is not used: {error}"));
        }
        let info = PromptInfo {
            tokens: prompt_tokens,
            cached_tokens,
            dropped_messages: prompt.as_ref().map_or(0, |prompt| prompt.dropped_messages),
            system_prompt_merged: prompt.as_ref().is_some_and(|prompt| prompt.system_prompt_merged),
            sampling,
        };
        emit(Event::Started { id: request.id, prompt: info });

        let reply = Reply {
            id: request.id,
            text: format.reply(prompt.as_ref(), &request.stop),
            end_tokens: prompt.is_some().then_some(format),
            limit: request.max_tokens.unwrap_or(usize::MAX).min(context - prompt_tokens),
            stats: Stats { prompt_tokens, cached_tokens, ..Stats::default() },
            started,
            emit,
        };
        Ok(Run::new(self, reply, sampler, Drill(request.fault), cancel))
    }

    fn check(&self, tokens: &[u32], context: usize) -> Result<()> {
        let vocabulary = self.backend.graph().vocabulary;
        let refusal = if tokens.is_empty() {
            Failure::new(FailureKind::BadInput, "the prompt is empty", "Write a message.")
        } else if tokens.len() >= context {
            let message =
                format!("the prompt has {} tokens, and the context holds {context}", tokens.len());
            Failure::new(FailureKind::TooLong, message, "Shorten it, or raise the context.")
                .concerning("context")
        } else if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
            let message = format!(
                "the prompt has token {token}, and the model knows only {vocabulary} tokens"
            );
            Failure::new(
                FailureKind::Model,
                message,
                "Its tokenizer.json may belong to another model.",
            )
        } else {
            return Ok(());
        };
        Err(refusal.into())
    }
}

impl<B: Backend> Generate for Decoder<B> {
    fn generate(&mut self, job: Job<'_>) -> Outcome {
        let Job { request, warn, reading_ahead, .. } = job;
        let (job, decoder) = (Job { emit: &mut *job.emit, ..job }, &mut *self);
        let mut run = match contain(move || decoder.start(job)) {
            Ok(run) => run,
            Err(error) => return Causes::after(Err(error)).outcome(Stats::default(), false),
        };
        let ending = contain(|| if reading_ahead { run.read_ahead() } else { run.answer() });
        let outcome = run.recover(Causes::after(ending));
        if let Some(file) =
            request.kv_file.as_deref().filter(|_| !reading_ahead && outcome.ending.is_ok())
            && let Err(error) = self.backend.save(&self.cache, &self.tokens, file)
        {
            warn(format!("the KV cache was not saved: {error}"));
        }
        outcome
    }

    fn bytes_outside_mlx(&self) -> usize {
        self.backend.bytes_outside_mlx(self.cache.checkpoint().position())
            + self.drafter.bytes_outside_mlx()
    }
}
