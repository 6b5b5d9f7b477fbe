//! The log, live.

use std::time::Instant;

use logs::{Filter, Follower, Level, Record};
use protocol::RequestId;
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Style,
    text::{Line, Span},
};

use super::{
    Outcome, Picker, Screen,
    picker::{Head, draw_nothing},
};
use crate::{
    app::App,
    format,
    keys::{Action, Scope},
    text,
    view::{Cursor, Hint, Ui, put},
};

/// The least severe level of each view, in the order that the key goes through them.
const LEVELS: [(Level, &str); 4] = [
    (Level::TRACE, "all levels"),
    (Level::INFO, "info and above"),
    (Level::WARN, "warnings and errors"),
    (Level::ERROR, "errors"),
];

/// A record among those shown, and a row of it.
type Place = (usize, usize);

pub struct LogView {
    picker: Picker,
    records: Vec<Record>,
    shown: Vec<usize>,
    level: usize,
    /// Whether records of several lines, such as backtraces, show them all.
    whole: bool,
    /// The request whose records are marked.
    request: Option<String>,
    /// Whether its first record has yet to arrive.
    seeking: bool,
    /// `None` follows the end.
    top: Option<Place>,
    /// Rows to scroll by at the next frame.
    scroll: isize,
    height: usize,
    /// Tells this view's mail from that of one that was closed a moment ago.
    opened: Instant,
    _follower: Option<Follower>,
}

fn unreadable(app: &mut App, error: std::io::Error) {
    app.refuse(format!("The log cannot be read: {error}"));
}

impl LogView {
    pub fn open(app: &mut App, query: &str, request: Option<RequestId>) -> Self {
        let (post, opened) = (app.post.clone(), Instant::now());
        let follower = Follower::start(&app.config.paths().logs(), move |batch| {
            post.send(move |app| match batch {
                Ok(batch) => app.with_screen(|view: &mut Self, _| view.add(opened, batch)),
                Err(error) => unreadable(app, error),
            });
        });
        Self {
            picker: Picker::with_query(query),
            records: Vec::new(),
            shown: Vec::new(),
            level: 0,
            whole: false,
            request: request.map(|id| id.to_string()),
            seeking: request.is_some(),
            top: None,
            scroll: 0,
            height: 0,
            opened,
            _follower: follower.map_err(|error| unreadable(app, error)).ok(),
        }
    }

    fn add(&mut self, opened: Instant, batch: Vec<Record>) {
        if opened != self.opened {
            return;
        }
        let known = self.records.len();
        self.records.extend(batch);
        self.filter_from(known);
        let first =
            || self.shown.iter().position(|&index| self.records[index].request == self.request);
        if let Some(at) = self.seeking.then(first).flatten() {
            (self.top, self.seeking) = (Some((at, 0)), false);
        }
    }

    fn filter_from(&mut self, start: usize) {
        let filter = Filter {
            level: LEVELS[self.level].0,
            request: None,
            search: self.picker.query.text().into(),
        };
        self.shown.extend(
            (start..self.records.len()).filter(|&index| filter.keeps(&self.records[index])),
        );
    }

    fn rows(&self, ui: Ui, at: usize, width: usize) -> Vec<Line<'static>> {
        let (record, theme) = (&self.records[self.shown[at]], ui.theme);
        let (ink, level) = match record.level {
            Level::ERROR => (theme.error, theme.error),
            Level::WARN => (Style::new(), theme.warning),
            Level::INFO => (Style::new(), theme.dim),
            _ => (theme.dim, theme.dim),
        };
        let marked = self.request.is_some() && record.request == self.request;
        let mark = Span::styled(if marked { "┃ " } else { "  " }, theme.accent);
        let head = [
            text::span(format!("{} ", record.clock()), theme.dim),
            Span::styled(format!("{:6}", record.level), level),
        ];
        let request = record.request.iter().map(|id| Span::styled(format!("{id} "), theme.accent));
        let (first, rest) =
            record.text.split_once('\n').filter(|_| !self.whole).unwrap_or((&record.text, ""));
        let folded = (!rest.is_empty()).then(|| {
            Span::styled(
                format!(" … {}", format::count(rest.lines().count(), "more line")),
                theme.dim,
            )
        });
        let words: Vec<_> = request.chain([Span::styled(first, ink)]).chain(folded).collect();
        // On a narrow screen the time and level wrap with the text.
        let (head, words) = if width >= 60 {
            (head.to_vec(), words)
        } else {
            (Vec::new(), [head.to_vec(), words].concat())
        };
        let indent = text::spans_width(&head);
        let heads =
            [head].into_iter().chain(std::iter::repeat(vec![text::spaces(indent, Style::new())]));
        let rows = text::wrap(&words, width.saturating_sub(indent + 3));
        heads.zip(rows).map(|(head, row)| [vec![mark.clone()], head, row].concat().into()).collect()
    }

    fn walk(&self, ui: Ui, width: usize, (mut at, row): Place, by: isize) -> Place {
        let height = |at| self.rows(ui, at, width).len() as isize;
        let mut row = (row.min(height(at) as usize - 1)) as isize + by;
        while row < 0 && at > 0 {
            at -= 1;
            row += height(at);
        }
        while row >= height(at) && at + 1 < self.shown.len() {
            row -= height(at);
            at += 1;
        }
        (at, row.max(0) as usize)
    }
}

impl Screen for LogView {
    fn picker(&mut self) -> &mut Picker {
        &mut self.picker
    }

    fn scope(&self) -> Scope {
        Scope::Log
    }

    fn widest(&self) -> u16 {
        u16::MAX
    }

    fn query_changed(&mut self, _app: &mut App) {
        self.shown.clear();
        self.filter_from(0);
        self.top = None;
    }

    fn command(&mut self, app: &mut App, action: Action) -> Outcome {
        match action {
            Action::LogLevel => {
                self.level = (self.level + 1) % LEVELS.len();
                self.query_changed(app);
            }
            Action::Choose => self.whole = !self.whole,
            Action::Up => self.scroll -= 1,
            Action::Down => self.scroll += 1,
            Action::PageUp => self.scroll -= self.height as isize,
            Action::PageDown => self.scroll += self.height as isize,
            Action::Top => self.top = Some((0, 0)),
            Action::Bottom => self.top = None,
            _ => return Outcome::Ignored,
        }
        Outcome::Handled
    }

    fn draw(&mut self, app: &App, mut area: Rect, buffer: &mut Buffer) -> Cursor {
        let ui = app.ui();
        let title = self.request.as_ref().map_or("Log".into(), |id| format!("Log at request {id}"));
        let aside = vec![text::span(LEVELS[self.level].1, ui.theme.dim)];
        let cursor = self.picker.draw_head(
            ui,
            Head { title: &title, aside, placeholder: "Search" },
            &mut area,
            buffer,
        );
        let Some(last) = self.shown.len().checked_sub(1) else {
            draw_nothing(
                ui,
                if self.records.is_empty() { "Nothing is logged yet" } else { "No record matches" },
                area,
                buffer,
            );
            return cursor;
        };

        let (width, scroll) = (usize::from(area.width), std::mem::take(&mut self.scroll));
        self.height = area.height.into();
        let lowest = self.walk(ui, width, (last, usize::MAX), 1 - self.height as isize);
        let top = self.walk(ui, width, self.top.unwrap_or(lowest), scroll).min(lowest);
        self.top = (top < lowest).then_some(top);
        let rows = (top.0..=last).flat_map(|at| self.rows(ui, at, width)).skip(top.1);
        rows.take(self.height).enumerate().for_each(|(y, row)| put(buffer, area, y, &row));
        cursor
    }

    fn hints(&self, _app: &App) -> Vec<Hint> {
        let mut hints = vec![
            Action::LogLevel.into(),
            (Action::Choose, if self.whole { "first lines" } else { "all lines" }).into(),
            (Action::Up, "scroll").into(),
        ];
        hints.extend(self.top.map(|_| (Action::Bottom, "follow").into()));
        hints.push(Action::Back.into());
        hints
    }
}
