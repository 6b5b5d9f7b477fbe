//! Saved chats: opening, saving, renaming, deleting and exporting them.

use std::{io::Write, path::Path};

use anyhow::Context;
use chats::{Chat, ChatId, MessageId};

use super::{App, Tone, Topic};
use crate::{
    composer::{attach, mention},
    format,
    keys::Action,
    screens::ChatList,
    text,
    transcript::Transcript,
};

const RECALLED_MESSAGES: usize = 200;

impl App {
    /// Hands what has changed to the library, which never makes us wait.
    pub fn save(&mut self) {
        if self.save && !self.opening {
            let unsent = self.composer.unsent();
            self.chat.set_draft(unsent.text(), unsent.pastes());
            self.library.save(&mut self.chat);
        }
    }

    pub fn store_failed(&mut self, error: &chats::Error) {
        self.opening = false;
        if self.save_error.as_ref() != Some(error) {
            self.notify(Topic::Store, Tone::Error, format::sentence(&error.to_string()));
        }
    }

    pub(super) fn open_first_chat(&mut self, latest: bool) {
        if latest {
            self.with_store(
                |store| store.latest(),
                |app, chat| {
                    let (typed, queued) = (app.composer.editor.to_draft(), app.queued);
                    match chat {
                        Some(chat) => {
                            app.show_chat(chat);
                            app.composer.editor.insert(app.composer.editor.cursor(), &typed);
                        }
                        None => {
                            app.say("There is no saved chat yet, so this is a new one");
                            app.fetch_new_draft();
                        }
                    }
                    (app.opening, app.queued) = (false, false);
                    if queued && app.composer.editor.text() == typed.text {
                        app.send();
                    }
                },
            );
        } else {
            self.fetch_new_draft();
        }
        self.with_store(
            |store| store.history(RECALLED_MESSAGES),
            |app, mut history| {
                history.append(&mut app.composer.history);
                app.composer.history = history;
            },
        );
    }

    /// Brings back what was typed in a chat that never started, before anything typed since.
    fn fetch_new_draft(&mut self) {
        let id = self.chat.id();
        self.with_store(
            |store| store.new_draft(),
            move |app, draft| {
                if app.chat.id() == id && app.chat.is_empty() && !draft.text.is_empty() {
                    app.composer.resume(&draft);
                    app.watch_draft();
                    app.price_attachments();
                }
            },
        );
    }

    pub(super) fn leave_chat(&mut self) {
        self.stop();
        self.stop_reading();
        self.reply = None;
        self.chat.stop_replies();
        self.save();
    }

    fn show_chat(&mut self, chat: Chat) {
        self.leave_chat();
        self.composer.reset(chat.draft());
        (self.chat, self.transcript) = (chat, Transcript::default());
        self.dismiss(Topic::Prompt);
        self.mark_context_start();
        self.watch_draft();
        self.drop_unmentioned_recordings();
        self.price_attachments();
    }

    pub(super) fn new_chat(&mut self) {
        if !self.chat.is_empty() {
            self.show_chat(Chat::default());
            self.fetch_new_draft();
        }
    }

    /// Opens a chat, at a message with some words in it if they are given.
    pub fn open_chat(&mut self, id: ChatId, hit: Option<(MessageId, String)>) {
        if id == self.chat.id() {
            return self.jump_to(hit);
        }
        self.with_store(
            move |store| store.load(id),
            |app, chat| {
                app.show_chat(chat);
                app.jump_to(hit);
            },
        );
    }

    fn jump_to(&mut self, hit: Option<(MessageId, String)>) {
        let Some((message, words)) = hit else { return };
        self.chat.show(message);
        self.mark_context_start();
        self.transcript.show_hit(message, words);
    }

    pub fn rename_chat(&mut self, id: ChatId, title: &str) {
        if id == self.chat.id() {
            self.chat.rename(title);
            self.say(format!("Renamed to “{}”", self.chat.title()));
            self.with_screen(ChatList::refresh);
        } else {
            let title = title.to_owned();
            self.with_store(
                move |store| store.rename(id, &title),
                |app, ()| app.with_screen(ChatList::refresh),
            );
        }
    }

    pub fn delete_chat(&mut self, id: ChatId, title: &str) {
        let (title, is_open) = (text::clip(title, 40), id == self.chat.id());
        if is_open {
            self.leave_chat();
        }
        self.with_store(
            move |store| store.delete(id),
            move |app, ()| {
                if app.chat.id() == id {
                    app.new_chat();
                }
                app.deleted.push(id);
                let notice = format!("Deleted “{title}”");
                if app.has_screen::<ChatList>() {
                    app.say(notice).hints.push(Action::Undelete.into());
                } else {
                    app.say(notice + "; /undelete brings it back");
                }
                app.with_screen(ChatList::refresh);
            },
        );
    }

    pub fn undelete_chat(&mut self) {
        let Some(id) = self.deleted.pop() else {
            self.say("No chat was deleted since the app started");
            return;
        };
        self.with_store(
            move |store| store.restore(id),
            move |app, ()| {
                app.say("The chat is back");
                if !app.has_screen::<ChatList>() {
                    app.open_chat(id, None);
                }
                app.with_screen(ChatList::refresh);
            },
        );
    }

    /// The file's ending decides between JSON and Markdown.
    pub fn export_chat(&mut self, id: ChatId, file: &str) {
        let path = attach::path(&mention::argument(file));
        let is_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        let render = if is_json { Chat::to_json } else { Chat::to_markdown };
        let write = move |app: &mut App, contents: String| {
            app.post.spawn(
                move || write_new(&path, &contents),
                |app, written| {
                    match written {
                        Ok(path) => app.say(format!("Exported to {path}")),
                        Err(error) => app.refuse(format!("{error:#}")),
                    };
                },
            );
        };
        if id == self.chat.id() {
            write(self, render(&self.chat));
        } else {
            self.with_store(move |store| Ok(render(&store.load(id)?)), write);
        }
    }
}

/// Writes a private file whole or not at all, and never over another. Returns its full path.
fn write_new(path: &Path, contents: &str) -> anyhow::Result<String> {
    let write = || {
        let path = std::path::absolute(path)?;
        let folder =
            path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
        anyhow::ensure!(!path.exists(), "it exists already, and is left as it is");
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents.as_bytes())?;
        file.persist_noclobber(&path)?;
        Ok(path.display().to_string())
    };
    write().with_context(|| format!("Nothing was exported to {}", path.display()))
}
