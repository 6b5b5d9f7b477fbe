//! The parts of one message and their rows.

use chats::Message;
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Style,
    text::{Line, Span},
};

use super::{Page, Place, reply};
use crate::{
    format,
    keys::Action,
    markdown::{Document, Look, Rows},
    text,
    view::put,
};

/// The cells before a message's text, which hold the user's mark.
const INDENT: u16 = 3;
/// The user's messages show this many rows until they are opened.
const FOLDED_ROWS: usize = 12;
/// That many of them are its last, since the question often follows a paste.
const TAIL_ROWS: usize = 3;

/// In the order in which they are drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    #[default]
    Gap,
    ReasoningHead,
    Reasoning(usize),
    ReasoningGap,
    Body(usize),
    Attachments,
    Foot,
}

pub struct Entry {
    reasoning: Document,
    body: Document,
}

impl<'a> Page<'a> {
    fn message(&self, position: usize) -> Option<&'a Message> {
        self.scene.chat.at(position)
    }

    fn activity(&self, message: &Message) -> Option<&'a Line<'static>> {
        self.scene.activity.as_ref().filter(|(id, _)| *id == message.id).map(|(_, row)| row)
    }

    fn is_open(&self, message: &Message) -> bool {
        self.state.unfolded.contains(&message.id)
    }

    fn look(&self) -> Look<'a> {
        let ui = self.scene.ui;
        let width = self.width.saturating_sub(usize::from(INDENT) + 1).max(1);
        Look { width, theme: ui.theme, highlighter: ui.highlighter }
    }

    fn entry(&mut self, message: &Message) -> &mut Entry {
        let streaming = message.reply.is_some() && message.ending().is_none();
        let entry = self.state.entries.entry(message.id).or_insert_with(|| Entry {
            reasoning: Document::plain(),
            body: if message.reply.is_some() { Document::markdown() } else { Document::plain() },
        });
        entry.reasoning.sync(message.reasoning.trim(), false);
        entry.body.sync(&message.text, streaming);
        entry
    }

    /// How many chunks of its reasoning and of its body a message shows.
    fn chunks(&mut self, message: &Message) -> (usize, usize) {
        let open = self.is_open(message);
        let entry = self.entry(message);
        let body = if open || message.reply.is_some() { entry.body.chunk_count() } else { 1 };
        (if open && has_reasoning(message) { entry.reasoning.chunk_count() } else { 0 }, body)
    }

    pub(super) fn part_beside(
        &mut self,
        position: usize,
        part: Part,
        forward: bool,
    ) -> Option<Part> {
        use Part::*;
        let (reasoning, body) = self.chunks(self.message(position)?);
        let next = |index: usize, count: usize| {
            let index = if forward { Some(index + 1) } else { index.min(count).checked_sub(1) };
            index.filter(|&index| index < count)
        };
        Some(match (part, forward) {
            (Gap, false) | (Foot, true) => return None,
            (Gap, true) => ReasoningHead,
            (ReasoningHead, false) => Gap,
            (ReasoningHead, true) if reasoning > 0 => Reasoning(0),
            (ReasoningHead, true) => ReasoningGap,
            (Reasoning(at), true) => next(at, reasoning).map_or(ReasoningGap, Reasoning),
            (Reasoning(at), false) => next(at, reasoning).map_or(ReasoningHead, Reasoning),
            (ReasoningGap, false) => next(reasoning, reasoning).map_or(ReasoningHead, Reasoning),
            (ReasoningGap, true) => Body(0),
            (Body(at), true) => next(at, body).map_or(Attachments, Body),
            (Body(at), false) => next(at, body).map_or(ReasoningGap, Body),
            (Attachments, false) => Body(body - 1),
            (Attachments, true) => Foot,
            (Foot, false) => Attachments,
        })
    }

    pub(super) fn rows(&mut self, position: usize, part: Part) -> Rows {
        let Some(message) = self.message(position) else { return Rows::from([]) };
        let look = self.look();
        let (reasoning, body) = self.chunks(message);
        match part {
            Part::Gap => self.gap(message).into(),
            Part::ReasoningHead if has_reasoning(message) => {
                [self.reasoning_head(position, message)].into()
            }
            Part::Reasoning(index) if index < reasoning => {
                let look = Look { width: look.width.saturating_sub(2).max(1), ..look };
                self.entry(message).reasoning.rows(message.reasoning.trim(), index, look)
            }
            Part::ReasoningGap if has_reasoning(message) && !message.text.is_empty() => {
                [Line::default()].into()
            }
            Part::Body(index) if index < body => self.body(position, message, index),
            Part::Attachments => {
                let row = |file: &chats::Attachment| {
                    let lines = format::count(file.text.lines().count(), "line");
                    Line::styled(
                        text::clip(&format!("+ {} · {lines}", file.name), look.width),
                        look.theme.dim,
                    )
                };
                message.attachments.iter().map(row).collect()
            }
            Part::Foot => {
                let foot = reply::Foot {
                    scene: self.scene,
                    message,
                    activity: self.activity(message),
                    offers_keys: self.offers_keys(position),
                    width: look.width,
                };
                foot.rows().into()
            }
            _ => Rows::from([]),
        }
    }

    /// Whether the keys for messages would act on this one.
    fn offers_keys(&self, position: usize) -> bool {
        self.state.selected.unwrap_or(self.last) == position
    }

    fn body(&mut self, position: usize, message: &Message, index: usize) -> Rows {
        let (look, whole) = (self.look(), message.reply.is_some() || self.is_open(message));
        let document = &mut self.entry(message).body;
        let rows = document.rows(&message.text, index, look);
        if whole || rows.len() <= FOLDED_ROWS + 1 && document.chunk_count() == 1 {
            return rows;
        }
        let last = document.rows(&message.text, document.chunk_count() - 1, look);
        let tail = &last[last.len().saturating_sub(TAIL_ROWS)..];
        let mut note = vec![Span::styled(
            format!("… {} in all  ", format::bytes(message.text.len() as u64)),
            look.theme.dim,
        )];
        if self.state.selected == Some(position) {
            note.extend(self.scene.ui.hint(Action::Fold.into()));
        }
        let head = rows.iter().take(FOLDED_ROWS - TAIL_ROWS).cloned();
        head.chain([note.into()]).chain(tail.iter().cloned()).collect()
    }

    fn gap(&self, message: &Message) -> Vec<Line<'static>> {
        let mut rows = vec![Line::default()];
        if self.state.context_start == Some(message.id) {
            let (theme, width) = (self.scene.ui.theme, self.look().width);
            let label = text::clip(" The model no longer sees the messages above ", width);
            let rule = Span::styled(
                "╌".repeat(width.saturating_sub(text::width(&label)) / 2),
                theme.faint,
            );
            rows.extend([
                vec![rule.clone(), Span::styled(label, theme.warning), rule].into(),
                Line::default(),
            ]);
        }
        rows
    }

    fn reasoning_head(&self, position: usize, message: &Message) -> Line<'static> {
        let ui = self.scene.ui;
        let open = self.is_open(message);
        let time =
            format::duration(message.reply.as_ref().map(|r| r.reasoning_time).unwrap_or_default());
        let ongoing = self.activity(message).is_some() && message.text.is_empty();
        let words = if ongoing { "Reasoning for" } else { "Reasoned for" };
        let mut spans = vec![Span::styled(
            format!("{} {words} {time}  ", if open { "▾" } else { "▸" }),
            ui.theme.dim,
        )];
        if self.offers_keys(position) {
            spans.extend(ui.hint((Action::Fold, if open { "close" } else { "open" }).into()));
        }
        spans.into()
    }

    pub(super) fn place_of_hit(&mut self) -> Option<Place> {
        let (id, words) = self.state.hit.clone()?;
        let (position, message) = (self.scene.chat.position(id)?, self.scene.chat.get(id)?);
        let Some(byte) = message.text.find(&words) else {
            return Some(Place { message: position, ..Place::default() });
        };
        let part = Part::Body(self.entry(message).body.chunk_at(byte));
        let row = self.rows(position, part).iter().position(|row| row.to_string().contains(&words));
        Some(Place { message: position, part, row: row.unwrap_or(0) })
    }

    /// Draws one row with what surrounds it, and returns the cells of its text.
    pub(super) fn paint(&self, place: Place, row: &Line, area: Rect, buffer: &mut Buffer) -> Rect {
        let theme = self.scene.ui.theme;
        let after = |area: Rect, cells: u16| Rect {
            x: area.x + cells,
            width: area.width.saturating_sub(cells),
            ..area
        };
        let mut cells = after(area, INDENT);
        let from_user = self.message(place.message).is_some_and(|message| message.reply.is_none());
        match place.part {
            Part::Body(_) | Part::Attachments if from_user => {
                buffer.set_style(
                    area,
                    if theme.has_surface() { theme.surface } else { Style::new().bold() },
                );
                if (place.part, place.row) == (Part::Body(0), 0) {
                    put(buffer, after(area, 1), 0, &Line::styled("›", theme.accent.bold()));
                }
            }
            Part::Reasoning(_) => {
                put(buffer, cells, 0, &Line::styled("│", theme.faint));
                cells = after(cells, 2);
                buffer.set_style(cells, theme.dim.italic());
            }
            _ => {}
        }
        put(buffer, cells, 0, row);
        cells
    }
}

fn has_reasoning(message: &Message) -> bool {
    !message.reasoning.trim_start().is_empty()
}
