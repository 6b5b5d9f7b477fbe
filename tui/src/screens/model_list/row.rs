//! One row of the model switcher: its columns, and the lines about it.

use hub::{Listed, Outlook, Source};
use protocol::{Failure, Remote};
use ratatui::text::{Line, Span};

use crate::{app::App, format, text};

pub enum Row {
    Local(Box<Listed>, Outlook),
    /// By its full name.
    Remote(String, Remote),
    /// A remote whose models are not known: its name and a colon, and why, once it has been asked.
    Unlisted(String, Option<Failure>),
}

/// What choosing a model on `remote` means.
pub fn remote_warning(app: &App, remote: &Remote, width: usize) -> Vec<Line<'static>> {
    let words = format!(
        "Leaves this machine: each message that you send goes to {}, with the whole chat.",
        format::host(remote)
    );
    text::paragraph(&words, app.theme.warning, width)
}

impl Row {
    pub fn name(&self) -> &str {
        match self {
            Self::Local(model, _) => &model.name,
            Self::Remote(name, _) | Self::Unlisted(name, _) => name,
        }
    }

    /// What Enter does.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Local(model, _) if model.folder.is_none() => "download and use",
            Self::Unlisted(..) => "ask again",
            _ => "use",
        }
    }

    /// Where there is no room for them, a remote is still marked.
    pub fn columns(&self, app: &App, has_room: bool) -> Vec<Span<'static>> {
        let (theme, in_use) = (&app.theme, app.models.name() == Some(self.name()));
        let (figures, state, style) = match self {
            Self::Local(..) if !has_room => {
                return in_use.then(|| Span::styled("in use", theme.accent)).into_iter().collect();
            }
            Self::Local(model, outlook) => {
                let (state, style) = match outlook {
                    Outlook::Fits { .. } => ("fits", theme.good),
                    Outlook::TooLarge(_) => ("too large", theme.warning),
                    Outlook::Incomplete => ("partial", theme.warning),
                    Outlook::Unusable(_) => ("unusable", theme.dim),
                };
                (Span::styled(figures(model, outlook), theme.dim), state, style)
            }
            Self::Remote(..) if !has_room => return vec![Span::styled("remote", theme.warning)],
            Self::Remote(..) => {
                (Span::styled("↗ leaves this machine  ", theme.warning), "remote", theme.warning)
            }
            Self::Unlisted(_, None) => (Span::default(), "asking…", theme.dim),
            Self::Unlisted(_, Some(_)) => (Span::default(), "failed", theme.error),
        };
        let (state, style) = if in_use { ("in use", theme.accent) } else { (state, style) };
        vec![figures, Span::styled(format!("{state:9}"), style)]
    }

    pub fn details(&self, app: &App, width: usize) -> Vec<Line<'static>> {
        let theme = &app.theme;
        let (model, outlook) = match self {
            Self::Local(model, outlook) => (model, outlook),
            Self::Remote(_, remote) => return remote_warning(app, remote, width),
            Self::Unlisted(_, None) => {
                return text::paragraph("Asking the server for its models.", theme.dim, width);
            }
            Self::Unlisted(_, Some(failure)) => {
                return text::paragraph(&format::failure(failure), theme.error, width);
            }
        };
        let place = match (model.source, &model.folder) {
            (Source::Cache, Some(_)) => "In the Hugging Face cache.".to_owned(),
            (_, Some(folder)) => format!("In {}", folder.display()),
            (Source::Suggested, None) => format!(
                "Downloads {} into the Hugging Face cache; {}.",
                format::bytes(model.bytes),
                model.note
            ),
            (_, None) => "Partly downloaded; choosing it resumes.".to_owned(),
        };
        let mut lines = text::paragraph(&place, theme.dim, width);
        match outlook {
            Outlook::TooLarge(fit) => lines.extend(text::paragraph(
                &format::sentence(&format!("{fit}. {}", fit.advice())),
                theme.warning,
                width,
            )),
            Outlook::Unusable(why) => lines.extend(text::paragraph(why, theme.warning, width)),
            _ => {}
        }
        lines
    }
}

fn figures(model: &Listed, outlook: &Outlook) -> String {
    let (bits, context) = match *outlook {
        Outlook::Fits { bits, context } => (format!("{bits}-bit"), format::number(context)),
        Outlook::TooLarge(ref fit) => (format!("{}-bit", fit.bits), format::number(fit.context)),
        _ => Default::default(),
    };
    let arrow = if model.folder.is_none() { "↓ " } else { "" };
    let size = format!("{arrow}{}", format::bytes(model.bytes));
    format!("{size:>10} {bits:>6} {context:>8}  ")
}
