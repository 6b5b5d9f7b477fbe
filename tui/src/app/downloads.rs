//! Chat models that download in the background.

use hub::{Cancel, HubError, Progress, RepoId};

use super::{App, Tone, Topic};
use crate::{format, screens::ModelList};

pub struct Download {
    pub name: String,
    pub progress: Progress,
    pub cancel: Cancel,
}

impl App {
    pub(super) fn download(&mut self, repo: RepoId) {
        let name = repo.to_string();
        (self.models.wanted, self.models.is_changing) =
            (Some(name.clone()), self.waiting.is_some());
        if self.models.downloads.iter().any(|download| download.name == name) {
            return;
        }
        let (hub, post, cancel) = (self.hub(), self.post.clone(), Cancel::default());
        self.models.downloads.push(Download {
            name: name.clone(),
            progress: Progress::default(),
            cancel: cancel.clone(),
        });
        let draft = self.config.draft(&name);
        let fetch = move || {
            hub.download_with_draft(&repo, &draft, &cancel, |&progress| {
                let name = repo.to_string();
                post.send(move |app| {
                    let download =
                        app.models.downloads.iter_mut().find(|download| download.name == name);
                    download.into_iter().for_each(|download| download.progress = progress);
                });
            })
        };
        self.post.spawn(fetch, move |app, fetched| {
            if matches!(fetched, Err(HubError::Cancelled)) {
                return;
            }
            app.models.downloads.retain(|download| download.name != name);
            match (fetched, app.models.wanted.as_ref() == Some(&name)) {
                (Ok(folder), true) => app.choose_model(&name, &folder),
                (Ok(_), false) => {
                    app.notify(Topic::Model, Tone::Info, format!("{name} is downloaded"));
                    app.choose_draft();
                }
                (Err(error), true) => app.model_unavailable(error),
                (Err(error), false) => {
                    app.report(Topic::Model, &error.into(), "");
                }
            }
            app.with_screen(ModelList::refresh);
        });
    }

    /// Stops the download of `name`, or else the latest one.
    pub fn cancel_download(&mut self, name: Option<&str>) {
        let downloads = &mut self.models.downloads;
        let at = downloads.iter().position(|download| Some(&*download.name) == name);
        let Some(download) = at.or(downloads.len().checked_sub(1)).map(|at| downloads.remove(at))
        else {
            return;
        };
        download.cancel.cancel();
        if self.models.wanted.as_ref() == Some(&download.name) {
            self.give_up_model();
        }
        self.say(format!("Stopped; choosing {} again resumes it", format::model(&download.name)));
    }
}
