//! Keys and pastes in the draft, and its completions.

use super::{App, Effect};
use crate::{
    composer::{
        attach,
        complete::{self, Offer, Word},
        mention,
    },
    format,
    keys::Action,
    screens::Outcome,
};

/// Several times what the largest context holds.
const LARGEST_DRAFT: usize = 16_000_000;

/// What has been worked out from the draft, so that it is not done again after every key.
#[derive(Default)]
pub struct Watch {
    revision: u64,
    word: Option<Word>,
}

impl App {
    /// Says whether `action` had a meaning in the draft as it stands.
    pub(super) fn draft_action(&mut self, action: Action) -> bool {
        if self.is_selecting() {
            return false;
        }
        let (offered, is_browsing) = (self.composer.offer().is_some(), self.composer.is_browsing());
        let step = if action == Action::Up { -1 } else { 1 };
        let editor = &mut self.composer.editor;
        match action {
            // With nothing to edit, the key is free for its other command.
            Action::Edit(edit) if editor.is_empty() && edit.needs_text() => return false,
            Action::Edit(edit) => editor.edit(edit),
            Action::Up | Action::Down if offered => self.composer.move_in_offer(step),
            Action::Up | Action::Down => {
                if is_browsing || !editor.move_row(step) {
                    self.composer.recall(step);
                    // A recalled path must not open a list that takes over the arrow keys.
                    self.drafting.word = complete::word(&self.composer.editor);
                }
            }
            Action::Complete if offered => self.composer.complete(),
            Action::Complete if editor.is_at_fold() => editor.unfold(),
            // Were it to select messages, the rest of the name would be taken for commands.
            Action::Complete if self.drafting.word.is_some() => self.offer_completions(true),
            Action::Send => return self.send_completion(),
            _ => return false,
        }
        true
    }

    /// Enter runs the chosen command, or completes a path that is not whole yet.
    fn send_completion(&mut self) -> bool {
        let (Some(offer), Some(word)) = (self.composer.offer(), &self.drafting.word) else {
            return false;
        };
        let item = &offer.items[offer.chosen];
        if let Some(command) = item.command {
            self.composer.clear();
            self.run(command.action, "");
        } else if item.text == mention::write(&word.stem) && !word.stem.ends_with('/') {
            return false;
        } else {
            self.composer.complete();
        }
        true
    }

    /// A folder takes time to read, so a key can ask to have the first one `taken` once it is there.
    /// Only that key searches below the folder, or Enter would attach a file for any `@word`.
    fn offer_completions(&mut self, taken: bool) {
        self.composer.set_offer(None);
        let Some(word) = self.drafting.word.clone() else { return };
        let (stem, is_path) = (word.stem.clone(), word.is_path);
        let show = move |app: &mut App, (offer, is_search): (Offer, bool)| {
            if app.drafting.word.as_ref() != Some(&word) {
                return;
            }
            let count = offer.items.len();
            if count == 0 && taken {
                app.say(format!("Nothing starts with “{}”", word.stem));
            } else if count > 0 {
                app.composer.set_offer(Some(offer));
                if taken && (count == 1 || !is_search) {
                    app.composer.complete();
                    app.watch_draft();
                }
            }
        };
        if is_path {
            let find = move || match complete::paths(&stem) {
                offer if taken && offer.items.is_empty() => (complete::search(&stem), true),
                offer => (offer, false),
            };
            self.post.spawn(find, show);
        } else {
            show(self, (complete::commands(&stem), false));
        }
    }

    pub(super) fn paste_in_draft(&mut self, text: &str) {
        let size = self.composer.editor.text().len() + text.len();
        if size > LARGEST_DRAFT {
            let [size, limit] = [size, LARGEST_DRAFT].map(|bytes| format::bytes(bytes as u64));
            self.refuse(format!(
                "Not pasted: the draft would be {size}, over the limit of {limit}"
            ));
            return;
        }
        self.transcript.select(None);
        self.composer.editor.paste(text);
        self.watch_draft();
        self.offer_to_attach(text);
    }

    /// A terminal pastes the path of a file that is dropped on it, and a model cannot open that.
    fn offer_to_attach(&mut self, pasted: &str) {
        if pasted.len() > attach::LONGEST_PATH {
            return;
        }
        let name = mention::argument(pasted);
        let (path, revision) = (attach::path(&name), self.composer.editor.revision());
        if path.is_absolute() && !self.composer.mentioned.contains(&name) {
            self.post.spawn(
                move || path.is_file(),
                move |app, is_file| {
                    if is_file && app.composer.editor.revision() == revision {
                        app.say("The model gets only this path; an @ before it attaches the file");
                    }
                },
            );
        }
    }

    /// Brings completions and the list of attachments up to date.
    pub(super) fn watch_draft(&mut self) {
        let word = complete::word(&self.composer.editor);
        if word != self.drafting.word {
            self.drafting.word = word;
            self.offer_completions(false);
        }
        let revision = self.composer.editor.revision();
        if std::mem::replace(&mut self.drafting.revision, revision) != revision {
            self.queued = false;
            let mentioned = mention::all(&self.composer.editor);
            if mentioned != self.composer.mentioned {
                self.composer.mentioned = mentioned;
                self.drop_unmentioned_recordings();
                self.price_new_attachments();
            }
        }
    }

    /// The name that is still being typed, and so is no mistake yet.
    pub fn half_typed_path(&self) -> Option<&str> {
        self.drafting.word.as_ref().map(|word| word.stem.as_str())
    }

    pub fn edited_outside(&mut self, edited: anyhow::Result<String>) {
        self.effects.push(Effect::Resume);
        match edited {
            Ok(text) => {
                let replace = |screen: &mut dyn crate::screens::Screen, _: &mut App| {
                    screen.picker().query.set(&text);
                    Outcome::Handled
                };
                if self.on_top_screen(replace).is_none() {
                    self.transcript.select(None);
                    mention::replace_text(&mut self.composer.editor, &text);
                    self.watch_draft();
                }
            }
            Err(error) => {
                self.refuse(format!("The text is unchanged: {error:#}"));
            }
        }
    }
}
