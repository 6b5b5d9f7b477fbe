//! The rotating files. `tracing-appender` rotates by time alone, which bounds nothing.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

const FILES: u64 = 4;
const FILE_BYTES: u64 = 1 << 20;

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reader;

    const MAX_BYTES: u64 = FILES * FILE_BYTES;

    fn write(folder: &Path, copy: u32, number: u64) {
        let line = format!("time INFO {copy} test: {number:01000}\n");
        Rotating(folder.into()).write_all(line.as_bytes()).unwrap();
    }

    #[test]
    fn ten_times_the_limit_from_two_copies_keeps_the_newest_whole_and_bounded() {
        let folder = tempfile::tempdir().unwrap();
        let each = 5 * MAX_BYTES / 1000;
        std::thread::scope(|scope| {
            for copy in [1, 2] {
                let folder = folder.path();
                scope.spawn(move || (0..each).for_each(|number| write(folder, copy, number)));
            }
        });
        let files = fs::read_dir(folder.path()).unwrap();
        let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
        assert!(MAX_BYTES / 2 < bytes && bytes <= MAX_BYTES, "{bytes}");

        let records = Reader::new(folder.path()).read().unwrap();
        assert_eq!(records.iter().map(|r| r.text.len() as u64 + 19).sum::<u64>(), bytes);
        for copy in [1, 2] {
            let own = records.iter().rev().filter(|record| record.pid == copy);
            assert!(own.zip((0..each).rev()).all(|(record, n)| record.text.parse() == Ok(n)));
        }
    }

    #[test]
    fn a_reader_misses_nothing_across_rotations_or_after_a_cut_record() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(current_file(folder.path()), "time IN").unwrap();
        let mut reader = Reader::new(folder.path());
        for batch in [0..1, 1..1, 1..2500, 2500..2501, 2501..5000] {
            batch.clone().for_each(|number| write(folder.path(), 1, number));
            let records = reader.read().unwrap();
            assert!(records.iter().map(|record| record.text.parse::<u64>().unwrap()).eq(batch));
        }
    }
}
