//! Keeps a folder of cache files private and bounded.

use std::{
    cmp::Reverse,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::Path,
    time::Duration,
};

/// A cache is not worth a full disk.
const LEAVE_FREE_BYTES: u64 = 2_000_000_000;
/// Ends the name of a file that is still being written.
pub const UNFINISHED: &str = ".unfinished";
/// An unfinished file this old was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// Makes room for `file` to grow to `bytes` within `limit`, by removing the files beside it that were used
/// longest ago.
pub fn make_room(file: &Path, bytes: u64, limit: u64) -> io::Result<()> {
    let room =
        limit.checked_sub(bytes).ok_or_else(|| io::Error::other("it exceeds the cache's limit"))?;
    let folder = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;

    let about = |other: fs::DirEntry| {
        let metadata = other.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), other.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(about).collect();
    files.sort_by_key(|other| Reverse(other.0));
    let (mut total, mut held) = (0, 0);
    for (used, len, path) in files {
        let abandoned = path.to_string_lossy().ends_with(UNFINISHED)
            && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
        if path == file {
            held = len;
        } else if abandoned || total + len > room {
            // Another copy of the app may have got there first.
            let _ = fs::remove_file(path);
        } else {
            total += len;
        }
    }
    let disk = rustix::fs::statvfs(folder)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) < bytes.saturating_sub(held) + LEAVE_FREE_BYTES {
        return Err(io::Error::other("the disk is nearly full"));
    }
    Ok(())
}
