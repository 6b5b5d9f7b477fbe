//! The files in which the engine keeps each chat's KV cache. They hold the chat's tokens, so none may
//! outlast its chat.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use crate::{ChatId, Error};

impl ChatId {
    /// For [`protocol::Request::kv_file`]. `folder` is the one given to the store.
    pub fn kv_file(self, folder: &Path) -> PathBuf {
        folder.join(format!("{self}.kv"))
    }
}

/// Goes by what is kept and not by what was deleted, so that it also finds the files that a killed
/// app left and those that the engine wrote late.
pub(crate) fn remove_all_but(kept: &HashSet<ChatId>, folder: &Path) -> Result<(), Error> {
    let owner = |file: &Path| file.file_prefix()?.to_str()?.parse::<ChatId>().ok();
    let mut outcome = Ok(());
    for file in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if owner(&file).is_some_and(|chat| !kept.contains(&chat))
            && let Err(cause) = fs::remove_file(&file)
            && cause.kind() != io::ErrorKind::NotFound
        {
            outcome = Err(Error::from(cause).at(&file));
        }
    }
    outcome
}
