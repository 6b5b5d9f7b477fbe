//! What the screens share: a field to type in, a chosen row, and the frame around them.

use std::ops::Range;

use nucleo_matcher::{
    Config, Matcher, Utf32Str,
    pattern::{AtomKind, CaseMatching, Normalization, Pattern},
};
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    text::{Line, Span},
};

use super::Outcome;
use crate::{
    editor::Editor,
    keys::Action,
    text,
    view::{
        Cursor, PROMPT_CELLS, Ui, boxed, centred, inset, on_edge, put, put_all, take_bottom,
        take_top,
    },
};

const POPUP_WIDTH: u16 = 76;

#[derive(Default)]
pub struct Picker {
    pub query: Editor,
    pub chosen: usize,
    len: usize,
    top: usize,
    page: usize,
}

impl Picker {
    pub fn with_query(query: &str) -> Self {
        Self { query: Editor::with_text(query), ..Self::default() }
    }

    pub fn set_len(&mut self, len: usize) {
        (self.len, self.chosen) = (len, self.chosen.min(len.saturating_sub(1)));
    }

    pub fn step(&mut self, action: Action) -> Outcome {
        let chosen = match action {
            Action::Up => self.chosen.saturating_sub(1),
            Action::Down => self.chosen + 1,
            Action::PageUp => self.chosen.saturating_sub(self.page),
            Action::PageDown => self.chosen + self.page,
            Action::Top => 0,
            Action::Bottom => self.len,
            _ => return Outcome::Ignored,
        };
        self.chosen = chosen.min(self.len.saturating_sub(1));
        Outcome::Handled
    }

    /// Which of `len` rows to draw in `room`, so that those in `wanted` show.
    pub fn window(&mut self, len: usize, room: usize, wanted: Range<usize>) -> Range<usize> {
        self.page = room.max(1);
        self.top = self
            .top
            .min(wanted.start)
            .max(wanted.end.saturating_sub(self.page))
            .min(len.saturating_sub(room));
        self.top..len.min(self.top + room)
    }

    /// The rows in view, where each is one choice.
    pub fn visible(&mut self, room: usize) -> Range<usize> {
        self.window(self.len, room, self.chosen..self.chosen + 1)
    }

    /// The indexes of the `names` that the query matches loosely, the best first.
    pub fn fuzzy<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<usize> {
        let pattern = Pattern::new(
            self.query.text(),
            CaseMatching::Ignore,
            Normalization::Smart,
            AtomKind::Fuzzy,
        );
        let (mut matcher, mut scratch) = (Matcher::new(Config::DEFAULT), Vec::new());
        let score = |(index, name)| {
            Some((index, pattern.score(Utf32Str::new(name, &mut scratch), &mut matcher)?))
        };
        let mut scored: Vec<_> = names.enumerate().filter_map(score).collect();
        scored.sort_by_key(|&(_, score)| std::cmp::Reverse(score));
        scored.into_iter().map(|(index, _)| index).collect()
    }

    /// Whether the query's words are all in `text`, in any case.
    pub fn matches(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.query.text().to_lowercase().split_whitespace().all(|word| text.contains(word))
    }

    pub fn draw_field(
        &mut self,
        ui: Ui,
        placeholder: &str,
        area: Rect,
        buffer: &mut Buffer,
    ) -> Cursor {
        let width = area.width.saturating_sub(PROMPT_CELLS);
        let window = self.query.window(width.into(), area.height.into(), ui.theme.accent);
        ui.field(&window, placeholder, area, buffer)
    }

    /// Takes the top of `area` for the screen's name and its field.
    pub fn draw_head(
        &mut self,
        ui: Ui,
        head: Head,
        area: &mut Rect,
        buffer: &mut Buffer,
    ) -> Cursor {
        if area.height < 7 || area.width < 12 {
            return self.draw_field(ui, head.title, take_top(area, 1), buffer);
        }
        let frame = take_top(area, 3);
        let inside = boxed(buffer, frame, ui.theme.faint);
        let room = usize::from(frame.width).saturating_sub(text::width(head.title) + 9);
        if text::spans_width(&head.aside) <= room {
            on_edge(buffer, frame, head.aside, true);
        }
        on_edge(buffer, frame, vec![text::span(head.title, ui.theme.accent.bold())], false);
        self.draw_field(ui, head.placeholder, inside, buffer)
    }
}

pub struct Head<'a> {
    pub title: &'a str,
    pub aside: Vec<Span<'static>>,
    pub placeholder: &'a str,
}

/// Takes the bottom of `area` for a rule and `rows` rows about the chosen item, if there is room.
pub fn draw_details(ui: Ui, lines: &[Line], rows: usize, area: &mut Rect, buffer: &mut Buffer) {
    if usize::from(area.height) >= rows + 5 {
        let mut pane = inset(take_bottom(area, rows + 1), 2);
        put(
            buffer,
            take_top(&mut pane, 1),
            0,
            &Line::styled("─".repeat(pane.width.into()), ui.theme.faint),
        );
        put_all(buffer, pane, lines);
    }
}

pub fn draw_nothing(ui: Ui, words: &str, area: Rect, buffer: &mut Buffer) {
    put(
        buffer,
        inset(area, 4),
        usize::from(area.height > 1),
        &text::span(words, ui.theme.dim).into(),
    );
}

/// The cells across the inside of a popup.
pub fn popup_width(area: Rect) -> usize {
    centred(area, POPUP_WIDTH).width.saturating_sub(4).into()
}

/// Draws a box for `rows` rows in the upper part of `area`, and returns its inside.
pub fn popup(ui: Ui, title: &str, rows: usize, area: Rect, buffer: &mut Buffer) -> Rect {
    let mut area = centred(area, POPUP_WIDTH);
    let above = usize::from(area.height).saturating_sub(rows + 2).min(usize::from(area.height) / 5);
    take_top(&mut area, above);
    let frame = take_top(&mut area, rows + 2);
    let inside = boxed(buffer, frame, ui.theme.accent);
    on_edge(buffer, frame, vec![text::span(title, ui.theme.accent.bold())], false);
    inside
}
