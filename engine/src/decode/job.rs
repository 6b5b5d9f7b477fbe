//! All the work on a request that needs no backend: its template, tokens and grammar. It is done on a
//! thread of its own, so that a long prompt stalls no reply.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use prompt::ChatFormat;
use protocol::{Draft, Failure, FailureKind, Input, PromptInfo, Request, Stats};

use super::{drill::Drill, grammar::Grammars, reply::Reply, sampling::Picker};
use crate::{Result, draft::Gain};

/// A request as it reaches the engine thread.
pub struct Ticket {
    pub request: Box<Request>,
    pub cancel: Arc<AtomicBool>,
    /// Whether only to prefill.
    pub reading_ahead: bool,
    pub arrived: Instant,
}

/// A request from when it is ready to start until it ends, with or without a cache.
pub struct Job {
    /// The prompt and the accepted reply.
    pub tokens: Vec<u32>,
    /// Until it has been sent.
    pub info: Option<PromptInfo>,
    pub reply: Reply,
    pub picker: Picker,
    pub drill: Drill,
    /// Prefill steps so far.
    pub chunks: usize,
    pub draft: Draft,
    pub gain: Gain,
    pub kv_file: Option<PathBuf>,
    pub cancel: Arc<AtomicBool>,
    pub reading_ahead: bool,
}

impl Job {
    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }

    pub fn prompt_tokens(&self) -> usize {
        self.reply.stats.prompt_tokens
    }

    /// What a cache may hold before the next step. The last token is always fed, for its logits.
    pub fn reusable(&self) -> &[u32] {
        &self.tokens[..self.tokens.len() - 1]
    }

    pub fn stats(&self) -> Stats {
        Stats { draft_gain: self.gain.ratio(), ..self.reply.stats }
    }
}

/// Makes jobs for one model.
pub struct Preparer {
    format: Arc<ChatFormat>,
    vocabulary: usize,
    grammars: Grammars,
}

impl Preparer {
    pub fn new(format: ChatFormat, vocabulary: usize) -> Self {
        Self { format: Arc::new(format), vocabulary, grammars: Grammars::default() }
    }

    pub fn prepare(&self, ticket: Ticket, context: usize) -> Result<Job> {
        let Ticket { request, cancel, reading_ahead, arrived } = ticket;
        let format = &self.format;
        let sampling = request.sampling.or(format.sampling());
        let mut picker = Picker::new(sampling, &request.steering, self.vocabulary)?;
        let prompt = format.prompt_for(&request, context)?;
        self.check(&prompt.tokens, context)?;
        if let Some(lark) = format.grammar(&prompt, request.schema.as_ref()) {
            let field = if request.schema.is_some() { "schema" } else { "tools" };
            picker.grammar = Some(self.grammars.compile(lark, field, format, self.vocabulary)?);
        }

        let prompt_tokens = prompt.tokens.len();
        let info = PromptInfo {
            tokens: prompt_tokens,
            cached_tokens: 0,
            dropped_messages: prompt.dropped_messages,
            system_prompt_merged: prompt.system_prompt_merged,
            sampling: picker.in_force(),
        };
        let reply = Reply {
            id: request.id,
            text: format.reply(&prompt, &request.stop),
            end_tokens: (!matches!(request.input, Input::Tokens(_))).then(|| Arc::clone(format)),
            limit: request.max_tokens.unwrap_or(usize::MAX).min(context - prompt_tokens),
            stats: Stats { prompt_tokens, ..Stats::default() },
            started: arrived,
        };
        Ok(Job {
            tokens: prompt.tokens,
            info: Some(info),
            reply,
            picker,
            drill: Drill(request.fault),
            chunks: 0,
            draft: request.draft,
            gain: Gain::default(),
            kv_file: request.kv_file,
            cancel,
            reading_ahead,
        })
    }

    fn check(&self, tokens: &[u32], context: usize) -> Result<()> {
        let vocabulary = self.vocabulary;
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
