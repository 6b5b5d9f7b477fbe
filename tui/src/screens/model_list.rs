//! The model switcher, which is also the first screen while there is no model.

use chats::MessageId;
use config::{Setting, Value};
use hub::{Listed, Outlook, RepoId, Source};
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Style,
    text::{Line, Span},
};

use super::{
    Outcome, Picker, Screen,
    picker::{Head, draw_details, draw_nothing},
};
use crate::{
    app::App,
    format,
    keys::{Action, Scope},
    text,
    view::{Cursor, Hint, inset, put, put_all, take_top},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Welcome,
    Switch,
    /// To answer this message again.
    Answer(MessageId),
}

pub struct ModelList {
    purpose: Purpose,
    picker: Picker,
    /// `None` until the disk has been read.
    models: Option<Vec<(Listed, Outlook)>>,
    /// Indexes into `models`. `None` stands for the query itself, as a hub id or a path.
    shown: Vec<Option<usize>>,
    chose_early: bool,
}

impl ModelList {
    pub fn open(app: &mut App, purpose: Purpose) -> Self {
        let mut list = Self {
            purpose,
            picker: Picker::default(),
            models: None,
            shown: Vec::new(),
            chose_early: false,
        };
        list.refresh(app);
        list
    }

    pub fn refresh(&mut self, app: &mut App) {
        let (hub, config) = (app.hub(), app.config.clone());
        let list = move || {
            let memory = match Setting::find("mlx.memory_limit")
                .map(|limit| config.get(limit, None).value)
            {
                Ok(Some(Value::Size(limit))) => limit.min(hub::available_memory()),
                _ => hub::available_memory(),
            };
            let (mut models, suggested) = (hub.list(), hub.suggested());
            models.retain(|model| suggested.iter().all(|other| other.name != model.name));
            let judge = |model: Listed| {
                let spec = config.model_spec(&model.name, "".as_ref());
                let outlook = model.outlook(spec.bits, spec.context, memory);
                (model, outlook)
            };
            let mut models: Vec<_> = models.into_iter().chain(suggested).map(judge).collect();
            models.sort_by_key(|(_, outlook)| !matches!(outlook, Outlook::Fits { .. }));
            models
        };
        app.post.spawn(list, |app, models| {
            let mut chose = false;
            app.with_screen(|list: &mut Self, app| {
                list.models = Some(models);
                list.query_changed(app);
                chose = list.chose_early;
            });
            if chose {
                app.on_top_screen(|screen, app| screen.act(app, Action::Choose));
            }
        });
    }

    fn model(&self, at: usize) -> Option<&(Listed, Outlook)> {
        self.models.as_ref()?.get((*self.shown.get(at)?)?)
    }

    fn chosen_name(&self) -> Option<&str> {
        let typed = self.shown.get(self.picker.chosen).map(|_| self.picker.query.text().trim());
        self.model(self.picker.chosen).map(|(model, _)| model.name.as_str()).or(typed)
    }

    fn columns(app: &App, model: &Listed, outlook: &Outlook) -> Vec<Span<'static>> {
        let theme = &app.theme;
        let (bits, context) = match *outlook {
            Outlook::Fits { bits, context } => (format!("{bits}-bit"), format::number(context)),
            Outlook::TooLarge(ref fit) => {
                (format!("{}-bit", fit.bits), format::number(fit.context))
            }
            _ => Default::default(),
        };
        let (state, style) = match outlook {
            _ if app.models.name() == Some(&model.name) => ("in use", theme.accent),
            Outlook::Fits { .. } => ("fits", theme.good),
            Outlook::TooLarge(_) => ("too large", theme.warning),
            Outlook::Incomplete => ("partial", theme.warning),
            Outlook::Unusable(_) => ("unusable", theme.dim),
        };
        let size = format!(
            "{}{}",
            if model.folder.is_none() { "↓ " } else { "" },
            format::bytes(model.bytes)
        );
        vec![
            Span::styled(format!("{size:>10} {bits:>6} {context:>8}  "), theme.dim),
            Span::styled(format!("{state:9}"), style),
        ]
    }

    fn details(&self, app: &App, width: usize) -> Vec<Line<'static>> {
        let theme = &app.theme;
        let Some((model, outlook)) = self.model(self.picker.chosen) else {
            let words = "A hub id is downloaded in the background; a folder is used where it is.";
            return text::paragraph(
                if self.shown.is_empty() { "" } else { words },
                theme.dim,
                width,
            );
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

impl Screen for ModelList {
    fn picker(&mut self) -> &mut Picker {
        &mut self.picker
    }

    fn scope(&self) -> Scope {
        Scope::Models
    }

    fn query_changed(&mut self, _app: &mut App) {
        let names = self.models.iter().flatten().map(|(model, _)| model.name.as_str());
        let typed = self.picker.query.text().trim();
        self.shown = self.picker.fuzzy(names.clone()).into_iter().map(Some).collect();
        let is_path = typed.starts_with(['/', '.', '~']);
        if !typed.is_empty()
            && names.clone().all(|name| name != typed)
            && (is_path || typed.parse::<RepoId>().is_ok() || self.shown.is_empty())
        {
            // A whole id is meant as typed, though it may loosely match a longer one.
            let is_part = !is_path
                && names.clone().any(|name| name.to_lowercase().contains(&typed.to_lowercase()));
            self.shown.insert(if is_part { self.shown.len() } else { 0 }, None);
        }
        self.picker.set_len(self.shown.len());
    }

    fn command(&mut self, app: &mut App, action: Action) -> Outcome {
        match (action, self.chosen_name(), self.purpose) {
            (Action::CancelDownload, name, _) => app.cancel_download(name),
            (Action::Choose, ..) if self.models.is_none() => self.chose_early = true,
            (Action::Choose, Some(name), purpose) => {
                match purpose {
                    Purpose::Answer(question) if !app.is_busy() => app.answer_with(name, question),
                    _ => app.use_model(name),
                }
                return Outcome::Close;
            }
            _ => return Outcome::Ignored,
        }
        Outcome::Handled
    }

    fn draw(&mut self, app: &App, mut area: Rect, buffer: &mut Buffer) -> Cursor {
        let ui = app.ui();
        if self.purpose == Purpose::Welcome && area.height >= 16 {
            let welcome = [
                Line::default(),
                Line::styled("Welcome to mlxchat", ui.theme.accent.bold()),
                Line::styled(
                    "Models run on this machine, and your chats never leave it.",
                    ui.theme.dim,
                ),
                Line::default(),
            ];
            put_all(buffer, inset(take_top(&mut area, welcome.len()), 2), &welcome);
        }
        let title = match self.purpose {
            Purpose::Welcome => "Choose a model",
            Purpose::Switch => "Models",
            Purpose::Answer(_) => "Answer again with",
        };
        let head =
            Head { title, aside: Vec::new(), placeholder: "Filter, or type any hub id or folder" };
        let cursor = self.picker.draw_head(ui, head, &mut area, buffer);
        if self.models.is_none() {
            draw_nothing(ui, "Looking for models…", area, buffer);
            return cursor;
        }
        // A short list keeps its details close.
        area.height =
            area.height.min(u16::try_from(self.shown.len().max(2) + 6).unwrap_or(u16::MAX));
        draw_details(ui, &self.details(app, inset(area, 2).width.into()), 3, &mut area, buffer);
        let has_columns = area.width >= 64;
        if has_columns && area.height > 3 {
            let heading = format!("{:>10} {:>6} {:>8}  {:9}", "size", "bits", "context", "memory");
            let cells = inset(take_top(&mut area, 1), 2);
            put(
                buffer,
                cells,
                0,
                &text::spread(
                    Vec::new(),
                    vec![Span::styled(heading, ui.theme.dim.italic())],
                    cells.width.into(),
                ),
            );
        }
        for (cells, at) in area.rows().zip(self.picker.visible(area.height.into())) {
            let (left, right) = match self.model(at) {
                Some((model, outlook)) => {
                    let name = format::model(&model.name);
                    let columns =
                        if has_columns { Self::columns(app, model, outlook) } else { Vec::new() };
                    // The owner goes first when there is no room for both.
                    let room =
                        usize::from(area.width).saturating_sub(text::spans_width(&columns) + 8);
                    let owner =
                        model.name.strip_suffix(name).filter(|_| text::width(&model.name) <= room);
                    (
                        vec![
                            text::span(owner.unwrap_or_default(), ui.theme.dim),
                            text::span(name, Style::new()),
                        ],
                        columns,
                    )
                }
                None => (
                    vec![
                        text::span("Use ", ui.theme.dim),
                        text::span(self.picker.query.text().trim(), Style::new()),
                    ],
                    Vec::new(),
                ),
            };
            ui.list_row(left, right, at == self.picker.chosen, cells, buffer);
        }
        cursor
    }

    fn hints(&self, app: &App) -> Vec<Hint> {
        let remote =
            self.model(self.picker.chosen).is_some_and(|(model, _)| model.folder.is_none());
        let mut hints = vec![
            (Action::Choose, if remote { "download and use" } else { "use" }).into(),
            Action::Up.into(),
        ];
        hints.extend((!app.models.downloads.is_empty()).then(|| Action::CancelDownload.into()));
        hints.push(if self.purpose == Purpose::Welcome {
            Action::Exit.into()
        } else {
            Action::Back.into()
        });
        hints
    }
}
