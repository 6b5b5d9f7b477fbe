//! Short messages above the draft. None needs a timer: keys dismiss them.

use protocol::Failure;

use super::App;
use crate::{format, keys::Action, view::Hint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Info,
    Warning,
    Error,
}

/// A notice replaces the one before it on the same topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// The answer to a key press, which the next key press dismisses. The others could come while
    /// the user types, so they stay until Esc or the next message.
    Key,
    Config,
    Model,
    Draft,
    Store,
    Repair,
    Prompt,
    Backend,
    Server,
    Dictation,
    Recording,
    Reading,
}

pub struct Notice {
    pub topic: Topic,
    pub tone: Tone,
    pub text: String,
    pub hints: Vec<Hint>,
    /// The setting that the settings key opens while this shows.
    pub setting: Option<String>,
}

impl App {
    pub fn notify(&mut self, topic: Topic, tone: Tone, text: impl Into<String>) -> &mut Notice {
        self.dismiss(topic);
        self.notices.push_mut(Notice {
            topic,
            tone,
            text: text.into(),
            hints: Vec::new(),
            setting: None,
        })
    }

    pub fn say(&mut self, text: impl Into<String>) -> &mut Notice {
        self.notify(Topic::Key, Tone::Info, text)
    }

    pub fn refuse(&mut self, text: impl Into<String>) -> &mut Notice {
        self.notify(Topic::Key, Tone::Error, text)
    }

    pub fn dismiss(&mut self, topic: Topic) {
        self.notices.retain(|notice| notice.topic != topic);
    }

    pub fn has_notice(&self, topic: Topic) -> bool {
        self.notices.iter().any(|notice| notice.topic == topic)
    }

    /// `outcome` says where that leaves the user.
    pub fn report(&mut self, topic: Topic, failure: &Failure, outcome: &str) -> &mut Notice {
        let notice = self.notify(
            topic,
            Tone::Error,
            format!("{} {outcome}", format::failure(failure)).trim_end(),
        );
        notice.hints = Hint::remedies(failure);
        notice.hints.push((Action::Back, "dismiss").into());
        notice.setting.clone_from(&failure.setting);
        notice
    }
}
