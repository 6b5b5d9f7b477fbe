//! What can go wrong with saved chats, in words for the user.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use rusqlite::ErrorCode;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    path: PathBuf,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    DiskFull,
    /// Nothing more is written to the file.
    Damaged,
    /// Damaged too, but the next opening makes it again.
    Restorable,
    /// A later version of the app wrote the file.
    Newer,
    /// One chat cannot be read; the others can.
    UnreadableChat,
    NoSuchChat,
    Other,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: impl ToString) -> Self {
        Self { kind, path: PathBuf::new(), cause: cause.to_string() }
    }

    pub(crate) fn at(self, path: &Path) -> Self {
        Self { path: path.into(), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, cause) = (self.path.display(), &self.cause);
        match self.kind {
            ErrorKind::DiskFull => write!(
                f,
                "the disk is full, so {path} cannot be written. What it holds is safe; free some space"
            ),
            ErrorKind::Damaged => write!(
                f,
                "{path} is damaged ({cause}) and is left as it is. Restore it from a backup, or \
                 move its folder aside to start afresh"
            ),
            ErrorKind::Restorable => write!(
                f,
                "{path} is damaged ({cause}). Try again, and your chats are restored from their copies"
            ),
            ErrorKind::Newer => write!(
                f,
                "{path} is from a newer mlxchat ({cause}) and is left as it is. Update mlxchat"
            ),
            ErrorKind::UnreadableChat => write!(f, "a chat in {path} cannot be read: {cause}"),
            ErrorKind::NoSuchChat => write!(f, "there is no chat {cause}"),
            ErrorKind::Other => write!(f, "{path} cannot be used: {cause}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => ErrorKind::DiskFull,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => ErrorKind::Damaged,
            Some(ErrorCode::SystemIoFailure) => {
                return Self::new(ErrorKind::Other, format!("{error}; the disk may be full"));
            }
            Some(_) => ErrorKind::Other,
            None => ErrorKind::UnreadableChat,
        };
        Self::new(kind, error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let full =
            matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        Self::new(if full { ErrorKind::DiskFull } else { ErrorKind::Other }, error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::new(ErrorKind::UnreadableChat, error)
    }
}
