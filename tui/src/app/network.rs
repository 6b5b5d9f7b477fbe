//! What reaches beyond the app: remote models, and the server that shares the local one.

use protocol::{Draft, ModelSpec, Remote};
use server::{Options, Server};

use super::{App, Tone, Topic};
use crate::{format, keys::Action};

impl App {
    /// Where the next message goes, if that is not this machine's engine.
    pub fn remote(&self) -> Option<&Remote> {
        self.models.chosen.as_ref()?.remote.as_ref()
    }

    /// Asks nothing of the server. What was already on its way to another model stays here.
    pub(super) fn choose_remote(&mut self, spec: ModelSpec) {
        self.give_up_model();
        self.sending.withdraw();
        self.dismiss(Topic::Draft);
        (self.models.chosen, self.models.draft) = (Some(spec), Some(Draft::None));
        self.price_attachments();
    }

    /// Once the user has asked for another model, nothing more goes to a remote, whatever becomes of it.
    pub(super) fn leave_remote(&mut self) {
        self.models.chosen.take_if(|spec| spec.remote.is_some());
    }

    /// Follows an edit of the chosen model's `[remotes.NAME]`.
    pub(super) fn follow_remote(&mut self) {
        let Some(old) = self.models.chosen.clone().filter(|spec| spec.remote.is_some()) else {
            return;
        };
        match self.config.remote_model(&old.name) {
            Some(spec) if spec == old => {}
            Some(spec) => self.choose_remote(spec),
            None => {
                self.leave_remote();
                let words = format!("The config no longer has the remote of {}", old.name);
                self.notify(Topic::Model, Tone::Warning, words).hints.push(Action::Models.into());
            }
        }
    }

    /// Starts the server, or stops it. Given a `port`, a running one moves there.
    pub(super) fn toggle_server(&mut self, port: &str) {
        let mut options = Options::new(&self.config, self.hub());
        match port.parse() {
            Ok(port) => options.address.set_port(port),
            Err(_) if port.is_empty() => {}
            Err(_) => {
                self.refuse("A port is a number from 0 to 65535");
                return;
            }
        }
        if let Some(server) = self.server.take() {
            let ended = Some(server.active()).filter(|&active| active > 0);
            let ended =
                ended.map(|active| format!(", which ended {}", format::count(active, "request")));
            drop(server);
            self.dismiss(Topic::Server);
            self.say(format!("Stopped serving{}", ended.unwrap_or_default()));
            if port.is_empty() {
                return;
            }
        }
        let Some(model) = self.models.local().map(|spec| format::model(&spec.name)) else {
            self.refuse("Only a local model can be served").hints.push(Action::Models.into());
            return;
        };
        let is_exposed = !options.address.ip().to_canonical().is_loopback();
        match Server::share(&self.board, options) {
            Ok(server) => {
                let mut words = format!("Serving {model} at {}; /serve stops that", server.url());
                if is_exposed {
                    words += ". This is plain HTTP, so the network can read the key and the chats";
                }
                self.notify(
                    Topic::Server,
                    if is_exposed { Tone::Warning } else { Tone::Info },
                    words,
                );
                self.dismiss(Topic::Key);
                self.server = Some(server);
            }
            Err(server::StartError::PortInUse(port)) => {
                self.refuse(format!("Port {port} is in use; /serve PORT takes another"));
            }
            Err(error) => {
                self.refuse(format::sentence(&error.to_string()));
            }
        }
    }
}
