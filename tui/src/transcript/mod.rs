//! The scrolling transcript. Its place is a row of a part of a message, never a count of all rows,
//! so only what is on screen is ever laid out.

mod entry;
mod reply;

use std::collections::{HashMap, HashSet};

use chats::{Chat, MessageId};
use ratatui::{buffer::Buffer, layout::Rect, text::Line};

use self::entry::{Entry, Part};
use crate::{
    text,
    view::{Ui, put},
};

/// The cells left of the messages, where the selection is marked.
const GUTTER: u16 = 1;
const LAID_OUT_MESSAGES: usize = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// Its position in the branch.
    message: usize,
    part: Part,
    row: usize,
}

/// A move that needs the layout, and so waits for the next frame.
enum Move {
    Rows(isize),
    Pages(isize),
    ToSelection,
    ToHit,
}

#[derive(Default)]
pub struct Transcript {
    /// `None` follows the end.
    top: Option<Place>,
    moves: Vec<Move>,
    selected: Option<usize>,
    /// The message that a search led to, and the words as it spells them.
    hit: Option<(MessageId, String)>,
    unfolded: HashSet<MessageId>,
    entries: HashMap<MessageId, Entry>,
    /// The oldest message that the model still sees, if there are older ones.
    pub context_start: Option<MessageId>,
}

/// What the transcript shows besides the chat.
pub struct Scene<'a> {
    pub ui: Ui<'a>,
    pub chat: &'a Chat,
    /// The message that is being answered or written, and the row that says how that is going.
    pub activity: Option<(MessageId, Line<'static>)>,
    pub halted: bool,
}

impl Transcript {
    pub fn selected(&self) -> Option<usize> {
        self.selected
    }

    pub fn select(&mut self, position: Option<usize>) {
        (self.selected, self.hit) = (position, None);
        self.moves.push(Move::ToSelection);
    }

    pub fn hit(&self) -> Option<MessageId> {
        self.hit.as_ref().map(|hit| hit.0)
    }

    /// It selects nothing, or what the user types next would be taken for commands.
    pub fn show_hit(&mut self, message: MessageId, words: String) {
        (self.selected, self.hit) = (None, Some((message, words)));
        self.unfolded.insert(message);
        self.moves.push(Move::ToHit);
    }

    pub fn toggle_fold(&mut self, message: MessageId) {
        if !self.unfolded.remove(&message) {
            self.unfolded.insert(message);
        }
        self.moves.push(Move::ToSelection);
    }

    pub fn scroll(&mut self, rows: isize) {
        self.moves.push(Move::Rows(rows));
    }

    pub fn turn_pages(&mut self, pages: isize) {
        self.moves.push(Move::Pages(pages));
    }

    pub fn go_to_start(&mut self) {
        self.moves.clear();
        self.top = Some(Place::default());
    }

    pub fn follow(&mut self) {
        self.moves.clear();
        (self.top, self.hit) = (None, None);
    }

    pub fn forget_layout(&mut self) {
        self.entries.clear();
    }

    pub fn is_following(&self) -> bool {
        self.top.is_none()
    }

    pub fn draw(&mut self, scene: &Scene, area: Rect, buffer: &mut Buffer) {
        let Some(last) = scene.chat.path().len().checked_sub(1) else { return };
        if self.entries.len() > LAID_OUT_MESSAGES {
            self.entries.clear();
        }
        let inner =
            Rect { x: area.x + GUTTER, width: area.width.saturating_sub(2 * GUTTER), ..area };
        let (moves, height) = (std::mem::take(&mut self.moves), usize::from(area.height));
        let mut page = Page { state: self, scene, width: inner.width.into(), height, last };
        let end = page.end_of(last);
        let lowest = page.walk(end, 1 - height as isize);
        let mut top = page.state.top.map_or(lowest, |top| page.settle(top));
        for step in moves {
            top = page.moved(top, step).min(lowest);
        }
        top = top.min(lowest);
        page.state.top = (top < lowest).then_some(top);

        let mut next = Some(top);
        for y in 0..height {
            let Some(place) = next else { break };
            let rows = page.rows(place.message, place.part);
            let Some(row) = rows.get(place.row) else { break };
            let cells = inner.rows().nth(y).unwrap_or_default();
            let cells = page.paint(place, row, cells, buffer);
            if page.state.selected == Some(place.message) && place.part != Part::Gap {
                put(buffer, area, y, &Line::styled("┃", scene.ui.theme.accent));
            }
            page.mark_hit(place, row, cells, buffer);
            next = page.step(place, rows.len(), true);
        }
    }
}

/// The transcript at one size.
struct Page<'a> {
    state: &'a mut Transcript,
    scene: &'a Scene<'a>,
    width: usize,
    height: usize,
    last: usize,
}

impl Page<'_> {
    /// The part after or before one, which may be in the next message.
    fn neighbour(&mut self, message: usize, part: Part, forward: bool) -> Option<(usize, Part)> {
        match self.part_beside(message, part, forward) {
            Some(part) => Some((message, part)),
            None if forward => (message < self.last).then_some((message + 1, Part::Gap)),
            None => Some((message.checked_sub(1)?, Part::Foot)),
        }
    }

    /// One row on from `place`, whose part has `len` rows.
    fn step(&mut self, place: Place, len: usize, forward: bool) -> Option<Place> {
        let row = if forward { Some(place.row + 1) } else { place.row.checked_sub(1) };
        if let Some(row) = row.filter(|&row| row < len) {
            return Some(Place { row, ..place });
        }
        let Place { mut message, mut part, .. } = place;
        loop {
            (message, part) = self.neighbour(message, part, forward)?;
            if let Some(last) = self.rows(message, part).len().checked_sub(1) {
                return Some(Place { message, part, row: if forward { 0 } else { last } });
            }
        }
    }

    /// The place `rows` rows on from a settled one, or as far as there is.
    fn walk(&mut self, mut place: Place, rows: isize) -> Place {
        let mut len = self.rows(place.message, place.part).len();
        for _ in 0..rows.unsigned_abs() {
            let Some(next) = self.step(place, len, rows > 0) else { break };
            if (next.message, next.part) != (place.message, place.part) {
                len = self.rows(next.message, next.part).len();
            }
            place = next;
        }
        place
    }

    /// The nearest row that exists, after a resize, a fold or a change of branch.
    fn settle(&mut self, place: Place) -> Place {
        let place = Place { message: place.message.min(self.last), ..place };
        match self.rows(place.message, place.part).len().checked_sub(1) {
            Some(last) => Place { row: place.row.min(last), ..place },
            None => {
                self.step(place, 0, false).or_else(|| self.step(place, 0, true)).unwrap_or(place)
            }
        }
    }

    fn end_of(&mut self, message: usize) -> Place {
        self.settle(Place { message, part: Part::Foot, row: usize::MAX - 1 })
    }

    fn moved(&mut self, top: Place, step: Move) -> Place {
        let height = self.height as isize;
        let selected = self.state.selected.map(|message| message.min(self.last));
        match (step, selected) {
            (Move::Rows(rows), _) => self.walk(top, rows),
            (Move::Pages(pages), _) => self.walk(top, pages * (height - 2).max(1)),
            (Move::ToSelection, Some(message)) => {
                let start = self.settle(Place { message, ..Place::default() });
                let end = self.end_of(message);
                let ending_here = self.walk(end, 1 - height);
                // A message taller than the screen stays put while some of it is in view.
                top.clamp(start.min(ending_here), start.max(ending_here))
            }
            (Move::ToHit, _) => {
                let Some(place) = self.place_of_hit() else { return top };
                let place = self.settle(place);
                self.walk(place, -height / 3)
            }
            (Move::ToSelection, None) => top,
        }
    }

    fn mark_hit(&self, place: Place, row: &Line, area: Rect, buffer: &mut Buffer) {
        let message = self.scene.chat.at(place.message).map(|message| message.id);
        let is_here =
            |(hit, words): &&(MessageId, String)| Some(*hit) == message && !words.is_empty();
        let Some((_, words)) = self.state.hit.as_ref().filter(is_here) else { return };
        let shown = row.to_string();
        for (at, _) in shown.match_indices(words) {
            let (x, width) = (text::width(&shown[..at]) as u16, text::width(words) as u16);
            let cells = Rect { x: area.x + x, width, ..area }.intersection(area);
            buffer.set_style(cells, self.scene.ui.theme.hit);
        }
    }
}
