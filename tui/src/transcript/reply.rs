//! What stands under a message: progress, an error, figures and the branch.

use chats::{Ending, Message, Reply};
use protocol::{Failure, FailureKind};
use ratatui::{
    style::Style,
    text::{Line, Span},
};

use super::Scene;
use crate::{
    format,
    keys::Action,
    text,
    view::{Hint, hanging},
};

/// The log has the rest of a long cause.
const CAUSE_ROWS: usize = 8;

pub struct Foot<'a> {
    pub scene: &'a Scene<'a>,
    pub message: &'a Message,
    pub activity: Option<&'a Line<'static>>,
    pub offers_keys: bool,
    pub width: usize,
}

impl Foot<'_> {
    pub fn rows(&self) -> Vec<Line<'static>> {
        let mut rows = Vec::new();
        let branch = self.branch();
        let unanswered = self.scene.chat.last().is_some_and(|last| last.id == self.message.id);
        let left = match (self.activity, &self.message.reply) {
            (Some(activity), reply) => {
                rows.extend(reply.is_none().then(Line::default));
                activity.spans.clone()
            }
            (None, Some(reply)) => {
                if let Some(Ending::Failed(failure)) = &reply.ending {
                    rows.extend((!self.message.text.trim().is_empty()).then(Line::default));
                    rows.extend(self.failure(failure));
                    if reply.stats.reply_tokens == 0 && branch.is_empty() {
                        return rows;
                    }
                }
                self.figures(reply, self.width.saturating_sub(text::spans_width(&branch) + 2))
            }
            (None, None) if unanswered && self.offers_keys => {
                self.scene.ui.hint((Action::Retry, "answer this").into())
            }
            (None, None) if branch.is_empty() => return rows,
            (None, None) => Vec::new(),
        };
        rows.push(text::spread(left, branch, self.width));
        rows
    }

    fn branch(&self) -> Vec<Span<'static>> {
        let siblings = self.scene.chat.siblings(self.message.id);
        let at =
            siblings.iter().position(|&id| id == self.message.id).filter(|_| siblings.len() > 1);
        let label = |at| {
            Span::styled(format!("‹ {}/{} ›", at + 1, siblings.len()), self.scene.ui.theme.accent)
        };
        at.map(label).into_iter().collect()
    }

    fn failure(&self, failure: &Failure) -> Vec<Line<'static>> {
        let theme = self.scene.ui.theme;
        let indented = |spans: &[Span]| hanging(Span::raw("  "), spans, self.width);
        let cause = [Span::styled(format::sentence(&failure.message), theme.error)];
        let mut rows = hanging(Span::styled("✗ ", theme.error), &cause, self.width);
        if rows.len() > CAUSE_ROWS {
            rows.truncate(CAUSE_ROWS - 1);
            rows.push(Line::styled("  …", theme.error));
        }
        if !failure.advice.is_empty() {
            rows.extend(indented(&[Span::styled(&failure.advice, Style::new())]));
        }
        let retry = if self.scene.halted { "restart the engine and retry" } else { "retry" };
        let mut hints: Vec<Hint> = vec![(Action::Retry, retry).into()];
        let can_continue = self.message.is_cut_off() && failure.kind != FailureKind::TooLong;
        hints.extend(can_continue.then(|| Action::Continue.into()));
        hints.extend(Hint::remedies(failure));
        if self.offers_keys {
            let hints = self.scene.ui.hint_rows(hints, self.width.saturating_sub(2));
            rows.extend(hints.iter().flat_map(|row| indented(row)));
        }
        rows
    }

    /// How it ended, unless that was well, and then as many figures as fit in `room`.
    fn figures(&self, reply: &Reply, room: usize) -> Vec<Span<'static>> {
        let (theme, stats) = (self.scene.ui.theme, reply.stats);
        let is_at_limit = reply.max_tokens.is_some_and(|most| stats.reply_tokens >= most);
        let ending = match reply.ending {
            Some(Ending::Stopped) => Some("Stopped"),
            Some(Ending::Length) if is_at_limit => Some("Cut off at max_tokens"),
            Some(Ending::Length) if reply.context.is_some() => Some("Cut off by a full context"),
            Some(Ending::Length) => Some("Cut off at the limit"),
            Some(Ending::Interrupted) => Some("Interrupted"),
            _ => None,
        };
        let mut parts = Vec::new();
        if let Some(ending) = ending {
            let has_room =
                reply.context.is_none_or(|context| !self.scene.chat.fills(self.message, context));
            let next = if self.message.is_cut_off() && has_room {
                Action::Continue
            } else {
                Action::Retry
            };
            parts.push(vec![Span::styled(ending, theme.warning)]);
            parts.extend(self.offers_keys.then(|| self.scene.ui.hint(next.into())));
        }
        let mut figures = Vec::new();
        if stats.reply_tokens > 0 {
            figures.push(format::count(stats.reply_tokens, "token"));
            figures.extend(stats.decode_tok_s().map(format::speed));
            figures.extend(format::gain(&stats));
            figures.push(format::duration(stats.first_token + stats.decode));
        }
        figures.push(format::model(&reply.model).to_owned());
        parts.extend(figures.into_iter().map(|figure| vec![text::span(figure, theme.dim)]));
        let joint = Span::styled(" · ", theme.dim);
        while parts.len() > 1 && text::spans_width(&parts.join(&joint)) > room {
            parts.pop();
        }
        parts.join(&joint)
    }
}
