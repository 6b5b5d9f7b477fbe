//! Chats as trees of messages, and their SQLite store.
//!
//! A screen changes a [`Chat`] in memory and hands it to [`Library::save`], which never blocks.
//!
//! Invariant: a message is never overwritten. Edits and regenerations are its siblings.
//! Invariant: a database that is damaged, foreign or newer is reported and never written to. A damaged
//! one is set aside and made again from the copy that each chat has.
//! Invariant: saving more of a reply costs what was added, however long the reply is.
#![forbid(unsafe_code)]

mod chat;
mod draft;
mod error;
mod export;
mod kv_files;
mod library;
mod markdown;
mod message;
mod search;
mod store;
mod text;
mod turns;

pub use chat::Chat;
pub use draft::Draft;
pub use error::{Error, ErrorKind};
pub use library::{Library, SaveState};
pub use message::{Attachment, ChatId, Ending, Message, MessageId, Reply};
pub use search::Preview;
pub use store::{Hit, Repair, Store, Summary};
