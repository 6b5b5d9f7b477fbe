//! What has changed in a chat since it was last handed to the store.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use jiff::Timestamp;

use crate::{Chat, ChatId, Draft, Message, MessageId};

#[derive(Debug, Default)]
pub(super) struct Unsaved {
    pub messages: Vec<MessageId>,
    pub retracted: Vec<MessageId>,
    pub title: bool,
    pub path: bool,
    pub draft: bool,
    /// Whether the draft was saved before the chat had a message, and so a row.
    early_draft: bool,
}

pub(crate) struct Changes {
    pub chat: ChatId,
    pub title: String,
    pub created: Timestamp,
    pub edits: Vec<Edit>,
    pub lost: Arc<AtomicBool>,
}

pub(crate) enum Edit {
    Put(Message),
    Append {
        message: MessageId,
        text: String,
        reasoning: String,
    },
    Retract(MessageId),
    Title,
    Leaf(Option<MessageId>),
    Draft(Draft),
    /// The draft of a chat that has not started.
    NewDraft(Draft),
}

impl Chat {
    /// The changes that would make it from nothing.
    pub(crate) fn take_all(&mut self) -> Option<Changes> {
        self.lost.store(true, Ordering::Relaxed);
        self.take_changes()
    }

    pub(crate) fn take_changes(&mut self) -> Option<Changes> {
        let mut unsaved = mem::take(&mut self.unsaved);
        let lost = self.lost.swap(false, Ordering::Relaxed);
        let mut changed: Vec<usize> = if lost {
            (0..self.messages.len()).collect()
        } else {
            unsaved.messages.iter().filter_map(|id| self.index.get(id).copied()).collect()
        };
        changed.sort_unstable();
        changed.dedup();

        let mut edits: Vec<_> = unsaved.retracted.into_iter().map(Edit::Retract).collect();
        edits.extend(changed.iter().map(|&at| Edit::Put(self.messages[at].clone())));
        for stream in self.streams.values_mut() {
            let Some(at) = self.index.get(&stream.message) else { continue };
            let Message { id, text, reasoning, .. } = &self.messages[*at];
            let saved = mem::replace(&mut stream.saved, (text.len(), reasoning.len()));
            if saved != stream.saved && changed.binary_search(at).is_err() {
                let (text, reasoning) = (text[saved.0..].into(), reasoning[saved.1..].into());
                edits.push(Edit::Append { message: *id, text, reasoning });
            }
        }
        if unsaved.title {
            edits.push(Edit::Title);
        }
        if unsaved.path || lost {
            edits.push(Edit::Leaf(self.last().map(|last| last.id)));
        }
        if self.is_empty() {
            self.unsaved.early_draft = unsaved.early_draft || unsaved.draft;
            edits.extend(unsaved.draft.then(|| Edit::NewDraft(self.draft.clone())));
        } else {
            unsaved.draft |= unsaved.early_draft || lost;
            edits.extend(unsaved.early_draft.then(|| Edit::NewDraft(Draft::default())));
            edits.extend(unsaved.draft.then(|| Edit::Draft(self.draft.clone())));
        }
        (!edits.is_empty()).then(|| Changes {
            chat: self.id,
            title: self.title.clone(),
            created: self.created,
            edits,
            lost: self.lost.clone(),
        })
    }
}
