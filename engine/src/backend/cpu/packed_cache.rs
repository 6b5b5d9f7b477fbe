//! Packed weights on disk, so that a second load only maps a file. A file holds the weights, then the
//! fingerprint of what they were made from and their checksum.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use memmap2::Mmap;

use super::disk;
use crate::platform;

/// Past this, the files that were used longest ago are removed.
const LIMIT_BYTES: u64 = 16_000_000_000;

pub struct Entry<'a> {
    cache: &'a Path,
    path: PathBuf,
    bytes: usize,
    fingerprint: u64,
    limit: u64,
}

/// Removes what `cache` holds of the model in `folder`, which need not exist any more.
pub fn forget_packed_weights(cache: &Path, folder: &Path) -> io::Result<()> {
    let prefix = prefix(folder);
    let files = fs::read_dir(cache).into_iter().flatten().flatten();
    files
        .filter(|file| file.file_name().to_string_lossy().starts_with(&prefix))
        .try_for_each(|file| fs::remove_file(file.path()))
}

fn prefix(folder: &Path) -> String {
    let mut hasher = DefaultHasher::new();
    folder.hash(&mut hasher);
    format!("{:016x}-", hasher.finish())
}

impl<'a> Entry<'a> {
    /// The size keeps a model's precisions apart, while a stale file is replaced by its successor.
    pub fn new(cache: &'a Path, folder: &Path, bytes: usize, fingerprint: u64) -> Self {
        let path = cache.join(format!("{}{bytes}.packed", prefix(folder)));
        Self { cache, path, bytes, fingerprint, limit: LIMIT_BYTES }
    }

    pub fn map(&self) -> io::Result<Mmap> {
        let file = File::open(&self.path)?;
        // SAFETY: these files are private, and are replaced or removed but never changed in place.
        let map = unsafe { Mmap::map(&file)? };
        platform::prefer_huge_file_pages(&map);
        let (weights, trailer) = map.split_at(self.bytes.min(map.len()));
        if !trailer.starts_with(&self.fingerprint.to_le_bytes()) {
            return Err(io::Error::other("they are stale or cut short"));
        }
        if trailer != self.trailer(weights) {
            return Err(io::Error::other("their checksum is wrong"));
        }
        let _ = file.set_modified(SystemTime::now());
        Ok(map)
    }

    pub fn store(&self, weights: &[u8]) -> io::Result<()> {
        let _ = fs::remove_file(&self.path);
        disk::make_room(&self.path, weights.len() as u64, self.limit)?;
        // No sync: the checksum catches a file that a power cut has left incomplete.
        let mut file = tempfile::Builder::new().suffix(disk::UNFINISHED).tempfile_in(self.cache)?;
        file.write_all(weights)?;
        file.write_all(&self.trailer(weights))?;
        file.persist(&self.path)?;
        Ok(())
    }

    fn trailer(&self, weights: &[u8]) -> Vec<u8> {
        [&self.fingerprint.to_le_bytes()[..], &crc32fast::hash(weights).to_le_bytes()].concat()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const WEIGHTS: [u8; 100] = [7; 100];

    fn entry<'a>(cache: &'a Path, model: &str, fingerprint: u64) -> Entry<'a> {
        Entry { limit: 350, ..Entry::new(cache, Path::new(model), WEIGHTS.len(), fingerprint) }
    }

    #[test]
    fn a_stale_cut_or_damaged_file_is_not_used() {
        let cache = tempfile::tempdir().unwrap();
        let stored = entry(cache.path(), "a", 1);
        stored.store(&WEIGHTS).unwrap();
        assert_eq!(stored.map().unwrap()[..100], WEIGHTS);
        assert!(entry(cache.path(), "a", 2).map().is_err());

        let mut bytes = fs::read(&stored.path).unwrap();
        for len in [0, 50, 100, 111] {
            fs::write(&stored.path, &bytes[..len]).unwrap();
            assert!(stored.map().is_err(), "cut to {len}");
        }
        bytes[50] ^= 1;
        fs::write(&stored.path, bytes).unwrap();
        assert!(stored.map().is_err());
    }

    #[test]
    fn the_files_used_longest_ago_make_room() {
        let cache = tempfile::tempdir().unwrap();
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|model| entry(cache.path(), model, 1));
        for (stored, second) in [(&a, 1), (&b, 2), (&c, 3)] {
            stored.store(&WEIGHTS).unwrap();
            File::open(&stored.path)
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second))
                .unwrap();
        }
        a.map().unwrap();
        d.store(&WEIGHTS).unwrap();
        assert!(entry(cache.path(), "e", 1).store(&[0; 351]).is_err());
        forget_packed_weights(cache.path(), Path::new("c")).unwrap();
        assert_eq!([a, b, c, d].map(|stored| stored.map().is_ok()), [true, false, false, true]);
    }
}
