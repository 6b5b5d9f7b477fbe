//! The screens and popups that open over the chat.

mod chat_list;
mod help;
mod log;
mod menu;
mod model_list;
mod picker;
mod question;
mod settings;

use std::any::Any;

pub use chat_list::{ChatList, ask_export_file, ask_title};
pub use help::Help;
pub use log::LogView;
pub use menu::{choose_code_block, open_palette};
pub use model_list::{ModelList, Purpose};
use picker::Picker;
use ratatui::{buffer::Buffer, layout::Rect};
pub use settings::{SettingsPanel, set_from_command};

use crate::{
    app::App,
    format,
    keys::{Action, Scope},
    view::{Cursor, Hint, READING_WIDTH},
};

/// A field of one line is matched against every row at every key.
const LONGEST_LINE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The key may mean something else.
    Ignored,
    Handled,
    Close,
}

/// Every screen has a field that takes what is typed, over rows to choose from or to read.
pub trait Screen: Any {
    fn picker(&mut self) -> &mut Picker;

    /// What the screen does with an action before its field and its rows get it.
    fn command(&mut self, app: &mut App, action: Action) -> Outcome;

    fn query_changed(&mut self, _app: &mut App) {}

    fn draw(&mut self, app: &App, area: Rect, buffer: &mut Buffer) -> Cursor;

    fn hints(&self, app: &App) -> Vec<Hint>;

    fn scope(&self) -> Scope {
        Scope::Lists
    }

    /// Whether what is under it still shows.
    fn is_popup(&self) -> bool {
        false
    }

    fn widest(&self) -> u16 {
        READING_WIDTH
    }

    fn takes_lines(&self) -> bool {
        false
    }
}

impl dyn Screen {
    pub fn act(&mut self, app: &mut App, action: Action) -> Outcome {
        match (self.command(app, action), action) {
            (Outcome::Ignored, Action::Edit(edit))
                if self.picker().query.is_empty() && edit.needs_text() =>
            {
                Outcome::Ignored
            }
            (Outcome::Ignored, Action::Edit(edit)) => {
                self.edit(app, |picker| picker.query.edit(edit))
            }
            (Outcome::Ignored, _) => self.picker().step(action),
            (outcome, _) => outcome,
        }
    }

    pub fn type_char(&mut self, app: &mut App, c: char) -> Outcome {
        self.edit(app, |picker| picker.query.type_char(c))
    }

    pub fn paste(&mut self, app: &mut App, text: &str) -> Outcome {
        if !self.takes_lines() && text.len() > LONGEST_LINE {
            let size = format::bytes(text.len() as u64);
            app.refuse(format!("Not pasted: {size} is too much for this field"));
            return Outcome::Handled;
        }
        let text = if self.takes_lines() { text.into() } else { text.trim().replace('\n', " ") };
        self.edit(app, |picker| picker.query.paste(&text))
    }

    fn edit(&mut self, app: &mut App, change: impl FnOnce(&mut Picker)) -> Outcome {
        let before = self.picker().query.revision();
        change(self.picker());
        if self.picker().query.revision() != before {
            self.picker().chosen = 0;
            self.query_changed(app);
        }
        Outcome::Handled
    }
}

impl App {
    fn screen_index<S: Screen>(&self) -> Option<usize> {
        self.screens.iter().position(|screen| (&**screen as &dyn Any).is::<S>())
    }

    pub fn has_screen<S: Screen>(&self) -> bool {
        self.screen_index::<S>().is_some()
    }

    /// Opens a screen in place of any other. Its own key closes it again.
    pub fn toggle<S: Screen>(&mut self, open: impl FnOnce(&mut App) -> S) {
        let was_on_top =
            self.screen_index::<S>().is_some_and(|index| index + 1 == self.screens.len());
        self.screens.clear();
        if !was_on_top {
            let screen = Box::new(open(self));
            self.screens.push(screen);
        }
    }

    /// Does nothing if no such screen is open any more.
    pub fn with_screen<S: Screen>(&mut self, change: impl FnOnce(&mut S, &mut App)) {
        if let Some(index) = self.screen_index::<S>() {
            self.lend_screen(index, |screen, app| {
                if let Some(screen) = (screen as &mut dyn Any).downcast_mut() {
                    change(screen, app);
                }
                Outcome::Handled
            });
        }
    }

    /// `None` if the chat itself is on top.
    pub fn on_top_screen(
        &mut self,
        act: impl FnOnce(&mut dyn Screen, &mut App) -> Outcome,
    ) -> Option<Outcome> {
        Some(self.lend_screen(self.screens.len().checked_sub(1)?, act))
    }

    /// The screen is off the stack meanwhile, so that it can change the app, and open popups over itself.
    fn lend_screen(
        &mut self,
        index: usize,
        act: impl FnOnce(&mut dyn Screen, &mut App) -> Outcome,
    ) -> Outcome {
        let mut screen = self.screens.remove(index);
        let outcome = act(&mut *screen, self);
        if outcome != Outcome::Close {
            self.screens.insert(index.min(self.screens.len()), screen);
        }
        outcome
    }
}
