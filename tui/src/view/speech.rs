//! The rows that show recording, transcription and reading aloud.

use std::time::Duration;

use ratatui::text::Span;

use super::{
    Hint, Ui,
    status::{BAR_CELLS, download_progress, progress},
};
use crate::{
    app::{App, Job, Transcription},
    format,
    keys::Action,
    text,
};

/// Whisper hears this much at a time, so a shorter recording has no progress to show.
const WINDOW: Duration = Duration::from_secs(30);

type Row = Vec<Span<'static>>;

fn fetching(ui: Ui, job: &Job) -> Option<Row> {
    let what = format!("↓ {}", format::model(&job.download.name));
    job.is_fetching().then(|| download_progress(ui, &job.download, what))
}

impl App {
    pub(super) fn speech_rows(&self) -> Vec<Row> {
        let (ui, mut rows) = (self.ui(), Vec::new());
        for file in &self.speech.attaching {
            rows.push(self.transcribing(&file.transcription, &file.name));
        }
        match self.speech.dictation.as_ref().filter(|dictation| dictation.is_active()) {
            Some(dictation) if dictation.is_recording() => {
                rows.extend(fetching(ui, &dictation.transcription.job));
                rows.push(match &dictation.microphone {
                    Some(microphone) => {
                        let [on, off] =
                            ui.bar(microphone.level().into(), 2 * BAR_CELLS, ui.theme.good);
                        let time = format!(" {}", format::clock(microphone.length()));
                        vec![Span::styled("● Recording ", ui.theme.error), on, off, Span::raw(time)]
                    }
                    None => self.working("Opening the microphone…"),
                });
            }
            Some(dictation) => rows.push(self.transcribing(&dictation.transcription, "your words")),
            None => {}
        }
        if let Some(reading) = &self.speech.reading {
            rows.push(fetching(ui, &reading.job).unwrap_or_else(|| match reading.has_spoken {
                true => vec![Span::styled("♪ Reading aloud", ui.theme.accent)],
                false => self.working("Preparing to read aloud…"),
            }));
        }
        rows
    }

    fn working(&self, words: &str) -> Row {
        vec![self.spinner(), text::span(words, self.theme.dim)]
    }

    fn transcribing(&self, transcription: &Transcription, what: &str) -> Row {
        let (reached, length) = (transcription.reached(), transcription.length());
        let what = format!("Transcribing {}", text::clip(format::model(what), 30));
        fetching(self.ui(), &transcription.job).unwrap_or_else(|| {
            if length <= WINDOW {
                return self.working(&(what + "…"));
            }
            let figures = format!("{} of {}", format::clock(reached), format::clock(length));
            let bar = progress(self.ui(), what, reached.div_duration_f64(length), figures);
            [vec![self.spinner()], bar].concat()
        })
    }

    /// The keys for what is being recorded or read, which take the place of all others.
    pub(super) fn speech_hints(&self) -> Option<Vec<Hint>> {
        let discard = (Action::Back, "discard").into();
        match self.speech.dictation.as_ref().filter(|dictation| dictation.is_active()) {
            Some(dictation) if dictation.is_recording() => {
                Some(vec![(Action::Dictate, "done").into(), discard])
            }
            Some(_) => Some(vec![(Action::Send, "send when done").into(), discard]),
            None => self
                .speech
                .reading
                .as_ref()
                .map(|_| vec![(Action::Back, "stop reading").into(), Action::Help.into()]),
        }
    }
}
