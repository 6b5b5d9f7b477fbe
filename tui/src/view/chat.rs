//! The chat screen: transcript, notices and the draft's box.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Style,
    text::{Line, Span},
};

use super::{
    Cursor, Hint, PROMPT_CELLS, Ui, boxed, centred, inset, on_edge, put, put_all, take_bottom,
    take_top,
};
use crate::{app::App, composer::Cost, format, keys::Action, text, transcript::Scene};

const COMPLETION_ROWS: usize = 8;

impl App {
    pub(super) fn draw_chat(&mut self, mut area: Rect, buffer: &mut Buffer) -> Cursor {
        // Below this size a border would leave no room for text.
        let framed = area.height >= 5 && area.width >= 12;
        let (border_rows, border_cells) = if framed { (2, 4) } else { (0, 0) };
        let width = area.width.saturating_sub(border_cells + PROMPT_CELLS);
        let tallest = usize::from(area.height) * 2 / 5;
        let window = self.composer.editor.window(width.into(), tallest, self.theme.accent);
        let frame = take_bottom(&mut area, window.rows.len() + border_rows);

        let attachments = self.attachment_rows(usize::from(inset(area, 2).width));
        let room = attachments.len().min(usize::from(area.height) / 3);
        put_all(buffer, inset(take_bottom(&mut area, room), 2), &attachments);
        let before_notices = area.height;
        self.draw_notices(&mut area, buffer);
        if area.height == before_notices && area.height > 6 {
            take_bottom(&mut area, 1);
        }
        self.draw_transcript(area, buffer);
        self.draw_completions(Rect { height: frame.y - area.y, ..area }, buffer);

        let inside = if framed { self.draw_draft_box(frame, &window, buffer) } else { frame };
        let placeholder = match self.is_selecting() {
            true => {
                format!("Letters are commands here; {} to write", self.ui().key(Action::Select))
            }
            false => "Message, / for commands, @ to attach a file".into(),
        };
        self.ui().field(&window, &placeholder, inside, buffer).filter(|_| !self.is_selecting())
    }

    fn draw_transcript(&mut self, area: Rect, buffer: &mut Buffer) {
        if self.chat.is_empty() {
            if !self.opening {
                self.draw_empty_chat(area, buffer);
            }
            return;
        }
        let (activity, selecting) = (self.activity(), self.is_selecting());
        let ui =
            Ui { theme: &self.theme, keys: &self.keys, highlighter: &self.highlighter, selecting };
        let scene = Scene { ui, chat: &self.chat, activity, halted: self.halted.is_some() };
        self.transcript.draw(&scene, area, buffer);
    }

    fn draw_empty_chat(&self, mut area: Rect, buffer: &mut Buffer) {
        let ui = self.ui();
        let place = if self.remote().is_some() { "another" } else { "this" };
        let mut rows = vec![
            Line::styled("mlxchat", ui.theme.accent.bold()),
            Line::styled(format!("Chat with a model on {place} machine"), ui.theme.dim),
            Line::default(),
        ];
        for (action, label) in [
            (Action::Models, "switch model"),
            (Action::Chats, "earlier chats"),
            (Action::Dictate, "dictate"),
            (Action::Palette, "all commands"),
            (Action::Settings, "settings"),
        ] {
            rows.push(
                vec![
                    Span::raw(text::column(&ui.key(action), 9)),
                    Span::styled(label, ui.theme.dim),
                ]
                .into(),
            );
        }
        if let Some(spare) = usize::from(area.height).checked_sub(rows.len()) {
            // Not centred, or it would jump whenever a notice comes or the draft grows.
            take_top(&mut area, spare.min(usize::from(buffer.area.height) / 4));
            put_all(buffer, centred(area, rows[1].width() as u16), &rows);
        }
    }

    fn draw_draft_box(
        &self,
        frame: Rect,
        window: &crate::editor::Window,
        buffer: &mut Buffer,
    ) -> Rect {
        let (ui, theme) = (self.ui(), &self.theme);
        let editing = self.composer.is_editing();
        let leaving = self
            .remote()
            .map(|remote| format!("↗ Leaves this machine for {}", format::host(remote)));
        let is_marked = editing || leaving.is_some();
        let inside = boxed(buffer, frame, if is_marked { theme.warning } else { theme.faint });
        let (top, bottom) =
            (Rect { height: 1, ..frame }, Rect { y: frame.bottom() - 1, height: 1, ..frame });
        let state = match () {
            () if self.queued => "Sends when the reply ends",
            () if self.is_awaiting_transcripts() => "Sends when it is transcribed",
            () if editing => "Editing: sending makes a new branch",
            () if !self.save => "Not saved",
            () => "",
        };
        let state = [leaving.as_deref().unwrap_or_default(), state];
        let state =
            state.into_iter().filter(|words| !words.is_empty()).collect::<Vec<_>>().join(" · ");
        on_edge(
            buffer,
            top,
            (!state.is_empty()).then(|| text::span(state, theme.warning)).into_iter().collect(),
            false,
        );
        if !self.transcript.is_following() {
            on_edge(
                buffer,
                top,
                [vec![Span::styled("↓ ", theme.accent)], ui.hint(Action::Bottom.into())].concat(),
                true,
            );
        }
        for (more, mark, row) in
            [(window.more_above, "↑", 0), (window.more_below, "↓", window.rows.len() - 1)]
        {
            if more {
                put(
                    buffer,
                    Rect { x: frame.right() - 1, width: 1, ..inside },
                    row,
                    &Line::styled(mark, theme.accent),
                );
            }
        }
        let room = usize::from(frame.width) - 6;
        let mut model = self.model_status();
        // The name gives way before the figures do.
        let figures = text::spans_width(&self.context_status(room)).saturating_sub(4);
        let excess = (text::spans_width(&model) + figures + 3).saturating_sub(room);
        model[0].content =
            text::clip(&model[0].content, model[0].width().saturating_sub(excess).max(12)).into();
        let context = self.context_status(room.saturating_sub(text::spans_width(&model) + 3));
        on_edge(buffer, bottom, model, false);
        on_edge(buffer, bottom, context, true);
        inside
    }

    fn attachment_rows(&self, width: usize) -> Vec<Line<'static>> {
        let theme = &self.theme;
        let context = self.models.info().map_or(usize::MAX, |info| info.context);
        let mut total = 0;
        let row = |(name, cost): (&str, &Cost)| {
            total += cost.as_ref().map_or(0, |tokens| tokens.unwrap_or(0));
            let (words, style) = match cost {
                Ok(None) => (format!("+ {name}"), theme.dim),
                Ok(Some(tokens)) if total < context => {
                    (format!("+ {name} · {}", format::count(*tokens, "token")), theme.dim)
                }
                Ok(Some(tokens)) => {
                    let whose = if *tokens < context { " with the others" } else { "" };
                    let tokens = format::count(*tokens, "token");
                    (format!("! {name} · {tokens},{whose} more than the context"), theme.warning)
                }
                Err(why) => (format!("✗ {why}"), theme.error),
            };
            Line::styled(text::clip(&words, width), style)
        };
        let is_settled =
            |(name, cost): &(&str, &Cost)| cost.is_ok() || self.half_typed_path() != Some(name);
        self.composer.costs().filter(is_settled).map(row).collect()
    }

    fn draw_completions(&self, mut area: Rect, buffer: &mut Buffer) {
        let Some(offer) = self.composer.offer().filter(|_| !self.is_selecting()) else { return };
        let frame = take_bottom(&mut area, offer.items.len().min(COMPLETION_ROWS) + 2);
        let area =
            Rect { x: frame.x, width: frame.width, ..boxed(buffer, frame, self.theme.faint) };
        let first = (offer.chosen + 1).saturating_sub(area.height.into());
        let names = offer.items.iter().map(|item| text::width(&item.label)).max().unwrap_or(0);

        for (cells, (index, item)) in area.rows().zip(offer.items.iter().enumerate().skip(first)) {
            let key = item
                .command
                .filter(|c| c.has_key_in_chat())
                .and_then(|c| self.keys.all(c.action).next())
                .map(|key| Span::styled(key, self.theme.dim));
            let left = vec![
                text::span(text::column(&item.label, names + 2), Style::new()),
                Span::styled(item.command.map_or("", |c| c.help), self.theme.dim),
            ];
            self.ui().list_row(
                left,
                key.into_iter().collect(),
                index == offer.chosen,
                cells,
                buffer,
            );
        }
    }

    pub(super) fn chat_hints(&self) -> Vec<Hint> {
        use Action::*;
        if let Some(hints) = self.speech_hints() {
            return hints;
        }
        let mut hints: Vec<Hint> = Vec::new();
        if let Some(message) = self.selected_message() {
            hints.push(Up.into());
            hints.extend((self.chat.siblings(message.id).len() > 1).then(|| PreviousBranch.into()));
            hints.push(Copy.into());
            hints.extend(message.text.contains("```").then(|| CopyCode.into()));
            hints.extend([
                EditMessage.into(),
                Retry.into(),
                Speak.into(),
                RetryWith.into(),
                Back.into(),
            ]);
            return hints;
        }
        if self.composer.offer().is_some() {
            return vec![Up.into(), Complete.into(), (Back, "close").into()];
        }
        if self.is_busy() {
            hints.push((Back, "stop").into());
            let can_queue = !self.composer.editor.is_empty() && !self.queued;
            hints.extend(can_queue.then(|| (Send, "send next").into()));
            hints.extend([PageUp.into(), Speak.into()]);
        } else if !self.composer.editor.is_empty() {
            hints.extend([Send.into(), Newline.into()]);
            hints.extend(
                self.composer.editor.is_at_fold().then(|| (Complete, "open the paste").into()),
            );
            hints.extend(self.composer.is_editing().then(|| (Back, "cancel").into()));
            hints.push(ExternalEditor.into());
        } else if self.chat.is_empty() {
            hints.extend([Send.into(), Newline.into(), Exit.into()]);
        } else {
            hints.extend([Select, Retry, NewChat, Chats, Models, Palette].map(Hint::from));
        }
        hints.push(Help.into());
        hints
    }
}
