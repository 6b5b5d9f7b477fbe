//! The model switcher, which is also the first screen while there is no model.

mod row;

use std::path::Path;

use chats::MessageId;
use config::{Setting, Value};
use hub::{Listed, Outlook, RepoId};
use protocol::{Failure, FailureKind, Remote};
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Style,
    text::{Line, Span},
};
use row::Row;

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
    local: Option<Vec<Row>>,
    remote: Vec<Row>,
    /// Indexes into [`Self::rows`]. `None` stands for the query itself, as a name or a path.
    shown: Vec<Option<usize>>,
    chose_early: bool,
}

impl ModelList {
    pub fn open(app: &mut App, purpose: Purpose) -> Self {
        let mut list = Self {
            purpose,
            picker: Picker::default(),
            local: None,
            remote: Vec::new(),
            shown: Vec::new(),
            chose_early: false,
        };
        list.refresh(app);
        list.ask_remotes(app);
        list
    }

    pub fn filtered(mut self, query: &str) -> Self {
        self.picker = Picker::with_query(query);
        self
    }

    pub fn refresh(&mut self, app: &mut App) {
        let folders = app.config.model_folders().into_iter().chain(app.models.folders.clone());
        let (hub, config) = (app.hub().with_folders(folders), app.config.clone());
        let list = move || {
            let memory = match Setting::find("mlx.memory_limit")
                .map(|limit| config.get(limit, None).value)
            {
                Ok(Some(Value::Size(limit))) => limit.min(hub::available_memory()),
                _ => hub::available_memory(),
            };
            let (mut models, suggested) = (hub.list(), hub.suggested());
            models.retain(|model| suggested.iter().all(|other| other.name != model.name));
            let speech = [config.whisper_model(), config.kokoro_model()];
            // One that is half downloaded may not show what it is.
            models.retain(|model| {
                !model.is_speech()
                    && !speech.iter().any(|name| name.eq_ignore_ascii_case(&model.name))
            });
            let judge = |model: Listed| {
                let spec = config.model_spec(&model.name, "".as_ref());
                let outlook = model.outlook(spec.bits, spec.context, memory);
                (model, outlook)
            };
            let mut models: Vec<_> = models.into_iter().chain(suggested).map(judge).collect();
            models.sort_by_key(|(_, outlook)| !matches!(outlook, Outlook::Fits { .. }));
            models.into_iter().map(|(model, outlook)| Row::Local(model.into(), outlook)).collect()
        };
        app.post.spawn(list, |app, models| {
            let mut chose = false;
            app.with_screen(|list: &mut Self, app| {
                let is_first = list.local.replace(models).is_none();
                list.query_changed(app);
                if is_first && list.purpose == Purpose::Switch && list.picker.query.is_empty() {
                    list.go_to(app.models.name());
                }
                chose = list.chose_early;
            });
            if chose {
                app.on_top_screen(|screen, app| screen.act(app, Action::Choose));
            }
        });
    }

    /// Only for the names of their models, and only those that have not told them yet.
    fn ask_remotes(&mut self, app: &mut App) {
        for remote in app.config.remotes().iter().cloned() {
            let name = format!("{}:", remote.name);
            match self.remote.iter_mut().find(|row| row.name().starts_with(&name)) {
                None => self.remote.push(Row::Unlisted(name, None)),
                Some(Row::Unlisted(_, failure @ Some(_))) => *failure = None,
                Some(_) => continue,
            }
            app.post.spawn(
                move || (server::remote::models(&remote), remote),
                |app, (ids, remote)| {
                    app.with_screen(|list: &mut Self, app| list.remote_answered(app, remote, ids));
                },
            );
        }
    }

    fn remote_answered(
        &mut self,
        app: &mut App,
        remote: Remote,
        ids: Result<Vec<String>, Failure>,
    ) {
        let (prefix, chosen) =
            (format!("{}:", remote.name), self.name(self.picker.chosen).map(String::from));
        let Some(at) = self.remote.iter().position(|row| row.name() == prefix) else { return };
        let rows = match ids {
            Ok(ids) if ids.is_empty() => {
                let failure = Failure::new(
                    FailureKind::Remote,
                    "the server has no models",
                    "Load one there.",
                );
                vec![Row::Unlisted(prefix, Some(failure))]
            }
            Ok(ids) => {
                ids.iter().map(|id| Row::Remote(format!("{prefix}{id}"), remote.clone())).collect()
            }
            Err(failure) => vec![Row::Unlisted(prefix, Some(failure))],
        };
        self.remote.splice(at..=at, rows);
        self.query_changed(app);
        // A row must not change under a finger that is about to press Enter.
        if self.local.is_some() {
            self.go_to(chosen.as_deref());
        }
    }

    fn go_to(&mut self, name: Option<&str>) {
        let same = (0..self.shown.len()).find(|&at| self.name(at) == name);
        self.picker.chosen = same.unwrap_or(self.picker.chosen);
    }

    fn rows(&self) -> impl Iterator<Item = &Row> + Clone {
        self.local.iter().flatten().chain(&self.remote)
    }

    fn row(&self, at: usize) -> Option<&Row> {
        self.rows().nth((*self.shown.get(at)?)?)
    }

    fn name(&self, at: usize) -> Option<&str> {
        let typed = self.shown.get(at).map(|_| self.picker.query.text().trim());
        self.row(at).map(Row::name).or(typed)
    }

    fn details(&self, app: &App, width: usize) -> Vec<Line<'static>> {
        let typed = app.config.remote_model(self.picker.query.text()).and_then(|spec| spec.remote);
        let words = "A hub id is downloaded in the background; a folder is used where it is.";
        match (self.row(self.picker.chosen), typed) {
            (Some(row), _) => row.details(app, width),
            (None, Some(remote)) => row::remote_warning(app, &remote, width),
            (None, None) if self.shown.is_empty() => Vec::new(),
            (None, None) => text::paragraph(words, app.theme.dim, width),
        }
    }
}

impl Screen for ModelList {
    fn picker(&mut self) -> &mut Picker {
        &mut self.picker
    }

    fn scope(&self) -> Scope {
        Scope::Models
    }

    fn query_changed(&mut self, app: &mut App) {
        let names = self.local.iter().flatten().chain(&self.remote).map(Row::name);
        let typed = self.picker.query.text().trim();
        let mut matches = self.picker.fuzzy(names.clone());
        // Letters scattered over a long name must not lead Enter to a download.
        let has_words: Vec<_> = names.clone().map(|name| self.picker.matches(name)).collect();
        if has_words.contains(&true) {
            matches.retain(|&index| has_words[index]);
        }
        // However well a remote one matches, a local one is offered first.
        matches.sort_by_key(|&index| index >= self.local.as_ref().map_or(0, Vec::len));
        self.shown = matches.into_iter().map(Some).collect();
        let is_path = typed.starts_with(['/', '.', '~']);
        let is_id = typed.parse::<RepoId>().is_ok() || app.config.remote_model(typed).is_some();
        if !typed.is_empty()
            && names.clone().all(|name| name != typed)
            && (is_path || is_id || self.shown.is_empty())
        {
            // A whole id is meant as typed, though it may loosely match a longer one.
            let is_part = names.clone().any(|name| match is_path {
                true => Path::new(name).starts_with(typed),
                false => name.to_lowercase().contains(&typed.to_lowercase()),
            });
            self.shown.insert(if is_part { self.shown.len() } else { 0 }, None);
        }
        self.picker.set_len(self.shown.len());
    }

    fn command(&mut self, app: &mut App, action: Action) -> Outcome {
        let is_unlisted = matches!(self.row(self.picker.chosen), Some(Row::Unlisted(..)));
        match (action, self.name(self.picker.chosen), self.purpose) {
            (Action::CancelDownload, name, _) => app.cancel_download(name),
            (Action::Choose, ..) if self.local.is_none() => self.chose_early = true,
            (Action::Choose, ..) if is_unlisted => self.ask_remotes(app),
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
                    match app.config.remotes() {
                        [] => "Models run on this machine, and your chats never leave it.",
                        _ => "Your chats stay on this machine, unless you choose a remote model.",
                    },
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
        if self.local.is_none() {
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
            let (left, right) = match self.row(at) {
                Some(row) => {
                    let (name, columns) =
                        (format::model(row.name()), row.columns(app, has_columns));
                    // The owner goes first when there is no room for both.
                    let room =
                        usize::from(area.width).saturating_sub(text::spans_width(&columns) + 8);
                    let owner =
                        row.name().strip_suffix(name).filter(|_| text::width(row.name()) <= room);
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
        let mut hints = vec![
            (Action::Choose, self.row(self.picker.chosen).map_or("use", Row::verb)).into(),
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
