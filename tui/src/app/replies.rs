//! Asking the engine, and what it says back.

use std::time::{Duration, Instant};

use chats::{Message, MessageId};
use protocol::{
    Command, Event, Failure, FailureKind, FinishReason, ModelSpec, PromptInfo, Request, RequestId,
};

use super::{App, Tone, Topic};
use crate::composer::Sent;

/// How far back the gauge looks for a reply with figures.
const RECENT_MESSAGES: usize = 32;

/// Something for the model to write.
pub struct Turn {
    /// The user's message to answer, or the reply to continue.
    pub after: MessageId,
    /// The draft that the message came from, if it is new.
    pub sent: Option<Sent>,
}

/// The request that the engine is working on.
pub struct Streaming {
    request: RequestId,
    pub message: MessageId,
    sent: Option<Sent>,
    pub prompt: Option<PromptInfo>,
    pub prefilled: usize,
    pub tokens: usize,
    first_token: Option<Instant>,
    pub stopping: bool,
}

impl Streaming {
    /// Tokens are heard a frame at a time, so the first moments give no true speed.
    pub fn speed(&self) -> Option<f64> {
        let elapsed = self.first_token?.elapsed();
        (elapsed > Duration::from_millis(500))
            .then(|| (self.tokens - 1) as f64 / elapsed.as_secs_f64())
    }
}

impl App {
    pub fn is_busy(&self) -> bool {
        self.reply.is_some() || self.waiting.is_some()
    }

    pub fn is_streaming(&self) -> bool {
        self.reply.as_ref().is_some_and(|reply| reply.tokens > 0 && !reply.stopping)
    }

    pub fn last_measured_reply(&self) -> Option<&Message> {
        let measured = |message: &&Message| {
            message.reply.as_ref().is_some_and(|reply| reply.stats.prompt_tokens > 0)
        };
        self.chat.path().rev().take(RECENT_MESSAGES).find(measured)
    }

    pub(super) fn request(&self, model: ModelSpec, turns: Vec<protocol::Message>) -> Request {
        let is_saved = self.save && !self.chat.is_empty();
        Request {
            draft: self.models.draft.clone().unwrap_or_default(),
            kv_file: is_saved.then(|| self.chat.id().kv_file(&self.config.paths().kv_caches())),
            ..self.config.request(model, turns)
        }
    }

    pub(super) fn ask(&mut self, turn: Turn) {
        self.notices.clear();
        self.transcript.select(None);
        self.transcript.follow();
        self.dispatch(turn);
    }

    /// Sends `turn` to the engine, or lets it wait for its model.
    pub(super) fn dispatch(&mut self, turn: Turn) {
        let is_settled = !self.models.is_changing && self.models.draft.is_some();
        let Some(model) = self.models.chosen.clone().filter(|_| is_settled) else {
            self.waiting = Some(turn);
            return self.save();
        };
        if self.halted.is_some() && model.remote.is_none() {
            self.restart_engine();
        }
        let mut request = self.request(model, self.chat.turns(turn.after));
        request.fault = self.faults.take_next();
        let message = if self.chat.get(turn.after).is_some_and(|message| message.reply.is_some()) {
            self.chat.continue_reply(turn.after, &request);
            turn.after
        } else {
            self.chat.add_reply(turn.after, &request)
        };
        self.save();
        self.reply = Some(Streaming {
            request: request.id,
            message,
            sent: turn.sent,
            prompt: None,
            prefilled: 0,
            tokens: 0,
            first_token: None,
            stopping: false,
        });
        self.engine.send(Command::Generate(Box::new(request)));
    }

    pub(super) fn stop(&mut self) {
        (self.queued, self.waiting) = (false, None);
        self.models.is_changing &= self.models.downloads.is_empty();
        if let Some(reply) = &mut self.reply {
            reply.stopping = true;
            self.engine.send(Command::Cancel(reply.request));
        }
    }

    pub(super) fn restart_engine(&mut self) {
        self.halted = None;
        self.engine.send(Command::Restart);
    }

    pub fn hear(&mut self, event: Event) {
        self.chat.record(&event);
        self.hear_speech(&event);
        match event {
            Event::Loading { model, fraction } => self.models.loading = Some((model, fraction)),
            Event::Loaded(info) => self.model_loaded(info),
            Event::LoadFailed { model, failure } => self.load_failed(&model, &failure),
            Event::Status(status) => self.engine_reported(status),
            Event::Halted(failure) => (self.halted, self.models.loading) = (Some(failure), None),
            Event::Started { id, prompt } => self.started(id, prompt),
            Event::Prefill { id, done, .. } => {
                if let Some(reply) = self.streaming(id) {
                    reply.prefilled = done;
                }
            }
            Event::Token { id, .. } => {
                if let Some(reply) = self.streaming(id) {
                    reply.tokens += 1;
                    reply.first_token.get_or_insert_with(Instant::now);
                }
            }
            Event::Text { .. } | Event::ToolCall { .. } | Event::Speech { .. } => {}
            Event::Finished { id, reason, .. } => self.ended(id, Ok(reason)),
            Event::Failed { id, failure, .. } => self.ended(id, Err(failure)),
        }
    }

    fn streaming(&mut self, id: RequestId) -> Option<&mut Streaming> {
        self.reply.as_mut().filter(|reply| reply.request == id)
    }

    fn started(&mut self, id: RequestId, prompt: PromptInfo) {
        let merged = prompt.system_prompt_merged;
        let Some(reply) = self.streaming(id) else { return };
        let message = reply.message;
        (reply.prefilled, reply.prompt) = (prompt.cached_tokens, Some(prompt));
        let model = self.chat.get(message).and_then(|message| Some(&message.reply.as_ref()?.model));
        if let Some(info) =
            self.models.loaded.as_ref().filter(|info| Some(&info.spec.name) == model)
        {
            self.chat.record_model(message, info);
        }
        self.transcript.context_start = self.chat.context_start(message);
        if merged && !std::mem::replace(&mut self.told_of_merged_system_prompt, true) {
            let words = "This model has no system role, so the system prompt goes before your first message";
            self.notify(Topic::Prompt, Tone::Info, words);
        }
    }

    fn ended(&mut self, id: RequestId, outcome: Result<FinishReason, Failure>) {
        let Some(reply) = self.reply.take_if(|reply| reply.request == id) else { return };
        let queued = std::mem::take(&mut self.queued);
        match (outcome, reply.sent) {
            (Err(failure), Some(sent)) if failure.kind == FailureKind::TooLong => {
                self.chat.retract_newest();
                self.chat.retract_newest();
                self.transcript.select(None);
                self.composer.take_back(sent);
                self.watch_draft();
                self.report(Topic::Prompt, &failure, "");
            }
            (Ok(FinishReason::Stop | FinishReason::Length), _) if queued => self.send(),
            _ => {}
        }
    }
}
