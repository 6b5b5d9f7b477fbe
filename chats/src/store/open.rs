//! Creating, checking and upgrading the database.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags, TransactionBehavior, config::DbConfig};

use crate::{Error, ErrorKind};

/// Entry n upgrades version n. Never change a released one.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql"), include_str!("v2.sql")];
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"mlxc");
/// How long to wait for another copy of the app to finish a write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn open(path: &Path) -> Result<Connection, Error> {
    if !path.try_exists()? {
        create(path)?;
    }
    // SQLite would take an empty file for a new database, and delete the log beside it.
    if fs::metadata(path)?.len() == 0 {
        return Err(Error::new(ErrorKind::Damaged, "it is empty"));
    }
    let mut db = connect(path)?;
    write_on_close(&db, false)?;
    if db.pragma_query_value(None, "application_id", |row| row.get::<_, i32>(0))? != APPLICATION_ID
    {
        return Err(Error::new(ErrorKind::Damaged, "it is not a database of chats"));
    }
    let is_current = version(&db)? == MIGRATIONS.len();
    make_private(path)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 4194304;
         PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY",
    )?;
    if !is_current {
        migrate(&mut db)?;
    }
    write_on_close(&db, true)?;
    Ok(db)
}

/// Whether closing may move the write-ahead log into the file.
pub(super) fn write_on_close(db: &Connection, allowed: bool) -> rusqlite::Result<()> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, !allowed).map(drop)
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(256);
    Ok(db)
}

pub(super) fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The database, then the files that SQLite keeps beside it.
pub(super) fn files(path: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|suffix| {
        let mut file = path.as_os_str().to_owned();
        file.push(suffix);
        file.into()
    })
}

/// Builds it under another name, so that a file at `path` is always whole.
fn create(path: &Path) -> Result<(), Error> {
    let folder = path.parent().unwrap_or(Path::new("."));
    create_folder(folder)?;
    // Closed at once: closing a file drops every lock that this process holds on it.
    let temporary = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    let mut db = connect(&temporary)?;
    migrate(&mut db)?;
    db.execute_batch("PRAGMA journal_mode = WAL")?;
    db.close().map_err(|(_, error)| error)?;
    match temporary.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => {
            Err(failed.error.into())
        }
        _ => Ok(()),
    }
}

fn version(db: &Connection) -> Result<usize, Error> {
    let version = db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize;
    if version > MIGRATIONS.len() {
        return Err(Error::new(ErrorKind::Newer, format!("format {version}")));
    }
    Ok(version)
}

fn migrate(db: &mut Connection) -> Result<(), Error> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in &MIGRATIONS[version(&transaction)?..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    Ok(transaction.commit()?)
}

/// A file restored from a backup may be readable by all, and SQLite gives its log the same mode.
fn make_private(path: &Path) -> io::Result<()> {
    for file in files(path) {
        if let Ok(mode) = fs::metadata(&file).map(|metadata| metadata.permissions().mode())
            && mode & 0o077 != 0
        {
            fs::set_permissions(file, Permissions::from_mode(mode & 0o700))?;
        }
    }
    Ok(())
}
