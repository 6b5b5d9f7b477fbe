//! Counting the tokens of the files that the draft names.

use std::{
    collections::HashSet,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use chats::Attachment;
use prompt::ChatFormat;

use super::App;
use crate::composer::attach::{self, Refusal};

/// Tokens, where there is a model to count them.
type Price = Result<Option<usize>, Refusal>;

#[derive(Default)]
pub struct Pricing {
    /// The names whose price is known or on its way, so that typing one does not count the others again.
    asked: HashSet<String>,
    /// Goes up when prices that are on their way have become wrong.
    round: u64,
    /// A model's folder and its tokenizer, opened when a file is first counted.
    tokenizer: Option<(PathBuf, Arc<OnceLock<Option<ChatFormat>>>)>,
}

impl App {
    /// For when the model or a transcript has changed.
    pub(super) fn price_attachments(&mut self) {
        self.pricing.asked.clear();
        self.pricing.round += 1;
        self.price_new_attachments();
    }

    pub(super) fn price_new_attachments(&mut self) {
        let mentioned = &self.composer.mentioned;
        let asked = std::mem::replace(&mut self.pricing.asked, mentioned.iter().cloned().collect());
        self.composer.known_costs.retain(|name, _| self.pricing.asked.contains(name));
        let names: Vec<_> =
            mentioned.iter().filter(|name| !asked.contains(*name)).cloned().collect();
        if names.is_empty() {
            return;
        }
        let folder = self.models.local().map(|spec| spec.folder.clone());
        if self.pricing.tokenizer.as_ref().map(|known| &known.0) != folder.as_ref() {
            self.pricing.tokenizer = folder.map(|folder| (folder, Arc::default()));
        }
        let (tokenizer, round) = (self.pricing.tokenizer.clone(), self.pricing.round);
        let transcripts = self.speech.transcripts.clone();
        let price = move |name: String| {
            let count = |file: Attachment| {
                let (folder, format) = tokenizer.as_ref()?;
                let format = format.get_or_init(|| ChatFormat::open(folder).ok()).as_ref()?;
                Some(format.count_tokens(&file.content()))
            };
            (attach::read(&name, &transcripts).map(count), name)
        };
        self.post.spawn(
            move || names.into_iter().map(price).collect::<Vec<_>>(),
            move |app, prices| {
                for (price, name) in prices {
                    if app.pricing.round == round && app.pricing.asked.contains(&name) {
                        app.priced(name, price);
                    }
                }
            },
        );
    }

    fn priced(&mut self, name: String, price: Price) {
        self.composer.known_costs.remove(&name);
        let cost = match price {
            Ok(tokens) => Some(Ok(tokens)),
            Err(Refusal::Untranscribed(recording)) => return self.transcribe_file(name, recording),
            Err(refusal) => refusal.words(&name).map(Err),
        };
        self.composer.known_costs.extend(cost.map(|cost| (name, cost)));
    }
}
