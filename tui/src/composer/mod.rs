//! The draft: its text, history, completions and attachments.

pub mod attach;
pub mod complete;
pub mod mention;

use std::{collections::HashMap, mem};

use chats::{Attachment, Draft, Message, MessageId};
use complete::Offer;

use crate::editor::Editor;

/// A file's tokens, where there is a model to count them, or why it cannot be attached.
pub type Cost = Result<Option<usize>, String>;

/// A sent message that is being rewritten.
#[derive(Debug)]
pub struct Rewrite {
    pub parent: Option<MessageId>,
    /// They stand in for files that are gone.
    pub attachments: Vec<Attachment>,
    /// The draft that it displaced.
    shelved: Editor,
}

/// What was sent, kept so that a refused message can return exactly as it was.
#[derive(Debug)]
pub struct Sent {
    editor: Editor,
    rewrite: Option<(Option<MessageId>, Vec<Attachment>)>,
}

#[derive(Default)]
pub struct Composer {
    pub editor: Editor,
    pub rewrite: Option<Rewrite>,
    /// Oldest first.
    pub history: Vec<Draft>,
    /// The entry of the history on show, and the draft that it displaced.
    recalled: Option<(usize, Editor)>,
    offer: Option<Offer>,
    /// The files that the draft names.
    pub mentioned: Vec<String>,
    pub known_costs: HashMap<String, Cost>,
    /// The editor's revision when the user was told that an `@name` is no file.
    pub warned_at: Option<u64>,
}

impl Composer {
    /// Starts over with another chat's draft.
    pub fn reset(&mut self, draft: &Draft) {
        *self = Self {
            editor: Editor::restore(draft),
            history: mem::take(&mut self.history),
            ..Self::default()
        };
    }

    pub fn is_editing(&self) -> bool {
        self.rewrite.is_some()
    }

    /// The draft to save: the user's own words before any recalled or rewritten ones.
    pub fn unsent(&self) -> &Editor {
        let mut displaced =
            self.rewrite.iter().map(|r| &r.shelved).chain(self.recalled.iter().map(|r| &r.1));
        displaced.find(|editor| !editor.is_empty()).unwrap_or(&self.editor)
    }

    pub fn costs(&self) -> impl Iterator<Item = (&str, &Cost)> {
        self.mentioned.iter().filter_map(|name| Some((name.as_str(), self.known_costs.get(name)?)))
    }

    pub fn begin_rewrite(&mut self, message: &Message) {
        self.cancel_rewrite();
        self.end_recall();
        let shelved = mem::replace(&mut self.editor, Editor::restore(&message.to_draft()));
        self.rewrite = Some(Rewrite {
            parent: message.parent,
            attachments: message.attachments.clone(),
            shelved,
        });
    }

    pub fn cancel_rewrite(&mut self) -> bool {
        self.end_recall();
        self.rewrite.take().map(|rewrite| self.editor = rewrite.shelved).is_some()
    }

    fn end_recall(&mut self) {
        if let Some((_, displaced)) = self.recalled.take() {
            self.editor = displaced;
        }
    }

    /// Drops a command that has been run. A draft that it had displaced comes back.
    pub fn clear(&mut self) {
        self.editor = Editor::default();
        self.offer = None;
        self.cancel_rewrite();
    }

    /// Starts over with a saved draft, before whatever was typed while that was being read.
    pub fn resume(&mut self, draft: &Draft) {
        let typed = self.editor.to_draft();
        self.reset(draft);
        self.editor.insert(draft.text.len(), &typed);
    }

    /// Makes the draft the newest entry of the history.
    pub fn remember(&mut self) {
        self.history.retain(|earlier| earlier.text != self.editor.text());
        self.history.push(self.editor.to_draft());
    }

    /// Empties the draft into the history. A draft that it had displaced comes back.
    pub fn take(&mut self) -> Sent {
        self.remember();
        let editor = mem::take(&mut self.editor);
        self.end_recall();
        let rewrite = self.rewrite.take().map(|rewrite| {
            self.editor = rewrite.shelved;
            (rewrite.parent, rewrite.attachments)
        });
        Sent { editor, rewrite }
    }

    /// Puts a refused message back, and keeps whatever was typed since.
    pub fn take_back(&mut self, sent: Sent) {
        self.cancel_rewrite();
        let typed = mem::replace(&mut self.editor, sent.editor);
        match sent.rewrite {
            Some((parent, attachments)) => {
                self.rewrite = Some(Rewrite { parent, attachments, shelved: typed })
            }
            None if typed.is_empty() => {}
            None => {
                let end = self.editor.text().len();
                self.editor.replace(end..end, "\n");
                self.editor.insert(end + 1, &typed.to_draft());
            }
        }
    }

    /// Whether a recalled message is just as it came, so that the arrow keys pass over all its rows.
    pub fn is_browsing(&self) -> bool {
        let shown = self.recalled.as_ref().and_then(|(at, _)| self.history.get(*at));
        let text = self.editor.text();
        shown.is_some_and(|shown| self.editor.cursor() == text.len() && shown.text == text)
    }

    /// Shows an older or newer message. Past the newest is the draft again.
    pub fn recall(&mut self, step: isize) {
        let at = self.recalled.as_ref().map_or(self.history.len(), |recalled| recalled.0);
        let Some(at) = at.checked_add_signed(step) else { return };
        let Some(draft) = self.history.get(at) else { return self.end_recall() };
        let shown = mem::replace(&mut self.editor, Editor::restore(draft));
        self.recalled = Some((at, self.recalled.take().map_or(shown, |recalled| recalled.1)));
    }

    /// The completions, if they are for the draft as it stands.
    pub fn offer(&self) -> Option<&Offer> {
        self.offer.as_ref().filter(|offer| !offer.items.is_empty())
    }

    pub fn set_offer(&mut self, offer: Option<Offer>) {
        self.offer = offer;
    }

    pub fn move_in_offer(&mut self, step: isize) {
        if let Some(offer) = &mut self.offer {
            offer.chosen = (offer.chosen as isize + step)
                .rem_euclid(offer.items.len().max(1) as isize) as usize;
        }
    }

    /// Writes the chosen completion into the draft.
    pub fn complete(&mut self) {
        let chosen = self.offer.take().and_then(|offer| offer.items.into_iter().nth(offer.chosen));
        if let (Some(item), Some(word)) = (chosen, complete::word(&self.editor)) {
            self.editor.replace(word.start..self.editor.cursor(), &item.text);
        }
    }
}
