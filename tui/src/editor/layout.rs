//! The editor's rows, worked out only as far as the cursor and kept between key presses.

use ratatui::{
    style::Style,
    text::{Line, Span},
};

use super::Editor;
use crate::text;

#[derive(Debug, Default)]
pub struct Layout {
    width: usize,
    /// Where each row known so far ends.
    ends: Vec<usize>,
    top: usize,
    /// The column that a run of moves up and down tries to keep.
    pub goal: Option<usize>,
}

impl Layout {
    /// A shorter word may move up a row, so the row before the change goes too.
    pub fn forget_from(&mut self, byte: usize) {
        self.ends.truncate(self.ends.partition_point(|&end| end < byte).saturating_sub(2));
        self.goal = None;
    }

    fn start(&self, row: usize) -> usize {
        row.checked_sub(1).map_or(0, |above| self.ends[above])
    }
}

/// The rows in view and the cursor's cell among them.
pub struct Window {
    pub rows: Vec<Line<'static>>,
    pub cursor: (usize, usize),
    pub more_above: bool,
    pub more_below: bool,
}

impl Editor {
    /// Each character or fold from `at` on, with its cells.
    fn units(&self, mut at: usize) -> impl Iterator<Item = (&str, usize)> {
        let mut folds = self.folds.iter().filter(move |fold| fold.range.start >= at).peekable();
        std::iter::from_fn(move || {
            let unit = match folds.next_if(|fold| fold.range.start == at) {
                Some(fold) => (&self.text[fold.range.clone()], text::width(&fold.label)),
                None => {
                    let end = folds.peek().map_or(self.text.len(), |fold| fold.range.start);
                    let cluster = text::clusters(&self.text[at..end]).next()?;
                    (cluster, text::cells(cluster))
                }
            };
            at += unit.0.len();
            Some(unit)
        })
    }

    /// Lays out one more row, if there is one. The last row ends past the text, so that it holds
    /// the cursor there.
    fn extend(&mut self) -> bool {
        let start = self.layout.start(self.layout.ends.len());
        if start > self.text.len() {
            return false;
        }
        let end = start + text::row_len(self.units(start), self.layout.width);
        let open = end == self.text.len() && {
            let last =
                self.units(start).fold((0, ""), |(used, _), (unit, cells)| (used + cells, unit));
            start == end || last.1 != "\n" && last.0 <= self.layout.width
        };
        self.layout.ends.push(end + usize::from(open));
        true
    }

    fn has_row(&mut self, row: usize) -> bool {
        while self.layout.ends.len() <= row && self.extend() {}
        row < self.layout.ends.len()
    }

    /// Each unit of a row, with its offset and cells.
    fn row_units(&self, row: usize) -> impl Iterator<Item = (usize, &str, usize)> {
        let (start, end) = (self.layout.start(row), self.layout.ends[row]);
        let placed = self.units(start).scan(start, |at, (unit, cells)| {
            *at += unit.len();
            Some((*at - unit.len(), unit, cells))
        });
        placed.take_while(move |unit| unit.0 < end)
    }

    fn cursor_cell(&mut self) -> (usize, usize) {
        while self.layout.ends.last().is_none_or(|&end| end <= self.cursor) && self.extend() {}
        let row = self.layout.ends.partition_point(|&end| end <= self.cursor);
        let before = self.row_units(row).take_while(|unit| unit.0 < self.cursor);
        (before.map(|unit| unit.2).sum(), row)
    }

    /// Moves one row up or down, and says whether there was such a row.
    pub fn move_row(&mut self, step: isize) -> bool {
        let (column, row) = self.cursor_cell();
        let Some(row) = row.checked_add_signed(step).filter(|&row| self.has_row(row)) else {
            return false;
        };
        let goal = *self.layout.goal.get_or_insert(column);
        let (mut cursor, mut used) = (self.layout.start(row), 0);
        for (at, unit, cells) in self.row_units(row) {
            used += cells;
            if used > goal || at + unit.len() == self.layout.ends[row] {
                break;
            }
            cursor = at + unit.len();
        }
        (self.cursor, self.typing) = (cursor, false);
        true
    }

    /// At most `height` rows around the cursor. One of the `width` cells is kept for the cursor.
    pub fn window(&mut self, width: usize, height: usize, fold_style: Style) -> Window {
        let (width, height) = (width.saturating_sub(1), height.max(1));
        if self.layout.width != width {
            self.layout = Layout { width, ..Layout::default() };
        }
        let (column, row) = self.cursor_cell();
        self.has_row(row + height);
        let known = self.layout.ends.len();
        let top = self.layout.top.clamp((row + 1).saturating_sub(height), row);
        let top = top.min(known.saturating_sub(height));
        self.layout.top = top;
        let draw = |row| -> Line {
            let shown = self.row_units(row).filter(|unit| unit.1 != "\n");
            shown
                .map(|(at, unit, _)| match self.folds.iter().find(|fold| fold.range.start == at) {
                    Some(fold) => Span::styled(fold.label.clone(), fold_style),
                    None => text::span(unit, Style::new()),
                })
                .collect()
        };
        Window {
            rows: (top..known.min(top + height)).map(draw).collect(),
            cursor: (column.min(width), row - top),
            more_above: top > 0,
            more_below: known > top + height,
        }
    }
}
