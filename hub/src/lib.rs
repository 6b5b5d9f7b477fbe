//! Finds models on disk and downloads them into the Hugging Face cache. Every call blocks.
//!
//! Invariant: only downloads make requests, and the token goes to the hub's host alone.
//! Invariant: a file appears in a snapshot only after its size and hash were checked.
//! Invariant: nothing is written or removed outside the cache, whatever the hub answers.
#![forbid(unsafe_code)]

mod cache;
mod client;
mod download;
mod draft;
mod error;
mod hash;
mod listing;
mod nearest;
mod progress;
mod repo;
mod resolve;
mod settings;
mod suggestions;
mod transfer;

use std::path::PathBuf;

pub use cache::Removal;
pub use client::system_trust;
pub use error::HubError;
pub use listing::{Listed, Outlook, Source};
pub use progress::{Cancel, Progress, Stage};
pub use prompt::{available_memory, size};
pub use repo::RepoId;
pub use resolve::Located;
pub use settings::Hub;
pub use transfer::check_disk_space;

/// A model's folder, downloaded first if it is not on disk.
pub fn fetch(name: &str) -> Result<PathBuf, HubError> {
    let hub = Hub::from_env();
    match hub.resolve(name)? {
        Located::OnDisk { folder, .. } => Ok(folder),
        Located::Remote(repo) => hub.download(&repo, &Cancel::default(), |_| ()),
    }
}
