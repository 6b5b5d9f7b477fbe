//! Writing `config.toml`, whole or not at all.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use crate::{InvalidValue, Problem, create_private_folder, default_file, edit, file};

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error(transparent)]
    Invalid(#[from] InvalidValue),
    #[error("`{0}` is for all models, and cannot be set for one")]
    NotPerModel(&'static str),
    #[error("nothing was saved; fix the file first: {0}")]
    Unreadable(Problem),
    #[error("nothing was saved: `{key}` does not fit the way {} is laid out, so edit it there", path.display())]
    Layout { path: PathBuf, key: String },
    #[error("{} was not saved and is unchanged: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

/// Sets or removes one value in the file as it is on disk now.
pub(crate) fn save(path: &Path, key: &[&str], value: Option<&str>) -> Result<(), SaveError> {
    let failed = |cause| SaveError::Io { path: path.into(), cause };
    // Keeps two copies of the app from undoing each other's edits.
    let folder = made_parent(path).and_then(File::open).map_err(failed)?;
    folder.lock().map_err(failed)?;

    let old = file::read(path).map_err(SaveError::Unreadable)?.unwrap_or_else(default_file);
    let document = file::parse_toml(path, &old).map_err(SaveError::Unreadable)?;
    let new = edit::splice(&document, key, value);
    if file::parse_toml(path, &new).is_err() {
        return Err(SaveError::Layout { path: path.into(), key: key.join(".") });
    }
    if new == old { Ok(()) } else { write_atomically(path, &new).map_err(failed) }
}

pub(crate) fn made_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(Path::new("."));
    create_private_folder(parent).map(|()| parent)
}

/// The file that `path` leads to, which need not exist.
pub(crate) fn follow_links(path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    let next = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.into()), next).take(MAX_LINKS).last().unwrap_or_default()
}

/// Replaces a file all at once, keeping its permissions and any link to it. A new one is private.
pub(crate) fn write_atomically(path: &Path, text: &str) -> io::Result<()> {
    let target = follow_links(path);
    let mut temporary = tempfile::NamedTempFile::new_in(made_parent(&target)?)?;
    if let Ok(metadata) = fs::metadata(&target) {
        // A rename would go round this.
        if metadata.permissions().readonly() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
        }
        temporary.as_file().set_permissions(metadata.permissions())?;
    }
    temporary.as_file_mut().write_all(text.as_bytes())?;
    temporary.as_file().sync_all()?;
    temporary.persist(target)?;
    Ok(())
}
