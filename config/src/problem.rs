//! Mistakes in the settings.

use std::{
    fmt,
    path::{Path, PathBuf},
};

/// Something wrong in `config.toml` or the environment, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    /// `None` for the environment.
    pub file: Option<PathBuf>,
    /// From 1.
    pub line: Option<usize>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// A key that means nothing, and is ignored.
    Warning,
    /// A value that cannot be used. The last good one stays in force.
    Error,
}

impl Problem {
    pub fn in_file(
        severity: Severity,
        file: &Path,
        line: Option<usize>,
        message: impl ToString,
    ) -> Self {
        Self { severity, file: Some(file.into()), line, message: message.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: {}", file.display(), self.message),
            (Some(file), None) => write!(f, "{}: {}", file.display(), self.message),
            (None, _) => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Problem {}
