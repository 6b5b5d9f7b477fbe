//! Keys in the draft, its completions and attachments, and sending it.

use chats::{Attachment, MessageId};

use super::{App, Effect, Tone, Topic, replies::Turn};
use crate::{
    composer::{
        attach::{self, Refusal},
        complete::{self, Word},
    },
    keys::{Action, Command},
    screens::{ModelList, Outcome, Purpose},
};

/// What has been worked out from the draft, so that it is not done again after every key.
#[derive(Default)]
pub struct Watch {
    revision: u64,
    word: Option<Word>,
    /// The revision whose files are being read for sending.
    sending: Option<u64>,
    /// The revision that is sent once its recordings and what was dictated are transcribed.
    pub(super) awaiting: Option<u64>,
}

impl Watch {
    /// Takes back an Enter that has not led to a message yet.
    pub(super) fn withdraw(&mut self) {
        (self.sending, self.awaiting) = (None, None);
    }
}

impl App {
    /// Says whether `action` had a meaning in the draft as it stands.
    pub(super) fn draft_action(&mut self, action: Action) -> bool {
        if self.is_selecting() {
            return false;
        }
        let offered = self.composer.offer().is_some();
        let step = if action == Action::Up { -1 } else { 1 };
        let editor = &mut self.composer.editor;
        match action {
            // With nothing to edit, the key is free for its other command.
            Action::Edit(edit) if editor.is_empty() && edit.needs_text() => return false,
            Action::Edit(edit) => editor.edit(edit),
            Action::Up | Action::Down if offered => self.composer.move_in_offer(step),
            Action::Up | Action::Down => {
                if !editor.move_row(step) {
                    self.composer.recall(step);
                    // A recalled path must not open a list that takes over the arrow keys.
                    self.drafting.word = complete::word(&self.composer.editor);
                }
            }
            Action::Complete if offered => self.composer.complete(),
            Action::Complete if editor.is_at_fold() => editor.unfold(),
            Action::Send => return self.send_completion(),
            _ => return false,
        }
        true
    }

    /// Enter runs the chosen command, or completes a path that is not whole yet.
    fn send_completion(&mut self) -> bool {
        let (Some(offer), Some(word)) = (self.composer.offer(), &self.drafting.word) else {
            return false;
        };
        let item = &offer.items[offer.chosen];
        if let Some(command) = item.command {
            self.composer.clear();
            self.run(command.action, "");
        } else if item.text.trim_end().strip_prefix('@') == Some(&word.stem) {
            return false;
        } else {
            self.composer.complete();
        }
        true
    }

    /// Brings completions and the list of attachments up to date.
    pub(super) fn watch_draft(&mut self) {
        let word = complete::word(&self.composer.editor);
        if word != self.drafting.word {
            self.drafting.word.clone_from(&word);
            self.composer.set_offer(
                word.as_ref()
                    .filter(|word| !word.is_path)
                    .map(|word| complete::commands(&word.stem)),
            );
            if let Some(word) = word.filter(|word| word.is_path) {
                let stem = word.stem.clone();
                self.post.spawn(
                    move || complete::paths(&stem),
                    move |app, offer| {
                        if app.drafting.word == Some(word) {
                            app.composer.set_offer(Some(offer));
                        }
                    },
                );
            }
        }
        let revision = self.composer.editor.revision();
        if std::mem::replace(&mut self.drafting.revision, revision) != revision {
            self.queued = false;
            let mentioned = attach::mentions(&self.composer.editor);
            if mentioned != self.composer.mentioned {
                self.composer.mentioned = mentioned;
                self.drop_unmentioned_recordings();
                self.price_new_attachments();
            }
        }
    }

    /// The name that is still being typed, and so is no mistake yet.
    pub fn half_typed_path(&self) -> Option<&str> {
        self.drafting.word.as_ref().map(|word| word.stem.as_str())
    }

    pub fn is_awaiting_transcripts(&self) -> bool {
        self.drafting.awaiting == Some(self.composer.editor.revision())
    }

    pub(super) fn send(&mut self) {
        self.watch_draft();
        let editor = &self.composer.editor;
        let starts_with_paste = editor.unfolded().next().is_some_and(|(_, text)| text.is_empty());
        if let Some((name, argument)) =
            complete::slash_command(editor.text()).filter(|_| !starts_with_paste)
        {
            let Some(command) = Command::named(name).filter(|command| command.is_slashed()) else {
                let offer = Command::suggestion(name, "/");
                let stop = if offer.is_empty() { "." } else { "" };
                self.refuse(format!(
                    "There is no command /{name}{offer}{stop} A space before it makes it text."
                ));
                return;
            };
            if command.argument.is_empty() && !argument.is_empty() {
                self.refuse(format!(
                    "/{name} takes nothing after it. A space before it makes it text."
                ));
                return;
            }
            let argument = argument.to_owned();
            self.composer.clear();
            return self.run(command.action, &argument);
        }
        // Enter gives a recording that has failed another try.
        self.speech.transcripts.retain(|_, transcript| transcript.is_ok());
        self.dismiss(Topic::Recording);
        self.send_draft();
    }

    pub(super) fn send_draft(&mut self) {
        let editor = &self.composer.editor;
        let revision = editor.revision();
        self.drafting.awaiting = self.speech.is_dictating().then_some(revision);
        if self.drafting.awaiting.is_some() {
            return;
        }
        if editor.text().trim().is_empty() || self.drafting.sending == Some(revision) {
            return;
        }
        if self.is_busy() || self.opening {
            self.queued = true;
        } else if self.models.chosen.is_none() && self.models.wanted.is_none() {
            self.say("Choose a model first; your message stays in the draft");
            self.toggle(|app| ModelList::open(app, Purpose::Switch));
        } else if self.composer.mentioned.is_empty() {
            self.submit(Vec::new());
        } else {
            self.drafting.sending = Some(revision);
            let names = self.composer.mentioned.clone();
            let transcripts = self.speech.transcripts.clone();
            let read = move |name: String| (attach::read(&name, &transcripts), name);
            let read = move || names.into_iter().map(read).collect();
            self.post.spawn(read, move |app, files| app.files_read(files, revision));
        }
    }

    fn files_read(&mut self, files: Vec<(Result<Attachment, Refusal>, String)>, revision: u64) {
        let is_wanted = self.drafting.sending.take_if(|sending| *sending == revision).is_some();
        if !is_wanted || self.composer.editor.revision() != revision || self.is_busy() {
            return;
        }
        let earlier = self.composer.rewrite.iter().flat_map(|rewrite| &rewrite.attachments);
        let (mut attachments, mut missing, mut recordings) = (Vec::new(), None, Vec::new());
        for (file, name) in files {
            let names = [attach::transcript_name(&name), name.clone()];
            match (file, earlier.clone().find(|earlier| names.contains(&earlier.name))) {
                (Ok(file), _) => attachments.push(file),
                (Err(Refusal::Missing), Some(earlier)) => attachments.push(earlier.clone()),
                (Err(Refusal::Missing), None) => {
                    missing = missing.or(Refusal::Missing.words(&name))
                }
                (Err(Refusal::Untranscribed(recording)), _) => recordings.push((name, recording)),
                (Err(refusal), _) => {
                    self.refuse(format!("Not sent: {}", refusal.words(&name).unwrap_or_default()));
                    return;
                }
            }
        }
        if !recordings.is_empty() {
            self.drafting.awaiting = Some(revision);
            recordings.into_iter().for_each(|(name, file)| self.transcribe_file(name, file));
            // They were finished while the files were being read.
            if self.speech.attaching.is_empty() {
                self.send_draft();
            }
            return;
        }
        match missing.filter(|_| self.composer.warned_at != Some(revision)) {
            Some(words) => {
                self.composer.warned_at = Some(revision);
                self.notify(Topic::Key, Tone::Warning, words)
                    .hints
                    .push((Action::Send, "again sends it as text").into());
            }
            None => self.submit(attachments),
        }
    }

    /// The message that the draft would follow.
    pub(super) fn draft_parent(&self) -> Option<MessageId> {
        match &self.composer.rewrite {
            Some(rewrite) => rewrite.parent,
            None => self.chat.last().map(|last| last.id),
        }
    }

    fn submit(&mut self, attachments: Vec<Attachment>) {
        let parent = self.draft_parent();
        let after = self.chat.add_user(parent, self.composer.editor.text().to_owned(), attachments);
        let sent = Some(self.composer.take());
        self.watch_draft();
        self.ask(Turn { after, sent });
    }

    pub fn edited_outside(&mut self, edited: anyhow::Result<String>) {
        self.effects.push(Effect::Resume);
        match edited {
            Ok(text) => {
                let replace = |screen: &mut dyn crate::screens::Screen, _: &mut App| {
                    screen.picker().query.set(&text);
                    Outcome::Handled
                };
                if self.on_top_screen(replace).is_none() {
                    self.transcript.select(None);
                    self.composer.editor.set(&text);
                    self.watch_draft();
                }
            }
            Err(error) => {
                self.refuse(format!("The text is unchanged: {error:#}"));
            }
        }
    }
}
