//! From Enter to a message: commands, attachments and refusals.

use chats::{Attachment, MessageId};
use config::Setting;
use protocol::{Failure, FailureKind};

use super::{App, Tone, Topic, replies::Turn};
use crate::{
    composer::{
        attach::{self, Refusal},
        complete,
    },
    format,
    keys::{Action, Command},
    screens::{ModelList, Purpose},
};

/// A message with more bytes than this for each token of context cannot fit.
pub const BYTES_A_TOKEN: usize = 32;

/// An Enter that has not led to a message yet. Each field holds a revision of the draft.
#[derive(Default)]
pub struct Sending {
    /// Its files are being read.
    reading: Option<u64>,
    /// It is sent once its recordings and what was dictated are transcribed.
    pub(super) awaiting: Option<u64>,
}

impl Sending {
    pub(super) fn withdraw(&mut self) {
        *self = Self::default();
    }
}

fn no_command(name: &str) -> String {
    let offer = match Setting::find(name) {
        Ok(setting) => format!("; did you mean `/settings {}`?", setting.name()),
        Err(_) => Command::suggestion(name, "/"),
    };
    format!("There is no command /{name}{}", if offer.is_empty() { "." } else { &offer })
}

impl App {
    pub fn is_awaiting_transcripts(&self) -> bool {
        self.sending.awaiting == Some(self.composer.editor.revision())
    }

    pub(super) fn send(&mut self) {
        self.watch_draft();
        let editor = &self.composer.editor;
        if let Some((name, argument)) =
            complete::slash_command(editor.text()).filter(|_| !editor.is_pasted(0))
        {
            let Some(command) = Command::typed(name) else {
                self.refuse(format!("{} A space before it makes it text.", no_command(name)));
                return;
            };
            if command.argument.is_empty() && !argument.is_empty() {
                self.refuse(format!(
                    "/{name} takes nothing after it. A space before it makes it text."
                ));
                return;
            }
            let argument = argument.to_owned();
            // The argument may be refused, and should not have to be typed again.
            if !argument.is_empty() {
                self.composer.remember();
            }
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
        self.sending.awaiting = self.speech.is_dictating().then_some(revision);
        if self.sending.awaiting.is_some() {
            return;
        }
        if editor.text().trim().is_empty() || self.sending.reading == Some(revision) {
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
            self.sending.reading = Some(revision);
            let names = self.composer.mentioned.clone();
            let transcripts = self.speech.transcripts.clone();
            let read = move |name: String| (attach::read(&name, &transcripts), name);
            let read = move || names.into_iter().map(read).collect();
            self.post.spawn(read, move |app, files| app.files_read(files, revision));
        }
    }

    fn files_read(&mut self, files: Vec<(Result<Attachment, Refusal>, String)>, revision: u64) {
        let is_wanted = self.sending.reading.take_if(|reading| *reading == revision).is_some();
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
                (Err(refusal @ (Refusal::Missing | Refusal::Folder)), _) => {
                    missing = missing.or(refusal.words(&name))
                }
                (Err(Refusal::Untranscribed(recording)), _) => recordings.push((name, recording)),
                (Err(refusal), _) => {
                    self.refuse(format!("Not sent: {}", refusal.words(&name).unwrap_or_default()));
                    return;
                }
            }
        }
        if !recordings.is_empty() {
            self.sending.awaiting = Some(revision);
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
        let files: usize = attachments.iter().map(|file| file.text.len()).sum();
        let bytes = self.composer.editor.text().len() + files;
        // The engine would say so too, but by then megabytes would have been saved and indexed.
        let context = self.models.info().filter(|_| !self.models.is_changing).map(|i| i.context);
        if let Some(context) = context.filter(|context| bytes > context * BYTES_A_TOKEN) {
            let (size, context) = (format::bytes(bytes as u64), format::count(context, "token"));
            let cause = format!("not sent: the message is {size}, and the context holds {context}");
            let failure = Failure::new(FailureKind::TooLong, cause, "Send less of it.");
            self.report(Topic::Prompt, &failure.concerning("context"), "");
            return;
        }
        let parent = self.draft_parent();
        let after = self.chat.add_user(parent, self.composer.editor.to_draft(), attachments);
        let sent = Some(self.composer.take());
        self.watch_draft();
        self.ask(Turn { after, sent });
    }
}
