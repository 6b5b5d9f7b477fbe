//! One row of the settings panel: its columns, and the lines about it.

use config::{Group, Setting, Source, Value};
use protocol::{Applies, Hosting};
use ratatui::{
    style::Style,
    text::{Line, Span},
};

use crate::{app::App, text};

const NEXT_LAUNCH: &str = "at the next launch";
const NAME_CELLS: usize = 30;
const VALUE_CELLS: usize = 14;
const SOURCE_CELLS: usize = 12;
const ENGINE_CELLS: usize = 12;
const BACKEND_CELLS: usize = 6;

pub fn heading() -> String {
    format!(
        "{:NAME_CELLS$}{:VALUE_CELLS$}{:SOURCE_CELLS$}{:ENGINE_CELLS$}for",
        "", "value", "from", "engine has"
    )
}

/// One setting as things stand.
pub struct Row<'a> {
    app: &'a App,
    setting: &'static Setting,
    pub value: Option<Value>,
    pub source: Source,
}

impl<'a> Row<'a> {
    pub fn new(app: &'a App, setting: &'static Setting) -> Self {
        let resolved = app.config.get(setting, app.models.name());
        Self { app, setting, value: resolved.value, source: resolved.source }
    }

    fn is_unused(&self) -> bool {
        self.app.status.as_ref().is_some_and(|status| !self.setting.matters_on(&status.backend))
    }

    /// What the engine says that it has received, for a setting that it is told of.
    fn reported(&self) -> Option<String> {
        let reported = match (self.setting.key, self.app.models.info()) {
            ("context", Some(info)) => Some(info.context.to_string()),
            ("bits", Some(info)) => Some(info.bits.to_string()),
            _ => self.setting.reported(self.app.status.as_ref()?),
        };
        reported.or_else(|| self.setting.mlx.map(|_| "unset".into()))
    }

    /// Whether the engine was given a value that it cannot take up in this process.
    fn waits_for_launch(&self) -> bool {
        let (Some(status), Some(variable)) = (&self.app.status, self.setting.mlx_variable()) else {
            return false;
        };
        let sent = self.app.engine_settings.knobs.get(&variable).map(|knob| &knob.value);
        let received = status.knobs.get(&variable);
        self.applies() == NEXT_LAUNCH
            && sent.filter(|value| !value.is_empty()) != received.filter(|value| !value.is_empty())
    }

    pub fn applies(&self) -> &'static str {
        let in_process =
            self.app.status.as_ref().is_some_and(|status| status.hosting == Hosting::InProcess);
        match (self.setting.mlx.map(|mlx| mlx.applies), self.setting.key) {
            (Some(Applies::NewProcess), _) if in_process => NEXT_LAUNCH,
            (None, "log_level") => NEXT_LAUNCH,
            (Some(Applies::NewProcess | Applies::NewEngine), _) | (None, "threads" | "backend") => {
                "by restarting the engine between replies"
            }
            (None, "bits" | "context" | "model") => "by loading the model again",
            (None, _) if self.setting.group == Group::Server => "when the server next starts",
            (None, _) if self.setting.per_model => "from the next reply",
            _ => "at once",
        }
    }

    pub fn spans(&self, width: usize) -> Vec<Span<'static>> {
        let theme = &self.app.theme;
        let ink = if self.is_unused() { theme.dim } else { Style::new() };
        let wide = width > NAME_CELLS + VALUE_CELLS + SOURCE_CELLS + ENGINE_CELLS + 50;
        let cell = |words: &str, cells: usize, style| {
            text::span(text::column(words, cells.saturating_sub(1)) + " ", style)
        };
        let value = self.value.as_ref().map(|value| value.to_string().replace('\n', " "));
        let value = value.unwrap_or_else(|| {
            let fallback = self.setting.default.strip_prefix("the model's, else ");
            let default =
                fallback.map_or(self.setting.default.into(), |value| format!("auto ({value})"));
            if text::width(&default) < VALUE_CELLS { default } else { "auto".into() }
        });
        let is_set = self.source != Source::Default;
        let source = match self.source {
            Source::Panel => "until exit".into(),
            Source::ModelSection => "this model".into(),
            source => source.to_string(),
        };
        let engine =
            if self.waits_for_launch() { Some("next launch".into()) } else { self.reported() };
        let backends = match self.setting.mlx.map(|mlx| mlx.backends) {
            None => "",
            Some([only]) => only,
            Some(_) if self.setting.matters_on("cpu") => "all",
            Some(_) => "gpu",
        };
        let mut spans = vec![
            cell(self.setting.name(), NAME_CELLS.min(width * 3 / 5), ink),
            cell(&value, VALUE_CELLS, if is_set { theme.accent } else { ink }),
            cell(&source, SOURCE_CELLS, theme.dim),
            cell(&engine.unwrap_or_default(), ENGINE_CELLS, theme.dim),
            cell(backends, BACKEND_CELLS, theme.dim),
        ];
        spans.extend(wide.then(|| text::span(format!(" {}", self.setting.meaning), theme.dim)));
        spans
    }

    pub fn details(&self, width: usize) -> Vec<Line<'static>> {
        let (theme, setting) = (&self.app.theme, self.setting);
        let mut facts = format!(
            "Takes {}. Default: {}. Applies {}.",
            setting.kind.allowed(),
            setting.default,
            self.applies()
        );
        if let Some(reported) = self.reported() {
            facts += &format!(" The engine has: {reported}.");
        }
        let mut notes = Vec::new();
        if let (true, Some(mlx)) = (self.is_unused(), setting.mlx) {
            notes.push(format!("It matters only on {}.", mlx.backends.join(" and ")));
        }
        match self.source {
            Source::Panel => notes
                .push("Your edit outranks the flag or exported value until the app exits.".into()),
            Source::Environment => notes.push(format!("Set by {}.", setting.variable())),
            _ => {}
        }
        let spans = [
            Span::raw(format!("{}.\n", setting.meaning)),
            Span::styled(facts + " ", theme.dim),
            Span::styled(notes.join(" "), theme.warning),
        ];
        text::wrap(&spans, width).into_iter().map(Line::from).collect()
    }
}
