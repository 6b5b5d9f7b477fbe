use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;

use crate::{Command, Event};

/// What the engine says, in order. It closes once the engine has shut down.
pub type Events = UnboundedReceiver<Event>;

/// Sends commands without blocking.
#[derive(Clone)]
pub struct Commands(Arc<dyn Fn(Command) + Send + Sync>);

impl Commands {
    pub fn new(deliver: impl Fn(Command) + Send + Sync + 'static) -> Self {
        Self(Arc::new(deliver))
    }

    /// Does nothing after [`Command::Shutdown`].
    pub fn send(&self, command: Command) {
        (self.0)(command);
    }
}

/// A front end's two ends of the channel, the same wherever the engine runs.
pub struct Handle {
    pub commands: Commands,
    pub events: Events,
}

impl Handle {
    /// Stops the engine and waits until it is gone.
    pub async fn shut_down(mut self) {
        self.commands.send(Command::Shutdown);
        while self.events.recv().await.is_some() {}
    }
}
