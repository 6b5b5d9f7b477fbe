//! Tables, squeezed to the width at hand.

use pulldown_cmark::Alignment;
use ratatui::{style::Style, text::Span};

use super::Look;
use crate::text;

const GUTTER: usize = 3;
/// With less than this for each column, records are easier to read than a grid.
const NARROWEST: usize = 5;

type Cell = Vec<Span<'static>>;

pub struct Table {
    pub alignments: Vec<Alignment>,
    /// The first is the header.
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn render(&self, look: Look) -> Vec<Vec<Span<'static>>> {
        let Some(widths) = self.widths(look.width) else { return self.records(look) };
        let mut lines = Vec::new();
        for (index, cells) in self.rows.iter().enumerate() {
            let wrapped: Vec<_> =
                cells.iter().zip(&widths).map(|(c, &w)| text::wrap(c, w)).collect();
            for depth in 0..wrapped.iter().map(Vec::len).max().unwrap_or(0) {
                let cell = |((rows, &width), alignment): ((&Vec<Cell>, _), _)| {
                    align(rows.get(depth).cloned().unwrap_or_default(), width, alignment)
                };
                let cells: Vec<_> =
                    wrapped.iter().zip(&widths).zip(&self.alignments).map(cell).collect();
                lines.push(cells.join(&Span::styled(" │ ", look.theme.faint)));
            }
            if index == 0 {
                let rules: Vec<_> = widths.iter().map(|&width| "─".repeat(width)).collect();
                lines.push(vec![Span::styled(rules.join("─┼─"), look.theme.faint)]);
            }
        }
        lines
    }

    /// Narrow columns get what they need and the others share the rest.
    fn widths(&self, room: usize) -> Option<Vec<usize>> {
        let count = self.alignments.len();
        let natural = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            let lines = cells.flat_map(|cell| cell.split(|span| span.content == "\n"));
            lines.map(text::spans_width).max().unwrap_or(0).max(1)
        };
        let mut widths: Vec<_> = (0..count).map(natural).collect();
        let mut order: Vec<_> = (0..count).collect();
        order.sort_by_key(|&column| widths[column]);
        let mut left = room.checked_sub(GUTTER * count.saturating_sub(1))?;
        for (placed, column) in order.into_iter().enumerate() {
            let share = left / (count - placed);
            if share < widths[column].min(NARROWEST) {
                return None;
            }
            widths[column] = widths[column].min(share);
            left -= widths[column];
        }
        Some(widths)
    }

    fn records(&self, look: Look) -> Vec<Vec<Span<'static>>> {
        let Some((header, body)) = self.rows.split_first() else { return Vec::new() };
        if body.is_empty() {
            return text::wrap(&header.join(&Span::raw(", ")), look.width);
        }
        let field = |(name, value): (&Cell, &Cell)| {
            text::wrap(&[name.clone(), value.clone()].join(&Span::raw(": ")), look.width)
        };
        let record = |row: &Vec<Cell>| header.iter().zip(row).flat_map(field).collect::<Vec<_>>();
        body.iter().map(record).collect::<Vec<_>>().join(&Vec::new())
    }
}

fn align(mut spans: Cell, width: usize, alignment: &Alignment) -> Cell {
    let spare = width.saturating_sub(text::spans_width(&spans));
    let before = match alignment {
        Alignment::Right => spare,
        Alignment::Center => spare / 2,
        Alignment::Left | Alignment::None => 0,
    };
    spans.insert(0, text::spaces(before, Style::new()));
    spans.push(text::spaces(spare - before, Style::new()));
    spans
}
