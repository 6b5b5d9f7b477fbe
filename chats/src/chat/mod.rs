//! One chat in memory: its tree, the branch in view, and the replies that stream into it.

mod changes;

use std::{
    collections::HashMap,
    mem,
    ops::Range,
    sync::{Arc, atomic::AtomicBool},
    time::Instant,
};

use jiff::Timestamp;
use protocol::{Event, FinishReason, ModelInfo, Part, Request, RequestId};

use self::changes::Unsaved;
pub(crate) use self::changes::{Changes, Edit};
use crate::{
    Attachment, ChatId, Draft, Ending, Message, MessageId, Reply,
    message::now,
    text::{one_line, title_from},
};

#[derive(Debug)]
pub struct Chat {
    id: ChatId,
    title: String,
    created: Timestamp,
    draft: Draft,
    /// Oldest first, so parents come before their children.
    messages: Vec<Message>,
    index: HashMap<MessageId, usize>,
    forks: HashMap<Option<MessageId>, Fork>,
    /// The branch in view, as indexes into `messages`.
    path: Vec<usize>,
    streams: HashMap<RequestId, Stream>,
    unsaved: Unsaved,
    /// Set by the store when the chat was deleted under us, so that all of it is saved again.
    lost: Arc<AtomicBool>,
}

/// The messages that share a parent.
#[derive(Debug, Default)]
struct Fork {
    children: Vec<MessageId>,
    chosen: usize,
}

#[derive(Debug)]
struct Stream {
    message: MessageId,
    reasoning_since: Option<Instant>,
    /// Bytes of the answer and of the reasoning that the store has been given.
    saved: (usize, usize),
}

impl Default for Chat {
    fn default() -> Self {
        Self::restore(ChatId::fresh(), String::new(), now(), Draft::default(), Vec::new(), None)
    }
}

impl Chat {
    pub(crate) fn restore(
        id: ChatId,
        title: String,
        created: Timestamp,
        draft: Draft,
        messages: Vec<Message>,
        leaf: Option<MessageId>,
    ) -> Self {
        let mut chat = Self {
            id,
            title,
            created,
            draft,
            messages: Vec::with_capacity(messages.len()),
            index: HashMap::with_capacity(messages.len()),
            forks: HashMap::with_capacity(messages.len()),
            path: Vec::new(),
            streams: HashMap::new(),
            unsaved: Unsaved::default(),
            lost: Arc::default(),
        };
        messages.into_iter().for_each(|message| chat.link(message));
        chat.choose(leaf);
        chat
    }

    pub fn id(&self) -> ChatId {
        self.id
    }

    /// The start of the first message, until it is renamed.
    pub fn title(&self) -> &str {
        &self.title
    }

    pub fn created(&self) -> Timestamp {
        self.created
    }

    pub fn draft(&self) -> &Draft {
        &self.draft
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn get(&self, id: MessageId) -> Option<&Message> {
        self.index.get(&id).map(|&at| &self.messages[at])
    }

    /// The messages of every branch, oldest first.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The branch in view, from the first message to the last.
    pub fn path(&self) -> impl ExactSizeIterator<Item = &Message> + DoubleEndedIterator {
        self.path.iter().map(|&at| &self.messages[at])
    }

    /// The message at `position` in [`Self::path`].
    pub fn at(&self, position: usize) -> Option<&Message> {
        self.path.get(position).map(|&at| &self.messages[at])
    }

    /// Where a message is in [`Self::path`].
    pub fn position(&self, id: MessageId) -> Option<usize> {
        self.path().position(|message| message.id == id)
    }

    pub fn last(&self) -> Option<&Message> {
        self.path().next_back()
    }

    /// The versions of a message, itself included, oldest first.
    pub fn siblings(&self, id: MessageId) -> &[MessageId] {
        let fork = self.get(id).and_then(|message| self.forks.get(&message.parent));
        fork.map_or(&[], |fork| &fork.children)
    }

    /// Brings the branch through `id` into view: a sibling, or a search hit.
    pub fn show(&mut self, id: MessageId) {
        self.choose(Some(id));
        self.unsaved.path = true;
    }

    /// A blank title changes nothing.
    pub fn rename(&mut self, title: &str) {
        if !title.trim().is_empty() {
            self.title = one_line(title);
            self.unsaved.title = true;
        }
    }

    pub fn set_draft(&mut self, text: &str, pastes: &[Range<usize>]) {
        if self.draft.text != text || self.draft.pastes != pastes {
            self.draft = Draft { text: text.into(), pastes: pastes.into() };
            self.unsaved.draft = true;
        }
    }

    /// Adds the user's message after `parent` and shows it. To edit one, give that one's parent.
    pub fn add_user(
        &mut self,
        parent: Option<MessageId>,
        draft: Draft,
        attachments: Vec<Attachment>,
    ) -> MessageId {
        if self.title.is_empty() {
            let name = attachments.first().map_or("Untitled", |file| &file.name);
            self.title = title_from(if draft.text.trim().is_empty() { name } else { &draft.text });
            self.unsaved.title = true;
        }
        self.add(parent, draft, attachments, None)
    }

    /// Adds an empty reply to `parent` and shows it. [`Self::record`] fills it.
    pub fn add_reply(&mut self, parent: MessageId, request: &Request) -> MessageId {
        let id = self.add(Some(parent), Draft::default(), Vec::new(), Some(Box::default()));
        self.continue_reply(id, request);
        id
    }

    /// Lets `request` add to a reply, which stays the same message.
    pub fn continue_reply(&mut self, id: MessageId, request: &Request) {
        let Some(reply) = self.reply_mut(id) else { return };
        *reply = Reply { reasoning_time: reply.reasoning_time, ..Reply::to(request) };
        self.streams
            .insert(request.id, Stream { message: id, reasoning_since: None, saved: (0, 0) });
        self.unsaved.messages.push(id);
    }

    /// Applies an engine event to the reply that it concerns, if that is in this chat.
    pub fn record(&mut self, event: &Event) -> Option<MessageId> {
        let (Event::Started { id: request, .. }
        | Event::Text { id: request, .. }
        | Event::Finished { id: request, .. }
        | Event::Failed { id: request, .. }) = event
        else {
            return None;
        };
        let stream = self.streams.get_mut(request)?;
        let message = &mut self.messages[*self.index.get(&stream.message)?];
        let (id, reply) = (message.id, message.reply.as_mut()?);
        if let Some(since) = stream.reasoning_since.take() {
            reply.reasoning_time += since.elapsed();
        }
        match event {
            Event::Text { part: Part::Answer, text, .. } => message.text.push_str(text),
            Event::Text { part: Part::Reasoning, text, .. } => {
                message.reasoning.push_str(text);
                stream.reasoning_since = Some(Instant::now());
            }
            Event::Started { prompt, .. } => {
                (reply.sampling, reply.dropped_messages) =
                    (prompt.sampling, prompt.dropped_messages);
            }
            Event::Finished { reason, stats, .. } => {
                reply.stats = *stats;
                reply.ending = Some(match reason {
                    FinishReason::Stop | FinishReason::ToolCalls => Ending::Complete,
                    FinishReason::Length => Ending::Length,
                    FinishReason::Cancelled => Ending::Stopped,
                });
            }
            Event::Failed { failure, stats, .. } => {
                (reply.stats, reply.ending) = (*stats, Some(Ending::Failed(failure.clone())));
            }
            _ => {}
        }
        if event.ends().is_some() {
            self.streams.remove(request);
        }
        if !matches!(event, Event::Text { .. }) {
            self.unsaved.messages.push(id);
        }
        Some(id)
    }

    /// Notes the bits and context that a reply really runs with. Call it on `Started`.
    pub fn record_model(&mut self, id: MessageId, model: &ModelInfo) {
        let Some(reply) = self.reply_mut(id) else { return };
        (reply.bits, reply.context) = (Some(model.bits), Some(model.context));
        self.unsaved.messages.push(id);
    }

    /// Ends every streaming reply as stopped, for when the user leaves the chat or the app.
    pub fn stop_replies(&mut self) {
        for stream in mem::take(&mut self.streams).into_values() {
            let Some(reply) = self.reply_mut(stream.message) else { continue };
            reply.ending = Some(Ending::Stopped);
            self.unsaved.messages.push(stream.message);
        }
    }

    /// Takes back the newest message. For one that was refused, take back its reply and then it.
    pub fn retract_newest(&mut self) -> Option<Message> {
        let message = self.messages.pop()?;
        self.index.remove(&message.id);
        if let Some(fork) = self.forks.get_mut(&message.parent) {
            fork.children.pop();
            fork.chosen = fork.chosen.min(fork.children.len().saturating_sub(1));
        }
        if self.messages.is_empty() {
            self.title.clear();
        }
        self.choose(None);
        self.unsaved.path = true;
        self.unsaved.retracted.push(message.id);
        Some(message)
    }

    fn reply_mut(&mut self, id: MessageId) -> Option<&mut Reply> {
        self.messages[*self.index.get(&id)?].reply.as_deref_mut()
    }

    fn add(
        &mut self,
        parent: Option<MessageId>,
        Draft { text, pastes }: Draft,
        attachments: Vec<Attachment>,
        reply: Option<Box<Reply>>,
    ) -> MessageId {
        let (id, reasoning) = (MessageId::fresh(), String::new());
        let at_end = parent == self.last().map(|last| last.id);
        self.link(Message {
            id,
            parent,
            created: now(),
            text,
            pastes,
            reasoning,
            attachments,
            reply,
        });
        if at_end {
            self.path.push(self.messages.len() - 1);
        } else {
            self.choose(Some(id));
        }
        self.unsaved.path = true;
        self.unsaved.messages.push(id);
        id
    }

    fn link(&mut self, mut message: Message) {
        // Whatever the database holds, this keeps the tree free of cycles and hidden messages.
        message.parent = message.parent.filter(|parent| self.index.contains_key(parent));
        let fork = self.forks.entry(message.parent).or_default();
        fork.chosen = fork.children.len();
        fork.children.push(message.id);
        self.index.insert(message.id, self.messages.len());
        self.messages.push(message);
    }

    /// Turns each fork above `through` towards it, then follows the forks from the top.
    fn choose(&mut self, mut through: Option<MessageId>) {
        while let Some((id, parent)) = through.and_then(|id| Some((id, self.get(id)?.parent))) {
            if let Some(fork) = self.forks.get_mut(&parent) {
                fork.chosen = fork.children.iter().position(|&child| child == id).unwrap_or(0);
            }
            through = parent;
        }
        let below =
            |parent| self.forks.get(&parent).and_then(|f| f.children.get(f.chosen).copied());
        let ids = std::iter::successors(below(None), |&id| below(Some(id)));
        self.path = ids.filter_map(|id| self.index.get(&id).copied()).collect();
    }
}
