//! Settings: their one table, `config.toml`, the layers over it, and where the app keeps its files.
//!
//! Invariant: every value that leaves this crate has been checked against [`SETTINGS`].
//! Invariant: a save changes only the edited value's bytes, and is all or nothing.
//! Invariant: a bad file never stops the app. It yields [`Problem`]s and the last good values.
#![forbid(unsafe_code)]

mod describe;
mod edit;
mod file;
mod layers;
mod paths;
mod problem;
mod remotes;
mod save;
mod table;
mod typed;
mod value;
mod watch;

pub use describe::{default_file, markdown_tables};
pub use file::KeyBinding;
pub use layers::{Config, Flags, Resolved, Scope, Source};
pub use paths::{Paths, create_private_folder, expand_tilde};
pub use problem::{Problem, Severity};
pub use remotes::host;
pub use save::SaveError;
pub use table::{Group, Mlx, SETTINGS, Setting, UnknownKey};
pub use typed::Theme;
pub use value::{InvalidValue, Kind, Value};
pub use watch::Watcher;
