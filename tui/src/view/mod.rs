//! Drawing: the frame around every screen, and the pieces that screens share.

mod chat;
mod hints;
mod speech;
mod status;

pub use hints::Hint;
use ratatui::{
    Frame,
    buffer::Buffer,
    layout::Rect,
    style::Style,
    text::{Line, Span},
    widgets::{Block, BorderType, Clear, Widget},
};

use crate::{app::App, editor::Window, keys::Keymap, markdown::Highlighter, text, theme::Theme};

/// Longer lines are hard to read, so a wide terminal gets margins.
pub const READING_WIDTH: u16 = 110;

#[derive(Clone, Copy)]
pub struct Ui<'a> {
    pub theme: &'a Theme,
    pub keys: &'a Keymap,
    pub highlighter: &'a Highlighter,
    /// Whether a message is selected, so that plain letters are commands.
    pub selecting: bool,
}

impl App {
    pub fn draw(&mut self, frame: &mut Frame) {
        let mut screens = std::mem::take(&mut self.screens);
        let base = screens.iter().rposition(|screen| !screen.is_popup());
        let widest = base.map_or(READING_WIDTH, |base| screens[base].widest());
        let mut area = centred(frame.area(), widest);
        let footer = if area.height > 6 { take_bottom(&mut area, 1) } else { Rect::ZERO };
        let buffer = frame.buffer_mut();

        let mut cursor = None;
        if base.is_some() {
            self.draw_notices(&mut area, buffer);
        } else {
            cursor = self.draw_chat(area, buffer);
        }
        for screen in &mut screens[base.unwrap_or(0)..] {
            if screen.is_popup() {
                buffer.set_style(area, self.theme.faint.not_bold());
            }
            cursor = screen.draw(self, area, buffer);
        }
        let hints = screens.last().map_or_else(|| self.chat_hints(), |screen| screen.hints(self));
        let ui = Ui { selecting: self.is_selecting() && screens.is_empty(), ..self.ui() };
        let footer = inset(footer, 2);
        put(buffer, footer, 0, &ui.hints(hints, footer.width.into()).into());
        if let Some(cursor) = cursor.filter(|&cursor| frame.area().contains(cursor)) {
            frame.set_cursor_position(cursor);
        }
        self.screens = screens;
    }
}

pub type Cursor = Option<ratatui::layout::Position>;

/// Draws `line` on a row of `area`, if there is such a row.
pub fn put(buffer: &mut Buffer, area: Rect, row: usize, line: &Line) {
    let area = area.intersection(buffer.area);
    if row < area.height.into() && area.width > 0 {
        buffer.set_line(area.x, area.y + row as u16, line, area.width);
    }
}

pub fn put_all(buffer: &mut Buffer, area: Rect, lines: &[Line]) {
    lines.iter().enumerate().for_each(|(row, line)| put(buffer, area, row, line));
}

/// `area` less `cells` at its left and at its right.
pub fn inset(area: Rect, cells: u16) -> Rect {
    let cells = cells.min(area.width / 2);
    Rect { x: area.x + cells, width: area.width - 2 * cells, ..area }
}

pub fn centred(area: Rect, widest: u16) -> Rect {
    inset(area, area.width.saturating_sub(widest) / 2)
}

pub fn take_top(area: &mut Rect, rows: usize) -> Rect {
    let taken = Rect { height: rows.min(area.height.into()) as u16, ..*area };
    (area.y, area.height) = (taken.bottom(), area.height - taken.height);
    taken
}

pub fn take_bottom(area: &mut Rect, rows: usize) -> Rect {
    let height = rows.min(area.height.into()) as u16;
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

/// Wrapped rows with `mark` before the first and as much space before the others.
pub fn hanging(mark: Span<'static>, spans: &[Span], width: usize) -> Vec<Line<'static>> {
    let indent = text::spaces(mark.width(), Style::new());
    let rows = text::wrap(spans, width.saturating_sub(mark.width()));
    let marks = [mark].into_iter().chain(std::iter::repeat(indent));
    marks.zip(rows).map(|(mark, row)| [vec![mark], row].concat().into()).collect()
}

/// Clears `area` and draws a box around it. Returns its inside, less a cell at each side.
pub fn boxed(buffer: &mut Buffer, area: Rect, style: Style) -> Rect {
    let area = area.intersection(buffer.area);
    let block = Block::bordered().border_type(BorderType::Rounded).border_style(style);
    let inside = block.inner(area);
    Clear.render(area, buffer);
    block.render(area, buffer);
    inset(inside, 1)
}

/// Writes over a box's top or bottom edge, from the left or from the right.
pub fn on_edge(buffer: &mut Buffer, edge: Rect, spans: Vec<Span<'static>>, right: bool) {
    if spans.is_empty() {
        return;
    }
    let edge = inset(Rect { height: edge.height.min(1), ..edge }, 2);
    let spans = [vec![Span::raw(" ")], spans, vec![Span::raw(" ")]].concat();
    let width = edge.width.min(text::spans_width(&spans) as u16);
    let cells = Rect { x: if right { edge.right() - width } else { edge.x }, width, ..edge };
    Clear.render(cells.intersection(buffer.area), buffer);
    put(buffer, cells, 0, &spans.into());
}

impl Ui<'_> {
    /// One row of a list, marked in a way that needs no colour.
    pub fn list_row(
        self,
        left: Vec<Span<'static>>,
        right: Vec<Span<'static>>,
        chosen: bool,
        area: Rect,
        buffer: &mut Buffer,
    ) {
        let band = inset(area, 1);
        if chosen {
            buffer.set_style(band, self.theme.chosen);
            put(buffer, band, 0, &Line::styled("▌", self.theme.accent));
        }
        let cells = inset(band, 1);
        let cells = Rect { x: cells.x + 2, width: cells.width.saturating_sub(2), ..cells };
        put(buffer, cells, 0, &text::spread(left, right, cells.width.into()));
    }

    /// A bar `cells` wide, of which `fraction` is filled.
    pub fn bar(self, fraction: f64, cells: usize, filled: Style) -> [Span<'static>; 2] {
        let done = ((fraction.clamp(0.0, 1.0) * cells as f64).ceil() as usize).min(cells);
        let rest = if self.theme.has_surface() { "━" } else { "┄" };
        [
            Span::styled("━".repeat(done), filled),
            Span::styled(rest.repeat(cells - done), self.theme.faint),
        ]
    }

    /// An editor's rows after a prompt mark, or `placeholder` if it is empty.
    pub fn field(
        self,
        window: &Window,
        placeholder: &str,
        area: Rect,
        buffer: &mut Buffer,
    ) -> Cursor {
        let mark = area.width.min(PROMPT_CELLS).min(area.width.saturating_sub(1));
        let cells = Rect { x: area.x + mark, width: area.width - mark, ..area };
        put(buffer, Rect { width: mark, ..area }, 0, &Line::styled("›", self.theme.accent.bold()));
        put_all(buffer, cells, &window.rows);
        if !window.more_above && matches!(&window.rows[..], [row] if row.spans.is_empty()) {
            put(
                buffer,
                cells,
                0,
                &Line::styled(text::clip(placeholder, cells.width.into()), self.theme.dim),
            );
        }
        let (x, y) = window.cursor;
        (!area.is_empty()).then(|| (cells.x + x as u16, cells.y + y as u16).into())
    }
}

/// The cells that [`Ui::field`] takes before the text.
pub const PROMPT_CELLS: u16 = 2;
