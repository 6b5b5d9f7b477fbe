//! The chat app: state, actions and views.
//!
//! Invariant: it knows the engine only through `protocol`, and nothing of MLX.
//! Invariant: the UI task never waits for the disk, the network or the engine, and sets no timer
//! while nothing is happening.
//! Invariant: only Enter sends any of a chat to a remote model, and one is never chosen for the user.
//! The list of models asks each remote for its names, and for nothing else.
//! Invariant: a frame lays out only what is on screen.
//! Invariant: text from a model, a file or a hub reaches the terminal only as printable cells.
#![forbid(unsafe_code)]

mod app;
mod composer;
mod editor;
mod format;
mod keys;
mod markdown;
mod runtime;
mod screens;
mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod theme;
mod transcript;
mod view;

pub use keys::check_keys;
pub use runtime::run;
pub use terminal::programs::edit_file;
pub use text::{file_text, printable};

pub struct Options {
    /// Started with `config`'s engine settings. [`run`] shuts it down.
    pub engine: protocol::Handle,
    pub config: config::Config,
    pub continue_latest: bool,
    /// Whether what is written in this run goes to disk. Saved chats can be read either way.
    pub save: bool,
    pub faults: protocol::FaultPlan,
    /// Finds something to tell the user at the start, such as that a GPU is idle. It may block.
    pub suggestion: fn(&config::Config) -> Option<String>,
}
