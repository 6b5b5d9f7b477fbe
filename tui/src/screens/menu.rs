//! Popups with a short list: the command palette and a message's code blocks.

use ratatui::{buffer::Buffer, layout::Rect, style::Style};

use super::{
    Outcome, Picker, Screen,
    picker::{draw_nothing, popup},
};
use crate::{
    app::App,
    format,
    keys::{Action, Command},
    markdown::CodeBlock,
    text,
    view::{Cursor, Hint, take_top},
};

const MOST_ROWS: usize = 12;

struct Choice {
    name: String,
    detail: String,
    aside: String,
    run: Box<dyn FnOnce(&mut App)>,
}

struct Menu {
    title: &'static str,
    verb: &'static str,
    picker: Picker,
    choices: Vec<Choice>,
    shown: Vec<usize>,
}

pub fn open_palette(app: &mut App) {
    let choice = |command: &'static Command| Choice {
        name: command.name.into(),
        detail: command.help.into(),
        // The chat list's keys do not work from here.
        aside: app
            .keys
            .all(command.action)
            .next()
            .filter(|_| command.has_key_in_chat())
            .unwrap_or_default(),
        run: Box::new(|app| app.run(command.action, "")),
    };
    let choices = Command::slashed()
        .filter(|command| command.action != Action::Palette)
        .map(choice)
        .collect();
    Menu::open(app, "Commands", "run", choices);
}

pub fn choose_code_block(app: &mut App, blocks: Vec<CodeBlock>) {
    let choice = |(index, block): (usize, CodeBlock)| Choice {
        name: format!("{} {}", index + 1, text::clip(&block.language, 12)),
        detail: text::clip(block.code.trim_start().lines().next().unwrap_or_default(), 80),
        aside: format::count(block.code.lines().count(), "line"),
        run: Box::new(move |app| app.copy_block(&block)),
    };
    Menu::open(
        app,
        "Copy a code block",
        "copy",
        blocks.into_iter().enumerate().map(choice).collect(),
    );
}

impl Menu {
    fn open(app: &mut App, title: &'static str, verb: &'static str, choices: Vec<Choice>) {
        let mut menu = Self { title, verb, picker: Picker::default(), choices, shown: Vec::new() };
        menu.query_changed(app);
        app.screens.push(Box::new(menu));
    }
}

impl Screen for Menu {
    fn picker(&mut self) -> &mut Picker {
        &mut self.picker
    }

    fn is_popup(&self) -> bool {
        true
    }

    /// Names match loosely, and come before the descriptions that hold the words.
    fn query_changed(&mut self, _app: &mut App) {
        self.shown = self.picker.fuzzy(self.choices.iter().map(|choice| choice.name.as_str()));
        for (index, choice) in self.choices.iter().enumerate() {
            if !self.shown.contains(&index) && self.picker.matches(&choice.detail) {
                self.shown.push(index);
            }
        }
        self.picker.set_len(self.shown.len());
    }

    fn command(&mut self, app: &mut App, action: Action) -> Outcome {
        match (action, self.shown.get(self.picker.chosen)) {
            (Action::Choose, Some(&index)) => (self.choices.swap_remove(index).run)(app),
            (Action::Palette, _) => {}
            _ => return Outcome::Ignored,
        }
        Outcome::Close
    }

    fn draw(&mut self, app: &App, area: Rect, buffer: &mut Buffer) -> Cursor {
        let ui = app.ui();
        let mut inside =
            popup(ui, self.title, self.shown.len().clamp(1, MOST_ROWS) + 1, area, buffer);
        let cursor = self.picker.draw_field(ui, "Type to filter", take_top(&mut inside, 1), buffer);
        let rows = Rect { x: inside.x.saturating_sub(2), width: inside.width + 4, ..inside };
        if self.shown.is_empty() {
            draw_nothing(ui, "Nothing matches", rows, buffer);
        }
        let names = self.choices.iter().map(|choice| text::width(&choice.name)).max().unwrap_or(0);
        for (cells, at) in rows.rows().zip(self.picker.visible(rows.height.into())) {
            let choice = &self.choices[self.shown[at]];
            let left = vec![
                text::span(text::column(&choice.name, names + 2), Style::new()),
                text::span(&choice.detail, ui.theme.dim),
            ];
            ui.list_row(
                left,
                vec![text::span(&choice.aside, ui.theme.dim)],
                at == self.picker.chosen,
                cells,
                buffer,
            );
        }
        cursor
    }

    fn hints(&self, _app: &App) -> Vec<Hint> {
        vec![Action::Up.into(), (Action::Choose, self.verb).into(), Action::Back.into()]
    }
}
