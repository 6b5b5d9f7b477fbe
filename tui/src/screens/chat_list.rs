//! Saved chats, and search through them.

use chats::{ChatId, MessageId, Preview, Store, Summary};
use jiff::ZonedDateTime;
use ratatui::{buffer::Buffer, layout::Rect, style::Style, text::Span};

use super::{
    Outcome, Picker, Screen,
    picker::{Head, draw_nothing},
    question::Question,
};
use crate::{
    app::App,
    format,
    keys::{Action, Scope},
    text,
    view::{Cursor, Hint, Ui},
};

const MOST_HITS: usize = 100;

struct Row {
    chat: Summary,
    /// The message that matched, unless the title did, and the words around the match.
    hit: Option<(Option<MessageId>, Preview)>,
}

pub struct ChatList {
    picker: Picker,
    /// `None` until the first answer.
    rows: Option<Vec<Row>>,
    /// The query that the rows answer.
    answered: String,
    /// Whether the store is at work. Only one question is out at a time, so typing never queues up.
    asking: bool,
    /// Whether the user chose before the rows had caught up with the query.
    chose_early: bool,
}

pub fn ask_title(app: &mut App, chat: ChatId, title: &str) {
    let rename = move |app: &mut App, title: &str| {
        if title.trim().is_empty() {
            return Err("A title cannot be empty".to_owned());
        }
        app.rename_chat(chat, title);
        Ok(())
    };
    app.screens.push(Box::new(Question::new(
        "Rename the chat",
        "The title shows in the chat list and in exports.",
        title,
        rename,
    )));
}

pub fn ask_export_file(app: &mut App, chat: ChatId, title: &str) {
    let words: Vec<_> = title
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .take(6)
        .collect();
    let stem = if words.is_empty() { "chat".to_owned() } else { words.join("-").to_lowercase() };
    let note = "A .md file gets the branch in view; a .json file gets every branch.";
    let export = move |app: &mut App, file: &str| {
        app.export_chat(chat, file);
        Ok(())
    };
    app.screens.push(Box::new(Question::new(
        "Export the chat",
        note,
        &format!("{stem}.md"),
        export,
    )));
}

impl ChatList {
    pub fn open(app: &mut App, query: &str) -> Self {
        let picker = Picker::with_query(query);
        let mut list =
            Self { picker, rows: None, answered: String::new(), asking: false, chose_early: false };
        list.refresh(app);
        list
    }

    pub fn refresh(&mut self, app: &mut App) {
        let query = self.picker.query.text().to_owned();
        self.asking = true;
        let find = move |store: &mut Store| {
            let rows = if query.trim().is_empty() {
                store
                    .list()
                    .map(|chats| chats.into_iter().map(|chat| Row { chat, hit: None }).collect())
            } else {
                let row =
                    |hit: chats::Hit| Row { chat: hit.chat, hit: Some((hit.message, hit.preview)) };
                store.search(&query, MOST_HITS).map(|hits| hits.into_iter().map(row).collect())
            };
            Ok((query, rows))
        };
        app.with_store(find, |app, (query, rows): (_, Result<Vec<_>, _>)| {
            let rows = rows.inspect_err(|error| app.store_failed(error)).unwrap_or_default();
            let mut chose = false;
            app.with_screen(|list: &mut Self, app| {
                list.picker.set_len(rows.len());
                (list.rows, list.answered, list.asking) = (Some(rows), query, false);
                list.query_changed(app);
                chose =
                    !list.asking && std::mem::take(&mut list.chose_early) && list.open_chosen(app);
            });
            if chose {
                app.screens.clear();
            }
        });
    }

    fn chosen(&self) -> Option<&Row> {
        self.rows.as_ref()?.get(self.picker.chosen)
    }

    fn open_chosen(&self, app: &mut App) -> bool {
        let Some(row) = self.chosen() else { return false };
        let words = |(message, preview): &(Option<MessageId>, Preview)| {
            Some(((*message)?, preview.text[preview.matched.clone()].to_owned()))
        };
        app.open_chat(row.chat.id, row.hit.as_ref().and_then(words));
        true
    }

    fn summary(&self) -> String {
        match self.rows.as_ref().map(Vec::len) {
            None => String::new(),
            Some(count) if self.answered.trim().is_empty() => format::count(count, "chat"),
            Some(MOST_HITS..) => format!("the latest {MOST_HITS} hits"),
            Some(count) => format::count(count, "hit"),
        }
    }
}

fn marked(ui: Ui, preview: &Preview) -> Vec<Span<'static>> {
    let Preview { text: words, matched } = preview;
    let pieces = [0..matched.start, matched.clone(), matched.end..words.len()];
    pieces
        .into_iter()
        .zip([ui.theme.dim, ui.theme.hit, ui.theme.dim])
        .map(|(piece, style)| text::span(&words[piece], style))
        .collect()
}

impl Screen for ChatList {
    fn picker(&mut self) -> &mut Picker {
        &mut self.picker
    }

    fn scope(&self) -> Scope {
        Scope::Chats
    }

    fn query_changed(&mut self, app: &mut App) {
        if !self.asking && self.answered != self.picker.query.text() {
            self.refresh(app);
        }
    }

    fn command(&mut self, app: &mut App, action: Action) -> Outcome {
        match (action, self.chosen().map(|row| &row.chat)) {
            (Action::Choose, _) if self.asking => self.chose_early = true,
            (Action::Choose, _) if self.open_chosen(app) => return Outcome::Close,
            (Action::Rename, Some(chat)) => ask_title(app, chat.id, &chat.title),
            (Action::Export, Some(chat)) => ask_export_file(app, chat.id, &chat.title),
            (Action::Delete, Some(chat)) if !self.asking => app.delete_chat(chat.id, &chat.title),
            (Action::Undelete, _) if !app.deleted.is_empty() => app.undelete_chat(),
            _ => return Outcome::Ignored,
        }
        Outcome::Handled
    }

    fn draw(&mut self, app: &App, mut area: Rect, buffer: &mut Buffer) -> Cursor {
        let ui = app.ui();
        let aside = self.rows.iter().map(|_| text::span(self.summary(), ui.theme.dim)).collect();
        let cursor = self.picker.draw_head(
            ui,
            Head { title: "Chats", aside, placeholder: "Search titles and messages" },
            &mut area,
            buffer,
        );
        let Some(rows) = &self.rows else { return cursor };
        let searching = !self.answered.trim().is_empty();
        if rows.is_empty() {
            draw_nothing(
                ui,
                if searching { "No chat has these words" } else { "No saved chats yet" },
                area,
                buffer,
            );
        }
        let (now, height) = (ZonedDateTime::now(), if searching { 2 } else { 1 });
        let mut lines = area.rows();
        for at in self.picker.visible(usize::from(area.height) / height) {
            let (Row { chat, hit }, chosen) = (&rows[at], at == self.picker.chosen);
            let title = vec![text::span(&chat.title, Style::new())];
            let excerpt = hit.iter().flat_map(|(_, preview)| marked(ui, preview)).collect();
            let open = (chat.id == app.chat.id()).then(|| text::span("open · ", ui.theme.accent));
            let date = text::span(format::moment(chat.updated, &now), ui.theme.dim);
            let aside = open.into_iter().chain([date]).filter(|_| area.width >= 40).collect();
            for (left, right) in [(title, aside), (excerpt, Vec::new())].into_iter().take(height) {
                ui.list_row(left, right, chosen, lines.next().unwrap_or_default(), buffer);
            }
        }
        cursor
    }

    fn hints(&self, app: &App) -> Vec<Hint> {
        let mut hints: Vec<Hint> = Vec::new();
        if self.chosen().is_some() {
            hints.extend([
                (Action::Choose, "open").into(),
                Action::Rename.into(),
                Action::Delete.into(),
                Action::Export.into(),
            ]);
        }
        hints.extend((!app.deleted.is_empty()).then(|| Action::Undelete.into()));
        hints.push(Action::Back.into());
        hints
    }
}
