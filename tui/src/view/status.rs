//! How things stand: the model, the context, progress and notices.

use chats::MessageId;
use hub::Stage;
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    text::{Line, Span},
};
use server::Server;

use super::{Hint, Ui, hanging, inset, put_all, take_bottom};
use crate::{
    app::{App, Download, Tone},
    format,
    keys::Action,
    text,
};

pub(super) const BAR_CELLS: usize = 12;
/// A prompt with fewer new tokens than this is read too quickly for a bar to help.
const LONG_PROMPT: usize = 200;

pub(super) fn progress(ui: Ui, what: String, fraction: f64, figures: String) -> Vec<Span<'static>> {
    let [done, left] = ui.bar(fraction, BAR_CELLS, ui.theme.accent);
    vec![
        text::span(what + " ", ui.theme.dim),
        done,
        left,
        text::span(format!(" {figures}"), ui.theme.dim),
    ]
}

/// A bar, with the bytes, the speed and the time left.
pub(super) fn download_progress(ui: Ui, download: &Download, what: String) -> Vec<Span<'static>> {
    let now = download.progress;
    let words = |words| vec![text::span(format!("{what} {words}"), ui.theme.dim)];
    let mut figures =
        vec![format!("{}% of {}", now.done * 100 / now.total.max(1), format::bytes(now.total))];
    match now.stage {
        Stage::Connecting => return words("connecting…"),
        Stage::Waiting => return words("waiting for another download of it…"),
        Stage::Verifying => figures.push("verifying".into()),
        Stage::Downloading if now.bytes_per_second > 0 => {
            figures.push(format!("{}/s", format::bytes(now.bytes_per_second)))
        }
        Stage::Downloading => {}
    }
    figures.extend(now.time_left.map(|time| format!("{} left", format::duration(time))));
    progress(ui, what, now.done as f64 / now.total.max(1) as f64, figures.join(" · "))
}

impl App {
    fn load_progress(&self) -> Option<Vec<Span<'static>>> {
        let (model, fraction) = self.models.loading.as_ref()?;
        let what = format!("Loading {}", format::model(&model.name));
        Some(progress(self.ui(), what, f64::from(*fraction), format!("{:.0}%", fraction * 100.0)))
    }

    pub(super) fn spinner(&self) -> Span<'static> {
        const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
        Span::styled(format!("{} ", SPINNER[self.ticks % SPINNER.len()]), self.theme.accent)
    }

    /// The row under the message that is being answered.
    pub(super) fn activity(&self) -> Option<(MessageId, Line<'static>)> {
        let ui = self.ui();
        let words = |words: &str| vec![text::span(words, ui.theme.dim)];
        let (message, spans) = match (&self.reply, &self.waiting) {
            (Some(reply), _) => (
                reply.message,
                match &reply.prompt {
                    _ if reply.stopping => words("Stopping…"),
                    None => self.load_progress().unwrap_or_else(|| words("Starting…")),
                    Some(_) if reply.tokens > 0 => {
                        let figures = [
                            Some(format::count(reply.tokens, "token")),
                            reply.speed().map(format::speed),
                        ];
                        words(&figures.into_iter().flatten().collect::<Vec<_>>().join(" · "))
                    }
                    Some(prompt)
                        if prompt.tokens.saturating_sub(prompt.cached_tokens) >= LONG_PROMPT =>
                    {
                        let figures = format!(
                            "{} of {}",
                            format::number(reply.prefilled),
                            format::count(prompt.tokens, "token")
                        );
                        progress(
                            ui,
                            "Reading".into(),
                            reply.prefilled as f64 / prompt.tokens as f64,
                            figures,
                        )
                    }
                    Some(_) => words("Reading…"),
                },
            ),
            (None, Some(turn)) => (turn.after, words("Waiting for the model…")),
            (None, None) => return None,
        };
        Some((message, [vec![self.spinner()], spans].concat().into()))
    }

    /// The model, its bits and its backend, and whether it is served.
    pub(super) fn model_status(&self) -> Vec<Span<'static>> {
        let theme = &self.theme;
        let name =
            self.models.chosen.as_ref().map(|spec| &spec.name).or(self.models.wanted.as_ref());
        let mut spans =
            vec![text::span(name.map_or("no model", |name| format::model(name)), theme.accent)];
        if let Some(info) = self.models.info() {
            let origin = if info.quantized_at_load { "float→" } else { "" };
            spans.push(text::span(
                format!(" · {origin}{}-bit · {}", info.bits, info.backend),
                theme.dim,
            ));
            if info.reasoning_switch && self.config.reasoning(&info.spec.name) == Some(false) {
                spans.push(Span::styled(" · no reasoning", theme.dim));
            }
        }
        spans.extend(self.remote().map(|_| Span::styled(" · remote", theme.warning)));
        let serving = |server: &Server| format!(" · serving :{}", server.address().port());
        spans.extend(self.server.as_ref().map(|server| Span::styled(serving(server), theme.good)));
        spans
    }

    /// The context gauge and the speed, in no more than `room` cells.
    pub(super) fn context_status(&self, room: usize) -> Vec<Span<'static>> {
        let Some(context) = self.models.info().map(|info| info.context.max(1)) else {
            return Vec::new();
        };
        let last = self.last_measured_reply().and_then(|message| message.reply.as_ref());
        let stats = last.map(|reply| reply.stats).unwrap_or_default();
        let own = last.filter(|reply| Some(&*reply.model) == self.models.name());
        let live = self
            .reply
            .as_ref()
            .and_then(|reply| Some((reply.prompt.as_ref()?.tokens + reply.tokens, reply.speed())));
        let (used, speed) = live.unwrap_or((stats.prompt_tokens + stats.reply_tokens, None));
        let fraction = used as f64 / context as f64;
        let ink = if fraction > 0.85 { self.theme.warning } else { self.theme.accent };
        let mut figures = format!(" {}/{}", format::number(used), format::number(context));
        if let Some(speed) = speed.or_else(|| own?.stats.decode_tok_s()) {
            figures += &format!(" · {}", format::speed(speed));
        }
        let gain = own.filter(|_| live.is_none()).and_then(|reply| format::gain(&reply.stats));
        let gain = gain.map(|gain| format!(" · {gain}"));
        figures.extend(gain.filter(|gain| text::width(&figures) + text::width(gain) <= room));
        let Some(spare) = room.checked_sub(text::width(&figures)) else { return Vec::new() };
        let [done, left] = self.ui().bar(fraction, spare.min(8), ink);
        vec![done, left, Span::styled(figures, self.theme.dim)]
    }

    /// Takes rows from the bottom of `area`, so that nothing is ever covered.
    pub(super) fn draw_notices(&self, area: &mut Rect, buffer: &mut Buffer) {
        let (ui, width) = (self.ui(), usize::from(inset(*area, 2).width));
        let notice = |tone, words: &str, hints: Vec<Hint>| {
            let (mark, style) = match tone {
                Tone::Info => ("• ", ui.theme.accent),
                Tone::Warning => ("! ", ui.theme.warning),
                Tone::Error => ("✗ ", ui.theme.error),
            };
            let ink = if tone == Tone::Info { ratatui::style::Style::new() } else { style };
            let mut spans = vec![Span::styled(words.to_owned(), ink)];
            if !hints.is_empty() {
                let hints = ui.hints(hints, width);
                let shares_row = text::width(words) + text::spans_width(&hints) + 4 <= width;
                spans.push(Span::raw(if shares_row { "  " } else { "\n" }));
                spans.extend(hints);
            }
            hanging(Span::styled(mark, style), &spans, width)
        };
        let mut rows = Vec::new();
        if let Some(failure) = &self.halted {
            rows.extend(notice(
                Tone::Error,
                &format::sentence(&failure.message),
                vec![(Action::Restart, "restart the engine").into()],
            ));
        }
        if let Some(error) = &self.save_error {
            rows.extend(notice(Tone::Error, &format!("Not saved: {error}"), Vec::new()));
        }
        for shown in &self.notices {
            rows.extend(notice(shown.tone, &shown.text, shown.hints.clone()));
        }
        let fitted = |spans| text::spread(spans, Vec::new(), width);
        for download in &self.models.downloads {
            rows.push(fitted(download_progress(
                ui,
                download,
                format!("↓ {}", format::model(&download.name)),
            )));
        }
        if self.reply.is_none() {
            rows.extend(self.load_progress().map(fitted));
        }
        // First, so that no notice can push an open microphone off the screen.
        rows.splice(..0, self.speech_rows().into_iter().map(fitted));
        if !rows.is_empty() {
            rows.insert(0, Line::default());
        }
        let room = usize::from(area.height).div_ceil(2);
        let shown = &rows[usize::from(rows.len() > room)..];
        put_all(buffer, inset(take_bottom(area, shown.len().min(room)), 2), shown);
    }
}
