//! The log: written through `tracing`, shared by all copies of the app, and read back live.
//!
//! Invariant: a record is one line, with no control codes.
//! Invariant: the files never hold more than 4 MiB, and only their owner can read them.
#![forbid(unsafe_code)]

mod files;
mod read;
mod record;
mod write;

pub use files::current_file;
pub use read::{Follower, Reader};
pub use record::{Filter, Record};
pub use tracing::Level;
pub use write::{Guard, start};
