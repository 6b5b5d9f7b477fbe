//! A chat's keys and values on disk, so that reopening it does not mean reading it again.
//!
//! The file is a row of records, one for each block of positions: a key, a checksum, then the data. The key
//! is a hash of the model and of every token up to the block's end, so a record is right wherever its key
//! is. A turn appends records; an edit cuts the file where the tokens part.

use std::{
    fs::{File, OpenOptions},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant, SystemTime},
};

use kernels::KV_BLOCK;

use super::{disk, pages::Pages};
use crate::model::Graph;

/// For all chats together.
const LIMIT_BYTES: u64 = 4_000_000_000;
/// A reply's end waits for the save, so what a slow disk has not taken by then is left for the next.
const SAVE_TIME: Duration = Duration::from_secs(2);
const KEY_BYTES: usize = size_of::<u64>();
const HEADER_BYTES: usize = KEY_BYTES + size_of::<u32>();

pub struct KvFile<'a> {
    path: &'a Path,
    graph: &'a Graph,
    /// Of each whole block of the tokens.
    keys: Vec<[u8; KEY_BYTES]>,
    record_bytes: usize,
}

impl<'a> KvFile<'a> {
    pub fn new(path: &'a Path, graph: &'a Graph, fingerprint: u64, tokens: &[u32]) -> Self {
        let mut hasher = DefaultHasher::new();
        fingerprint.hash(&mut hasher);
        let key = |block: &[u32]| {
            block.hash(&mut hasher);
            hasher.finish().to_le_bytes()
        };
        let keys = tokens.chunks_exact(KV_BLOCK).map(key).collect();
        Self { path, graph, keys, record_bytes: HEADER_BYTES + Pages::block_bytes(graph) }
    }

    fn offset(&self, block: usize) -> u64 {
        block as u64 * self.record_bytes as u64
    }

    fn holds(&self, file: &File, block: usize) -> bool {
        let mut key = [0; KEY_BYTES];
        file.read_exact_at(&mut key, self.offset(block)).is_ok() && key == self.keys[block]
    }

    /// Adds to the `held` positions of `pages` what the file has after them, and returns the new count.
    pub fn restore(&self, pages: &mut Pages, mut held: usize, interrupt: &AtomicBool) -> usize {
        let Ok(file) = OpenOptions::new().read(true).write(true).open(self.path) else {
            return held;
        };
        let mut record = Vec::new();
        for block in
            (held / KV_BLOCK..self.keys.len()).take_while(|&block| self.holds(&file, block))
        {
            record.resize(self.record_bytes, 0);
            if file.read_exact_at(&mut record, self.offset(block)).is_err()
                || record[..HEADER_BYTES] != self.header(block, &record)
            {
                // So that the next save writes it again.
                let _ = file.try_lock().map(|()| file.set_len(self.offset(block)));
                break;
            }
            if interrupt.load(Ordering::Relaxed)
                || pages.resize(self.graph, (block + 1) * KV_BLOCK).is_err()
            {
                break;
            }
            let mut data = &record[HEADER_BYTES..];
            pages.visit_block(self.graph, block, |piece| {
                let (next, rest) = data.split_at(piece.len());
                piece.copy_from_slice(next);
                data = rest;
            });
            held = (block + 1) * KV_BLOCK;
        }
        let _ = file.set_modified(SystemTime::now());
        held
    }

    pub fn save(&self, pages: &mut Pages) -> io::Result<()> {
        let blocks = self.keys.len().min((LIMIT_BYTES / self.record_bytes as u64) as usize);
        if blocks == 0 {
            return Ok(());
        }
        disk::make_room(self.path, self.offset(blocks), LIMIT_BYTES)?;
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(self.path)?;
        file.try_lock()?;
        let whole = (file.metadata()?.len() / self.record_bytes as u64) as usize;
        let kept = (0..blocks.min(whole)).take_while(|&block| self.holds(&file, block)).count();
        file.set_len(self.offset(kept))?;

        let (started, mut record) = (Instant::now(), vec![0; HEADER_BYTES]);
        for block in (kept..blocks).take_while(|_| started.elapsed() < SAVE_TIME) {
            record.truncate(HEADER_BYTES);
            pages.visit_block(self.graph, block, |piece| record.extend_from_slice(piece));
            let header = self.header(block, &record);
            record[..HEADER_BYTES].copy_from_slice(&header);
            file.write_all_at(&record, self.offset(block))?;
        }
        Ok(())
    }

    fn header(&self, block: usize, record: &[u8]) -> Vec<u8> {
        [&self.keys[block][..], &crc32fast::hash(&record[HEADER_BYTES..]).to_le_bytes()].concat()
    }
}
