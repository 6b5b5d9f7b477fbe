//! From a key to an [`Action`], and from an action to a change.

use crossterm::event::KeyEvent;

use super::{App, Effect, Topic};
use crate::{
    composer::mention,
    keys::{Action, Scope, typed_char},
    screens::{self, ChatList, Help, LogView, ModelList, Outcome, Purpose, SettingsPanel},
    terminal::Input,
    text,
};

const WHEEL_ROWS: isize = 3;

impl App {
    pub fn input(&mut self, input: Input) {
        match input {
            Input::Key(key) => {
                self.dismiss(Topic::Key);
                self.key(key);
            }
            Input::Paste(text) => {
                self.dismiss(Topic::Key);
                let text = text::file_text(&text);
                if self.on_top_screen(|screen, app| screen.paste(app, &text)).is_none() {
                    self.paste_in_draft(&text);
                }
            }
            Input::Wheel(notches) => {
                let action = if notches < 0 { Action::Up } else { Action::Down };
                if self.on_top_screen(|screen, app| screen.act(app, action)).is_none() {
                    self.transcript.scroll(notches * WHEEL_ROWS);
                }
            }
            Input::Background(background) => {
                self.background = Some(background);
                self.choose_theme();
            }
            Input::Resize => {}
            Input::Closed => self.effects.push(Effect::Quit),
        }
        self.watch_draft();
    }

    fn key(&mut self, key: KeyEvent) {
        use Scope::*;
        let was_quitting = std::mem::take(&mut self.quitting);
        let selecting = self.is_selecting() && self.screens.is_empty();
        if let Some(c) = typed_char(key).filter(|_| !selecting) {
            if self.on_top_screen(|screen, app| screen.type_char(app, c)).is_none() {
                self.composer.editor.type_char(c);
            }
            return;
        }
        let scopes = match self.screens.last() {
            Some(screen) => vec![screen.scope(), Lists, Editing, Moving, Chat, Everywhere],
            None if selecting => vec![Moving, Message, Chat, Everywhere],
            None => vec![Editing, Moving, Message, Chat, Everywhere],
        };
        for action in self.keys.actions(key, &scopes) {
            if action == Action::Interrupt && was_quitting {
                return self.effects.push(Effect::Quit);
            }
            // A key that also deletes must not quit over text.
            let in_text = !self.composer.editor.is_empty()
                || self.screens.last().is_some_and(|top| top.is_popup());
            if action == Action::Exit && in_text && !self.keys.actions(key, &[Editing]).is_empty() {
                return;
            }
            let handled = match self.on_top_screen(|screen, app| screen.act(app, action)) {
                Some(outcome) => outcome != Outcome::Ignored,
                None => {
                    self.draft_action(action)
                        || self.moving_action(action)
                        || self.chat_action(action, "")
                }
            };
            if handled || self.app_action(action, "") {
                return;
            }
        }
    }

    /// Runs a command from the palette or after a slash.
    pub fn run(&mut self, action: Action, argument: &str) {
        if !self.app_action(action, argument) {
            self.screens.clear();
            self.chat_action(action, argument);
        }
    }

    /// Says whether `action` is one of those that work on every screen.
    fn app_action(&mut self, action: Action, argument: &str) -> bool {
        match action {
            Action::NewChat => {
                self.screens.clear();
                self.new_chat();
            }
            Action::Chats => self.toggle(|app| ChatList::open(app, argument)),
            Action::Models if !argument.is_empty() => self.use_model(&mention::argument(argument)),
            Action::Models => self.toggle(|app| ModelList::open(app, Purpose::Switch)),
            Action::Settings if screens::set_from_command(self, argument) => {}
            Action::Settings => {
                let offered = self.notices.iter().rev().find_map(|notice| notice.setting.clone());
                let offered = offered.or_else(|| self.failure_in_view()?.1.setting.clone());
                self.toggle(|app| SettingsPanel::open(app, argument, offered.as_deref()));
            }
            Action::Logs => {
                let request = self.request_for_log();
                self.toggle(|app| LogView::open(app, argument, request));
            }
            Action::Help => self.toggle(|_| Help::default()),
            Action::Palette => screens::open_palette(self),
            Action::Back => self.back(),
            Action::Interrupt => self.interrupt(),
            Action::Restart => self.restart_engine(),
            Action::Redraw => self.effects.push(Effect::Redraw),
            Action::Serve => self.toggle_server(argument),
            Action::Suspend => {
                // No microphone stays open where its mark cannot be seen.
                self.end_recording();
                self.effects.push(Effect::Suspend);
            }
            Action::Exit => self.effects.push(Effect::Quit),
            _ => return false,
        }
        true
    }

    fn chat_action(&mut self, action: Action, argument: &str) -> bool {
        let (chat, title) = (self.chat.id(), self.chat.title().to_owned());
        match action {
            Action::Dictate => self.dictate(),
            Action::Send if self.end_recording() => {}
            Action::Send | Action::Select if self.is_selecting() => self.transcript.select(None),
            Action::Send => self.send(),
            Action::Select => {
                let last = self.chat.path().len().checked_sub(1);
                let hit = self.transcript.hit().and_then(|hit| self.chat.position(hit));
                self.transcript.select(hit.or(last));
            }
            Action::Newline => {
                self.transcript.select(None);
                self.composer.editor.type_char('\n');
            }
            Action::ExternalEditor => {
                self.end_recording();
                self.effects.push(Effect::Edit(self.composer.editor.text().into()))
            }
            Action::Reasoning => self.toggle_reasoning(),
            Action::Undelete => self.undelete_chat(),
            Action::Rename | Action::Export | Action::Delete if self.chat.is_empty() => {
                self.refuse("This chat has no messages yet");
            }
            Action::Rename if argument.is_empty() => screens::ask_title(self, chat, &title),
            Action::Rename => self.rename_chat(chat, argument),
            Action::Export if argument.is_empty() => screens::ask_export_file(self, chat, &title),
            Action::Export => self.export_chat(chat, argument),
            Action::Delete => self.delete_chat(chat, &title),
            _ => return self.message_action(action, argument),
        }
        true
    }

    fn moving_action(&mut self, action: Action) -> bool {
        let last = self.chat.path().len().saturating_sub(1);
        match (action, self.transcript.selected()) {
            (Action::PageUp, _) => self.transcript.turn_pages(-1),
            (Action::PageDown, _) => self.transcript.turn_pages(1),
            (Action::Up, Some(at)) => self.transcript.select(Some(at.saturating_sub(1))),
            (Action::Down, Some(at)) => self.transcript.select(Some(last.min(at + 1))),
            (Action::Top, selected) => {
                self.transcript.select(selected.and(Some(0)));
                self.transcript.go_to_start();
            }
            (Action::Bottom, selected) => {
                self.transcript.select(selected.and(Some(last)));
                self.transcript.follow();
            }
            _ => return false,
        }
        true
    }

    /// Leaves the innermost thing that is open or running.
    fn back(&mut self) {
        if !self.screens.is_empty() {
            self.screens.pop();
        } else if self.composer.offer().is_some() {
            self.composer.set_offer(None);
        } else if self.stop_speech() {
        } else if self.is_selecting() {
            self.transcript.select(None);
        } else if self.is_awaiting_transcripts() {
            self.sending.withdraw();
        } else if self.is_busy() {
            self.stop();
        } else if !self.notices.is_empty() {
            self.notices.clear();
        } else if !self.composer.cancel_rewrite() {
            self.transcript.follow();
        }
    }

    fn interrupt(&mut self) {
        if self.stop_speech() {
            return;
        }
        if self.is_busy() {
            self.stop();
        } else if !self.screens.is_empty() || self.is_selecting() {
            self.back();
        } else if !self.composer.editor.is_empty() {
            self.composer.editor.set("");
            self.say("Draft cleared").hints.push(Action::Edit(crate::editor::Edit::Undo).into());
        } else if !self.composer.cancel_rewrite() {
            self.quitting = true;
            self.say(format!("{} again quits", self.keys.label(Action::Interrupt, false)));
        }
    }
}
