//! "key label" pairs, which always name the key in force.

use protocol::{Failure, FailureKind};
use ratatui::text::Span;

use super::Ui;
use crate::{
    keys::{Action, COMMANDS},
    text,
};

#[derive(Clone)]
pub struct Hint {
    action: Action,
    label: String,
}

impl From<Action> for Hint {
    fn from(action: Action) -> Self {
        let command = COMMANDS.iter().find(|command| command.action == action);
        (action, command.map_or("", |command| command.hint)).into()
    }
}

impl From<(Action, &str)> for Hint {
    fn from((action, label): (Action, &str)) -> Self {
        Self { action, label: label.to_owned() }
    }
}

impl Hint {
    /// Where to go about a failure, besides trying again.
    pub fn remedies(failure: &Failure) -> Vec<Self> {
        use FailureKind::*;
        let mut hints = Vec::new();
        if let Some(setting) = &failure.setting {
            hints.push((Action::Settings, &*format!("change {setting}")).into());
        }
        if matches!(failure.kind, Model | Memory | Remote | TooLong) {
            hints.push(Action::Models.into());
        }
        hints.push(Action::Logs.into());
        hints
    }
}

impl Ui<'_> {
    pub fn key(self, action: Action) -> String {
        self.keys.label(action, self.selecting)
    }

    /// A hint for going up or back names the key for the other way too.
    pub fn hint(self, hint: Hint) -> Vec<Span<'static>> {
        let opposite = match hint.action {
            Action::Up => Some(Action::Down),
            Action::PreviousBranch => Some(Action::NextBranch),
            _ => None,
        };
        let mut key = self.key(hint.action);
        if let Some(other) = opposite.map(|action| self.key(action)) {
            let arrows = key.chars().count() == 1 && !key.is_ascii();
            key = [key, other].join(if arrows { "" } else { "/" });
        }
        vec![Span::raw(key), text::span(format!(" {}", hint.label), self.theme.dim)]
    }

    /// All of them, in rows that break only between hints.
    pub fn hint_rows(self, hints: Vec<Hint>, room: usize) -> Vec<Vec<Span<'static>>> {
        let mut rows: Vec<Vec<Span>> = Vec::new();
        for hint in hints.into_iter().map(|hint| self.hint(hint)) {
            match rows.last_mut() {
                Some(row) if text::spans_width(row) + 3 + text::spans_width(&hint) <= room => {
                    row.extend([self.joint()].into_iter().chain(hint));
                }
                _ => rows.push(hint),
            }
        }
        rows
    }

    fn joint(self) -> Span<'static> {
        Span::styled(" · ", self.theme.faint)
    }

    /// As many as fit in `room`. The last one, which is the way out or to help, always stays.
    pub fn hints(self, hints: Vec<Hint>, room: usize) -> Vec<Span<'static>> {
        let joint = self.joint();
        let mut hints: Vec<_> = hints.into_iter().map(|hint| self.hint(hint)).collect();
        while hints.len() > 1 && text::spans_width(&hints.join(&joint)) > room {
            hints.remove(hints.len() - 2);
        }
        hints.join(&joint)
    }
}
