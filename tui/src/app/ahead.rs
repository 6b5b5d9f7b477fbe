//! Lets the engine read the chat and the draft while the user is still writing.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chats::MessageId;
use protocol::{Command, Input, Message, Role};

use super::{App, sending::BYTES_A_TOKEN};
use crate::composer::{attach, complete};

/// How long typing must pause.
const PAUSE: Duration = Duration::from_millis(250);

/// The message that the draft would follow, and its length, since a reply can be continued.
type Tip = Option<(MessageId, usize)>;

#[derive(Default)]
pub struct Ahead {
    /// The tip and the editor's revision that were last planned for.
    subject: Option<(Tip, u64)>,
    due: Option<Instant>,
    /// The turns up to a tip, which in a long chat are too many to gather at every pause.
    history: Option<(Tip, Arc<[Message]>)>,
}

impl Ahead {
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// For when the same words would make another request.
    pub(super) fn invalidate(&mut self) {
        self.subject = None;
    }
}

impl App {
    /// What Enter would send now, if that is worth reading.
    fn subject(&self) -> Option<(Tip, u64)> {
        let (context, draft) = (self.models.info()?.context, self.composer.editor.text());
        let is_free = !self.is_busy() && self.halted.is_none() && self.models.draft.is_some();
        let is_message =
            complete::slash_command(draft).is_none() && draft.len() < context * BYTES_A_TOKEN;
        let tip = self.draft_parent().and_then(|id| Some((id, self.chat.get(id)?.text.len())));
        let has_words = tip.is_some() || !draft.trim().is_empty();
        let wanted = is_free && is_message && has_words && self.config.read_ahead();
        wanted.then(|| (tip, self.composer.editor.revision()))
    }

    /// Starts the wait for a pause if anything has changed, and reads once it is over.
    pub fn read_ahead(&mut self) {
        let subject = self.subject();
        if subject != self.ahead.subject {
            (self.ahead.subject, self.ahead.due) =
                (subject, subject.map(|_| Instant::now() + PAUSE));
        }
        let is_due = self.ahead.due.take_if(|due| *due <= Instant::now()).is_some();
        let (true, Some((tip, _)), Some(model)) = (is_due, subject, self.models.chosen.clone())
        else {
            return;
        };

        self.ahead.history.take_if(|(known, _)| *known != tip);
        let gather = || (tip, tip.map(|(id, _)| self.chat.turns(id)).unwrap_or_default().into());
        let history = self.ahead.history.get_or_insert_with(gather).1.clone();
        let mut request = self.request(model, Vec::new());
        let (names, text) =
            (self.composer.mentioned.clone(), self.composer.editor.text().to_owned());
        let transcripts = self.speech.transcripts.clone();
        let build = move || {
            if let Input::Chat { messages, .. } = &mut request.input {
                let files = names.iter().filter_map(|name| attach::read(name, &transcripts).ok());
                let content: String = files.map(|file| file.content()).chain([text]).collect();
                messages.extend_from_slice(&history);
                messages.push(Message::new(Role::User, content));
            }
            request
        };
        self.post.spawn(build, move |app, request| {
            if app.ahead.subject == subject && app.subject() == subject {
                app.engine.send(Command::ReadAhead(Box::new(request)));
            }
        });
    }
}
