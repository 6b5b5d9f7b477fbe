//! A popup that asks for one value.

use ratatui::{buffer::Buffer, layout::Rect};

use super::{
    Outcome, Picker, Screen,
    picker::{popup, popup_width},
};
use crate::{
    app::{App, Effect},
    keys::Action,
    text,
    view::{Cursor, Hint, PROMPT_CELLS, put_all, take_top},
};

const MOST_ROWS: usize = 10;

/// Takes the answer, or says what is wrong with it.
type Accept = Box<dyn FnMut(&mut App, &str) -> Result<(), String>>;

pub struct Question {
    pub title: String,
    pub note: String,
    pub takes_lines: bool,
    picker: Picker,
    mistake: Option<String>,
    accept: Accept,
}

impl Question {
    pub fn new(
        title: &str,
        note: &str,
        value: &str,
        accept: impl FnMut(&mut App, &str) -> Result<(), String> + 'static,
    ) -> Self {
        let (title, note, picker) = (title.into(), note.into(), Picker::with_query(value));
        Self { title, note, takes_lines: false, picker, mistake: None, accept: Box::new(accept) }
    }
}

impl Screen for Question {
    fn picker(&mut self) -> &mut Picker {
        &mut self.picker
    }

    fn is_popup(&self) -> bool {
        true
    }

    fn takes_lines(&self) -> bool {
        self.takes_lines
    }

    fn query_changed(&mut self, _app: &mut App) {
        self.mistake = None;
    }

    fn command(&mut self, app: &mut App, action: Action) -> Outcome {
        let field = &mut self.picker.query;
        match action {
            Action::Choose => match (self.accept)(app, field.text()) {
                Ok(()) => return Outcome::Close,
                Err(mistake) => self.mistake = Some(mistake),
            },
            Action::Up | Action::Down => {
                field.move_row(if action == Action::Up { -1 } else { 1 });
            }
            Action::Newline if self.takes_lines => field.type_char('\n'),
            Action::ExternalEditor if self.takes_lines => {
                app.effects.push(Effect::Edit(field.text().into()))
            }
            _ => return Outcome::Ignored,
        }
        Outcome::Handled
    }

    fn draw(&mut self, app: &App, area: Rect, buffer: &mut Buffer) -> Cursor {
        let (ui, width) = (app.ui(), popup_width(area));
        let note = match &self.mistake {
            Some(mistake) => text::paragraph(mistake, ui.theme.error, width),
            None => text::paragraph(&self.note, ui.theme.dim, width),
        };
        let field = self.picker.query.window(
            width.saturating_sub(PROMPT_CELLS.into()),
            MOST_ROWS,
            ui.theme.accent,
        );
        let mut inside = popup(ui, &self.title, field.rows.len() + 1 + note.len(), area, buffer);
        let cursor =
            self.picker.draw_field(ui, "", take_top(&mut inside, field.rows.len()), buffer);
        take_top(&mut inside, 1);
        put_all(buffer, inside, &note);
        cursor
    }

    fn hints(&self, _app: &App) -> Vec<Hint> {
        let lines = [Action::Newline, Action::ExternalEditor]
            .into_iter()
            .filter(|_| self.takes_lines)
            .map(Hint::from);
        [(Action::Choose, "save").into()]
            .into_iter()
            .chain(lines)
            .chain([(Action::Back, "cancel").into()])
            .collect()
    }
}
