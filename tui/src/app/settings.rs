//! Putting the config in force.

use config::{Config, Problem, Scope, Setting, Severity};
use protocol::Command;

use super::{App, Tone, Topic};
use crate::{
    keys::Keymap,
    theme::{Background, Depth, Theme},
};

const SHOWN_PROBLEMS: usize = 3;

impl App {
    pub(super) fn adopt_config(&mut self, config: Config) {
        let old = std::mem::replace(&mut self.config, config);
        self.read_config();
        self.follow_config(&old);
        self.server.iter().for_each(|server| server.follow(&self.config));
        self.ahead.invalidate();
    }

    /// Puts the keys and colours in force, and tells of mistakes that are new.
    pub(super) fn read_config(&mut self) {
        let (keys, key_problems) = Keymap::from_config(&self.config);
        self.keys = keys;
        self.choose_theme();
        let problems: Vec<_> = self.config.problems().cloned().chain(key_problems).collect();
        if problems == self.problems {
            return;
        }
        self.dismiss(Topic::Config);
        let mut lines: Vec<_> =
            problems.iter().take(SHOWN_PROBLEMS).map(Problem::to_string).collect();
        if problems.len() > SHOWN_PROBLEMS {
            lines.push(format!("`mlxchat config check` lists all {}", problems.len()));
        }
        if !lines.is_empty() {
            let grave = problems.iter().any(|problem| problem.severity == Severity::Error);
            self.notify(
                Topic::Config,
                if grave { Tone::Error } else { Tone::Warning },
                lines.join("\n"),
            );
        }
        self.problems = problems;
    }

    pub(super) fn choose_theme(&mut self) {
        // The real colour tints best, so it is kept unless the setting contradicts it.
        let forced = |like: Background| {
            self.background.filter(|real| real.is_light() == like.is_light()).or(Some(like))
        };
        let theme = match self.config.theme() {
            config::Theme::Auto => Theme::new(self.depth, self.background),
            config::Theme::Dark => Theme::new(self.depth, forced(Background::DARK)),
            config::Theme::Light => Theme::new(self.depth, forced(Background::LIGHT)),
            config::Theme::None => Theme::new(Depth::None, None),
        };
        if theme != self.theme {
            self.theme = theme;
            self.transcript.forget_layout();
        }
    }

    pub(super) fn configure_engine(&mut self) {
        let settings = self.config.engine_settings(self.models.name());
        if settings != self.engine_settings {
            self.engine_settings = settings.clone();
            self.engine.send(Command::Configure(settings));
        }
    }

    pub(super) fn toggle_reasoning(&mut self) {
        let name = self
            .models
            .info()
            .filter(|info| info.reasoning_switch)
            .map(|info| info.spec.name.clone());
        let (Some(name), Ok(setting)) = (name, Setting::find("reasoning")) else {
            self.refuse("This model has no switch for reasoning");
            return;
        };
        let state = if self.config.reasoning(&name) == Some(false) { "on" } else { "off" };
        self.change_config(
            move |config| config.set(setting, &Scope::Model(name), state),
            move |app, saved| {
                match saved {
                    Ok(()) => app.say(format!("Reasoning is {state} for this model")),
                    Err(error) => app.refuse(error.to_string()),
                };
            },
        );
    }
}
