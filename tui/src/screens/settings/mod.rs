//! The settings panel, drawn from `config`'s table.

mod row;

use config::{Group, Kind, SETTINGS, SaveError, Scope, Setting, Source, Value};
use protocol::Command;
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
    question::Question,
};
use crate::{
    app::App,
    format, keys,
    keys::Action,
    text,
    view::{Cursor, Hint, inset, put, take_top},
};

const GROUPS: [(Group, &str); 6] = [
    (Group::Model, "Model"),
    (Group::Sampling, "Sampling"),
    (Group::Mlx, "MLX"),
    (Group::App, "App"),
    (Group::Speech, "Speech"),
    (Group::Server, "Server"),
];

pub struct SettingsPanel {
    picker: Picker,
    shown: Vec<&'static Setting>,
    for_this_model: bool,
}

/// Saves `value`, or with none removes the setting, and says what came of it.
fn save(app: &mut App, setting: &'static Setting, scope: Scope, value: Option<String>) {
    let shared = scope == Scope::AllModels;
    let write = move |config: &mut config::Config| match value {
        Some(value) => config.set(setting, &scope, &value),
        None => config.unset(setting, &scope),
    };
    app.change_config(write, move |app, saved: Result<(), SaveError>| {
        if saved.is_ok() {
            let is_remedy = |key: &str| Setting::find(key) == Ok(setting);
            app.notices.retain(|notice| !notice.setting.as_deref().is_some_and(is_remedy));
        }
        let row = Row::new(app, setting);
        let (name, applies, hidden) =
            (setting.name(), row.applies(), shared && row.source == Source::ModelSection);
        match saved {
            Ok(()) if hidden => {
                app.say(format!("Saved for all models, but this one has its own {name}"))
            }
            Ok(()) => app.say(format!("Saved; {name} applies {applies}")),
            Err(error) => app.refuse(error.to_string()),
        };
        app.engine.send(Command::Report);
    });
}

/// Says whether `argument` was a setting's name and a value, which is then saved for all models.
pub fn set_from_command(app: &mut App, argument: &str) -> bool {
    let Some((name, value)) = argument.split_once(|c: char| c.is_whitespace() || c == '=') else {
        return false;
    };
    let Ok(setting) = Setting::find(name) else { return false };
    let value = value.trim_start().trim_start_matches("= ");
    save(app, setting, Scope::AllModels, Some(value.into()));
    true
}

impl SettingsPanel {
    /// `offered` is a setting to start at.
    pub fn open(app: &mut App, query: &str, offered: Option<&str>) -> Self {
        let mut panel =
            Self { picker: Picker::with_query(query), shown: Vec::new(), for_this_model: false };
        panel.query_changed(app);
        let offered = offered.and_then(|key| Setting::find(key).ok());
        panel.picker.chosen =
            panel.shown.iter().position(|&setting| Some(setting) == offered).unwrap_or(0);
        app.engine.send(Command::Report);
        panel
    }

    fn scope_of(&self, app: &App, setting: &Setting) -> Scope {
        let model = app.models.name().filter(|_| self.for_this_model && setting.per_model);
        model.map_or(Scope::AllModels, |name| Scope::Model(name.into()))
    }

    fn change(&self, app: &mut App, setting: &'static Setting) {
        let (scope, current) = (self.scope_of(app, setting), Row::new(app, setting).value);
        if setting.kind == Kind::Switch {
            return save(
                app,
                setting,
                scope,
                Some((current == Some(Value::Switch(false))).to_string()),
            );
        }
        let title = match &scope {
            Scope::Model(model) => format!("{} for {}", setting.name(), format::model(model)),
            Scope::AllModels => setting.name().to_owned(),
        };
        let note = format!(
            "{}. Takes {}; leave it empty for the default.",
            setting.meaning,
            setting.kind.allowed()
        );
        let accept = move |app: &mut App, typed: &str| {
            let value = Some(typed.to_owned())
                .filter(|typed| !typed.trim().is_empty() && !setting.means_default(typed));
            value
                .as_deref()
                .map(|value| setting.parse(value))
                .transpose()
                .map_err(|invalid| invalid.to_string())?;
            save(app, setting, scope.clone(), value);
            Ok(())
        };
        let mut question = Question::new(
            &title,
            &note,
            &current.map(|value| value.to_string()).unwrap_or_default(),
            accept,
        );
        question.takes_lines = setting.kind == Kind::Text;
        app.screens.push(Box::new(question));
    }

    fn engine_line(app: &App, width: usize) -> Line<'static> {
        let Some(status) = &app.status else {
            return Line::styled("The engine has not reported yet", app.theme.dim);
        };
        let memory = [
            ("active ", status.memory.active),
            (" · cached ", status.memory.cached),
            (" · peak ", status.memory.peak),
        ];
        let shown = if width < 52 { 1 } else { memory.len() };
        let memory = memory.into_iter().take(shown).flat_map(|(label, bytes)| {
            [Span::styled(label, app.theme.dim), Span::raw(format::bytes(bytes))]
        });
        let engine =
            format!("MLX {} · {} · {}", status.mlx_version, status.backend, status.kernels);
        text::spread(vec![text::span(engine, app.theme.dim)], memory.collect(), width)
    }
}

impl Screen for SettingsPanel {
    fn picker(&mut self) -> &mut Picker {
        &mut self.picker
    }

    fn scope(&self) -> keys::Scope {
        keys::Scope::Settings
    }

    fn widest(&self) -> u16 {
        156
    }

    /// If any name matches, the meanings are not searched.
    fn query_changed(&mut self, _app: &mut App) {
        let all = GROUPS
            .iter()
            .flat_map(|(group, _)| SETTINGS.iter().filter(move |setting| setting.group == *group));
        self.shown = all.clone().filter(|setting| self.picker.matches(setting.key)).collect();
        if self.shown.is_empty() {
            self.shown = all
                .filter(|s| self.picker.matches(&format!("{} {}", s.variable(), s.meaning)))
                .collect();
        }
        self.picker.set_len(self.shown.len());
    }

    fn command(&mut self, app: &mut App, action: Action) -> Outcome {
        match (action, self.shown.get(self.picker.chosen)) {
            (Action::SettingScope, _) => {
                self.for_this_model = !self.for_this_model && app.models.chosen.is_some()
            }
            (Action::Choose, Some(setting)) => self.change(app, setting),
            (Action::ResetSetting, Some(setting)) => {
                save(app, setting, self.scope_of(app, setting), None)
            }
            _ => return Outcome::Ignored,
        }
        Outcome::Handled
    }

    fn draw(&mut self, app: &App, mut area: Rect, buffer: &mut Buffer) -> Cursor {
        let ui = app.ui();
        let whom =
            app.models.name().filter(|_| self.for_this_model).map_or("all models", format::model);
        let aside = vec![
            text::span("for ", ui.theme.dim),
            text::span(whom, if self.for_this_model { ui.theme.warning } else { ui.theme.dim }),
        ];
        let cursor = self.picker.draw_head(
            ui,
            Head { title: "Settings", aside, placeholder: "Type to filter" },
            &mut area,
            buffer,
        );
        let width = usize::from(inset(area, 2).width);
        if area.height > 6 {
            put(buffer, inset(take_top(&mut area, 1), 2), 0, &Self::engine_line(app, width));
        }
        let Some(&chosen) = self.shown.get(self.picker.chosen) else {
            let name = self.picker.query.text().split([' ', '=']).next().unwrap_or_default();
            let near = Setting::find(name).err().and_then(|unknown| unknown.suggestion);
            let offer = near.map(|key| format!("; did you mean `{key}`?")).unwrap_or_default();
            draw_nothing(ui, &format!("No setting matches{offer}"), area, buffer);
            return cursor;
        };
        draw_details(
            ui,
            &Row::new(app, chosen).details(width),
            if width > 120 { 3 } else { 4 },
            &mut area,
            buffer,
        );

        if area.height > 4 && width >= 60 {
            let heading = Line::styled(row::heading(), ui.theme.dim.italic());
            put(buffer, inset(take_top(&mut area, 1), 4), 0, &heading);
        }

        // Each group's name, then its settings.
        let mut lines: Vec<Result<&'static Setting, &str>> = Vec::new();
        for (group, name) in GROUPS {
            let settings: Vec<_> = self
                .shown
                .iter()
                .filter(|setting| setting.group == group)
                .map(|&setting| Ok(setting))
                .collect();
            lines.extend((!settings.is_empty()).then_some(Err(name)).into_iter().chain(settings));
        }
        let at = lines.iter().position(|line| *line == Ok(chosen)).unwrap_or(0);
        let window =
            self.picker.window(lines.len(), area.height.into(), at.saturating_sub(1)..at + 1);
        for (cells, line) in area.rows().zip(&lines[window]) {
            match *line {
                Ok(setting) => ui.list_row(
                    Row::new(app, setting).spans(width.saturating_sub(2)),
                    Vec::new(),
                    setting == chosen,
                    cells,
                    buffer,
                ),
                Err(name) => {
                    put(buffer, inset(cells, 2), 0, &Line::styled(name, Style::new().bold()))
                }
            }
        }
        cursor
    }

    fn hints(&self, _app: &App) -> Vec<Hint> {
        let scope = if self.for_this_model { "for all models" } else { "for this model" };
        vec![
            (Action::Choose, "change").into(),
            (Action::SettingScope, scope).into(),
            Action::ResetSetting.into(),
            Action::Up.into(),
            Action::Back.into(),
        ]
    }
}
