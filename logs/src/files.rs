//! The rotating files. `tracing-appender` rotates by time alone, which bounds nothing.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

const FILES: u64 = 4;
const FILE_BYTES: u64 = 1 << 20;
pub const MAX_BYTES: u64 = FILES * FILE_BYTES;

pub fn current_file(folder: &Path) -> PathBuf {
    folder.join("mlxchat.log")
}

pub(crate) fn oldest_first(folder: &Path) -> Vec<PathBuf> {
    let older = (1..FILES).rev().map(|age| folder.join(format!("mlxchat.{age}.log")));
    older.chain([current_file(folder)]).collect()
}

/// The folder's lock keeps copies of the app from writing and rotating at once.
pub(crate) fn open_folder(folder: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::open(folder)
}

/// Each write is one whole record.
pub(crate) struct Rotating(pub PathBuf);

impl Rotating {
    pub fn open(&self) -> io::Result<File> {
        let path = current_file(&self.0);
        OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)
    }
}

impl Write for Rotating {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let folder = open_folder(&self.0)?;
        folder.lock()?;
        let mut file = self.open()?;
        let length = file.metadata()?.len();
        let mut last = [b'\n'];
        if length + record.len() as u64 >= FILE_BYTES {
            for pair in oldest_first(&self.0).windows(2).filter(|pair| pair[1].exists()) {
                fs::rename(&pair[1], &pair[0])?;
            }
            file = self.open()?;
        } else if length > 0 {
            file.read_exact_at(&mut last, length - 1)?;
        }
        // A full disk may have cut the last record short.
        if last != [b'\n'] {
            file.write_all(b"\n")?;
        }
        file.write_all(record).map(|()| record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
