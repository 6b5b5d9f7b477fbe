//! A text editor for the draft and for one-line fields: readline keys, undo and folded pastes.

mod layout;
#[cfg(test)]
mod tests;

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use chats::Draft;
pub use layout::Window;
use unicode_segmentation::UnicodeSegmentation;

use crate::{format, text};

/// A paste with more lines or bytes than this is folded.
const FOLD_LINES: usize = 10;
const FOLD_BYTES: usize = 1500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Left,
    Right,
    WordLeft,
    WordRight,
    /// Back to a space, as the shell's Ctrl+W goes.
    FieldLeft,
    LineStart,
    LineEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Move(Motion),
    Delete(Motion),
    Yank,
    Transpose,
    Undo,
    Redo,
}

impl Edit {
    pub fn needs_text(self) -> bool {
        matches!(self, Self::Move(_) | Self::Delete(_))
    }
}

/// Text that is drawn as its label and edited as one character.
#[derive(Clone, Debug)]
struct Fold {
    range: Range<usize>,
    label: String,
}

impl Fold {
    fn of(pasted: &str, start: usize) -> Option<Self> {
        is_large(pasted).then(|| {
            let lines = format::count(pasted.lines().count(), "line");
            let label = format!("[pasted {lines}, {}]", format::bytes(pasted.len() as u64));
            Self { range: start..start + pasted.len(), label }
        })
    }
}

fn is_large(pasted: &str) -> bool {
    pasted.len() > FOLD_BYTES || pasted.lines().count() > FOLD_LINES
}

/// How to take one change back: put `text` in place of `range`.
#[derive(Debug)]
struct Change {
    range: Range<usize>,
    text: String,
    folds: Vec<Fold>,
    pastes: Vec<Range<usize>>,
    cursor: usize,
}

#[derive(Debug, Default)]
pub struct Editor {
    text: String,
    cursor: usize,
    folds: Vec<Fold>,
    /// What is left of the large pastes, folded or opened, in order.
    pastes: Vec<Range<usize>>,
    undo: Vec<Change>,
    redo: Vec<Change>,
    /// Whether the next typed character joins the last change.
    typing: bool,
    killed: Draft,
    revision: u64,
    layout: layout::Layout,
}

impl Editor {
    pub fn with_text(text: &str) -> Self {
        let mut editor = Self::default();
        editor.set(text);
        editor.undo.clear();
        editor
    }

    /// A saved or sent draft, with its large pastes folded again.
    pub fn restore(draft: &Draft) -> Self {
        let mut editor = Self::default();
        editor.insert(0, draft);
        editor.undo.clear();
        editor
    }

    /// Pastes that are out of order or outside the text, as in a damaged file, are left unmarked.
    pub fn insert(&mut self, at: usize, draft: &Draft) {
        self.replace(at..at, &draft.text);
        let mut marked = 0;
        for paste in &draft.pastes {
            let is_next = marked <= paste.start && !paste.is_empty();
            let Some(pasted) = draft.text.get(paste.clone()).filter(|_| is_next) else { continue };
            let start = at + paste.start;
            self.mark_pasted(start..at + paste.end);
            let index = self.folds.partition_point(|fold| fold.range.start < start);
            self.folds.splice(index..index, Fold::of(pasted, start));
            marked = paste.end;
        }
    }

    pub fn to_draft(&self) -> Draft {
        Draft { text: self.text.clone(), pastes: self.pastes.clone() }
    }

    pub fn pastes(&self) -> &[Range<usize>] {
        &self.pastes
    }

    pub fn is_pasted(&self, byte: usize) -> bool {
        let next = self.pastes.partition_point(|paste| paste.end <= byte);
        self.pastes.get(next).is_some_and(|paste| paste.start <= byte)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn cursor(&self) -> usize {
        self.cursor
    }

    /// Changes whenever the text does. No two editors that hold any text share one.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The stretches outside folded pastes, each with its offset.
    pub fn unfolded(&self) -> impl Iterator<Item = (usize, &str)> {
        let starts = [0].into_iter().chain(self.folds.iter().map(|fold| fold.range.end));
        let ends = self.folds.iter().map(|fold| fold.range.start).chain([self.text.len()]);
        starts.zip(ends).map(|(start, end)| (start, &self.text[start..end]))
    }

    pub fn type_char(&mut self, c: char) {
        let joins = self.typing && !c.is_whitespace();
        self.replace(self.cursor..self.cursor, c.encode_utf8(&mut [0; 4]));
        if let (true, [.., last, _]) = (joins, &mut self.undo[..]) {
            last.range.end += c.len_utf8();
            self.undo.pop();
        }
        self.typing = true;
    }

    pub fn paste(&mut self, pasted: &str) {
        let text = text::unix_lines(pasted).into_owned();
        let pastes = is_large(&text).then_some(0..text.len()).into_iter().collect();
        self.insert(self.cursor, &Draft { text, pastes });
    }

    /// `range` must hold nothing that is pasted already.
    pub fn mark_pasted(&mut self, range: Range<usize>) {
        self.pastes.insert(self.pastes.partition_point(|paste| paste.start < range.start), range);
    }

    /// Replaces everything, as one change that can be undone.
    pub fn set(&mut self, text: &str) {
        self.replace(0..self.text.len(), text);
    }

    /// Replaces `range`, which cuts through no fold, and leaves the cursor after the new text.
    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        if range.is_empty() && text.is_empty() {
            return;
        }
        let shift = |at: usize| if at > range.end { at - range.len() + text.len() } else { at };
        let moved = |fold: &Fold| {
            let end = shift(fold.range.end);
            Fold { range: end - fold.range.len()..end, label: fold.label.clone() }
        };
        let kept = |fold: &&Fold| fold.range.end <= range.start || fold.range.start >= range.end;
        let folds = self.folds.iter().filter(kept).map(moved).collect();
        let cursor = range.start + text.len();
        let after = |at: usize| at.max(range.end) - range.end + cursor;
        let sides = |paste: &Range<usize>| {
            [paste.start..paste.end.min(range.start), after(paste.start)..after(paste.end)]
        };
        let pastes = self.pastes.iter().flat_map(sides).filter(|side| !side.is_empty()).collect();
        let back = self.apply(Change { range, text: text.to_owned(), folds, pastes, cursor });
        self.undo.push(back);
        self.redo.clear();
    }

    /// Makes a change and returns its opposite.
    fn apply(&mut self, change: Change) -> Change {
        let Change { range, text, folds, pastes, cursor } = change;
        let back = Change {
            range: range.start..range.start + text.len(),
            text: self.text[range.clone()].to_owned(),
            folds: std::mem::replace(&mut self.folds, folds),
            pastes: std::mem::replace(&mut self.pastes, pastes),
            cursor: std::mem::replace(&mut self.cursor, cursor),
        };
        self.layout.forget_from(range.start);
        self.text.replace_range(range, &text);
        static REVISIONS: AtomicU64 = AtomicU64::new(1);
        self.revision = REVISIONS.fetch_add(1, Ordering::Relaxed);
        self.typing = false;
        back
    }

    pub fn is_at_fold(&self) -> bool {
        self.fold_at_cursor().is_some()
    }

    fn fold_at_cursor(&self) -> Option<usize> {
        self.folds.iter().position(|fold| [fold.range.start, fold.range.end].contains(&self.cursor))
    }

    /// Opens the fold that the cursor touches.
    pub fn unfold(&mut self) {
        if let Some(index) = self.fold_at_cursor() {
            self.layout.forget_from(self.folds.remove(index).range.start);
        }
    }

    pub fn edit(&mut self, edit: Edit) {
        self.typing = false;
        self.layout.goal = None;
        match edit {
            Edit::Move(motion) => self.cursor = self.target(self.cursor, motion),
            Edit::Delete(motion) => self.delete(motion),
            Edit::Yank => self.insert(self.cursor, &self.killed.clone()),
            Edit::Transpose => self.transpose(),
            Edit::Undo => {
                let back = self.undo.pop().map(|change| self.apply(change));
                self.redo.extend(back);
            }
            Edit::Redo => {
                let back = self.redo.pop().map(|change| self.apply(change));
                self.undo.extend(back);
            }
        }
    }

    fn delete(&mut self, motion: Motion) {
        let target = match (self.target(self.cursor, motion), motion) {
            // At the edge of a line, the line break goes.
            (at, Motion::LineEnd) if at == self.cursor => self.target(at, Motion::Right),
            (at, Motion::LineStart) if at == self.cursor => self.target(at, Motion::Left),
            (at, _) => at,
        };
        let range = self.cursor.min(target)..self.cursor.max(target);
        if !matches!(motion, Motion::Left | Motion::Right) && !range.is_empty() {
            let inside = |at: usize| at.clamp(range.start, range.end) - range.start;
            let pastes = self.pastes.iter().map(|paste| inside(paste.start)..inside(paste.end));
            self.killed =
                Draft { text: self.text[range.clone()].to_owned(), pastes: pastes.collect() };
        }
        self.replace(range, "");
    }

    fn transpose(&mut self) {
        let at_end = self.target(self.cursor, Motion::LineEnd) == self.cursor;
        let middle = if at_end { self.target(self.cursor, Motion::Left) } else { self.cursor };
        let (start, end) = (self.target(middle, Motion::Left), self.target(middle, Motion::Right));
        if !self.folds.iter().any(|fold| (start..end).contains(&fold.range.start)) {
            let swapped = [&self.text[middle..end], &self.text[start..middle]].concat();
            self.replace(start..end, &swapped);
        }
    }

    /// Where `motion` leads from `from`. A fold counts as one character.
    fn target(&self, from: usize, motion: Motion) -> usize {
        let (before, after) = self.text.split_at(from);
        let in_word = |cluster: &&str| cluster.starts_with(char::is_alphanumeric);
        let in_field = |cluster: &&str| !cluster.starts_with(char::is_whitespace);
        let outside_folds = |at: &usize| !self.folds.iter().any(|fold| fold.range.contains(at));
        let at = match motion {
            Motion::Left => from - before.graphemes(true).next_back().map_or(0, str::len),
            Motion::Right => from + text::clusters(after).next().map_or(0, str::len),
            Motion::WordLeft => from - through_word(before.graphemes(true).rev(), in_word),
            Motion::FieldLeft => from - through_word(before.graphemes(true).rev(), in_field),
            Motion::WordRight => from + through_word(text::clusters(after), in_word),
            Motion::LineStart => {
                before.rmatch_indices('\n').map(|m| m.0).find(outside_folds).map_or(0, |at| at + 1)
            }
            Motion::LineEnd => {
                let mut feeds = after.match_indices('\n').map(|m| from + m.0);
                feeds.find(outside_folds).unwrap_or(self.text.len())
            }
        };
        match self.folds.iter().find(|fold| fold.range.start < at && at < fold.range.end) {
            Some(fold) if at < from => fold.range.start,
            Some(fold) => fold.range.end,
            None => at,
        }
    }
}

/// The bytes up to the far end of the next word.
fn through_word<'a>(
    clusters: impl Iterator<Item = &'a str>,
    in_word: impl Fn(&&str) -> bool,
) -> usize {
    let mut entered = false;
    let inside = |cluster: &&str| {
        entered |= in_word(cluster);
        !entered || in_word(cluster)
    };
    clusters.take_while(inside).map(str::len).sum()
}
