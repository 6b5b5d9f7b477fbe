//! Packed weights on disk, so that a second load only maps a file. A file holds the weights, then the
//! fingerprint of what they were made from and their checksum.

use std::{
    cmp::Reverse,
    fs::{self, DirBuilder, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use memmap2::Mmap;

use crate::platform;

/// Past this, the files that were used longest ago are removed.
const LIMIT_BYTES: u64 = 16_000_000_000;
/// A cache is not worth a full disk.
const LEAVE_FREE_BYTES: u64 = 2_000_000_000;
const EXTENSION: &str = "packed";
const UNFINISHED: &str = "unfinished";
/// An unfinished file this old was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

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
        let path = cache.join(format!("{}{bytes}.{EXTENSION}", prefix(folder)));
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
        let bytes = weights.len() as u64;
        let room = self
            .limit
            .checked_sub(bytes)
            .ok_or_else(|| io::Error::other("they exceed the cache's limit"))?;
        DirBuilder::new().recursive(true).mode(0o700).create(self.cache)?;
        let _ = fs::remove_file(&self.path);
        self.shrink_to(room)?;
        let disk = rustix::fs::statvfs(self.cache)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < bytes + LEAVE_FREE_BYTES {
            return Err(io::Error::other("the disk is nearly full"));
        }
        // No sync: the checksum catches a file that a power cut has left incomplete.
        let mut file =
            tempfile::Builder::new().suffix(&format!(".{UNFINISHED}")).tempfile_in(self.cache)?;
        file.write_all(weights)?;
        file.write_all(&self.trailer(weights))?;
        file.persist(&self.path)?;
        Ok(())
    }

    fn trailer(&self, weights: &[u8]) -> Vec<u8> {
        [&self.fingerprint.to_le_bytes()[..], &crc32fast::hash(weights).to_le_bytes()].concat()
    }

    fn shrink_to(&self, room: u64) -> io::Result<()> {
        let about = |file: fs::DirEntry| {
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), file.path()))
        };
        let mut files: Vec<_> = fs::read_dir(self.cache)?.flatten().filter_map(about).collect();
        files.sort_by_key(|file| Reverse(file.0));
        let mut total = 0;
        for (used, bytes, path) in files {
            let unwanted = match path.extension().and_then(|extension| extension.to_str()) {
                Some(EXTENSION) => total + bytes > room,
                Some(UNFINISHED) => {
                    total + bytes > room || used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
                }
                _ => continue,
            };
            if unwanted {
                // Another copy of the app may have got there first.
                let _ = fs::remove_file(path);
            } else {
                total += bytes;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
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
        assert!(d.store(&[0; 351]).is_err());
        forget_packed_weights(cache.path(), Path::new("c")).unwrap();
        assert_eq!([a, b, c, d].map(|stored| stored.map().is_ok()), [true, false, false, true]);
    }
}
