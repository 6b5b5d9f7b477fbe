//! Every key and command, from the table.

use ratatui::{buffer::Buffer, layout::Rect, style::Style, text::Line};

use super::{
    Outcome, Picker, Screen,
    picker::{Head, draw_nothing},
};
use crate::{
    app::App,
    keys::{Action, Command, sections},
    text,
    view::{Cursor, Hint, inset, put_all},
};

/// Its picker's chosen row is the top one.
#[derive(Default)]
pub struct Help(Picker);

impl Help {
    fn rows(&self, app: &App, width: usize) -> Vec<Line<'static>> {
        let theme = &app.theme;
        let (key_cells, name_cells) = match width {
            100.. => (33, 20),
            60.. => (14, 19),
            _ => (14, 0),
        };
        let row = |command: &Command| {
            let mut keys: Vec<_> = app.keys.all(command.action).collect();
            if !self.0.matches(&format!("{} {} {}", command.usage(), command.help, keys.join(" ")))
            {
                return None;
            }
            while keys.len() > 1 && text::width(&keys.join("  ")) >= key_cells {
                keys.pop();
            }
            if keys.is_empty() && name_cells == 0 {
                keys.push(app.keys.label(command.action, false));
            }
            let keys = text::span(text::column(&keys.join("  "), key_cells), theme.accent);
            let name = text::span(text::column(&command.usage(), name_cells), theme.dim);
            Some(text::spread(
                vec![keys, name, text::span(command.help, Style::new())],
                Vec::new(),
                width,
            ))
        };
        let section = |(scope, commands): (crate::keys::Scope, &[Command])| {
            let rows: Vec<_> = commands.iter().filter_map(row).collect();
            (!rows.is_empty())
                .then(|| [vec![Line::styled(scope.title(), Style::new().bold())], rows].concat())
        };
        sections().filter_map(section).collect::<Vec<_>>().join(&Line::default())
    }
}

impl Screen for Help {
    fn picker(&mut self) -> &mut Picker {
        &mut self.0
    }

    fn command(&mut self, _app: &mut App, _action: Action) -> Outcome {
        Outcome::Ignored
    }

    fn draw(&mut self, app: &App, mut area: Rect, buffer: &mut Buffer) -> Cursor {
        let ui = app.ui();
        let aside = vec![text::span("rebind under [keys] in config.toml", ui.theme.dim)];
        let cursor = self.0.draw_head(
            ui,
            Head { title: "Keys and commands", aside, placeholder: "Type to filter" },
            &mut area,
            buffer,
        );
        let cells = inset(area, 2);
        let (rows, room) = (self.rows(app, cells.width.into()), usize::from(cells.height));
        if rows.is_empty() {
            draw_nothing(ui, "Nothing matches", area, buffer);
        }
        self.0.set_len(rows.len().saturating_sub(room) + 1);
        let top = self.0.chosen;
        put_all(buffer, cells, &rows[self.0.window(rows.len(), room, top..top + room)]);
        cursor
    }

    fn hints(&self, _app: &App) -> Vec<Hint> {
        vec![(Action::Up, "scroll").into(), (Action::PageDown, "more").into(), Action::Back.into()]
    }
}
