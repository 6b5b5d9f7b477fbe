//! A chat's cache on disk, so that reopening it does not mean reading it again.
//!
//! The file is a row of records, one for each block of positions. A record has a section for the plain
//! layers and one for the sliding ones, which is a hole if the ring had let the block go. A section starts
//! with a key, which is a hash of the model and of every token up to the block's end, and a checksum. So a
//! section is right wherever its key is. A turn appends records; an edit cuts the file where the tokens
//! part. A recurrent model's file ends in two more sections, each with the state at the end of some block.

use std::{
    fs::{File, OpenOptions},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant, SystemTime},
};

use kernels::{KV_BLOCK, PAGE};

use super::{
    Shared, disk,
    memory::{MemoryLayout, Passing},
    pages::{PageLayout, Pages},
};
use crate::backend::{Cache, cache::Kept};

/// For all chats together.
const LIMIT_BYTES: u64 = 4_000_000_000;
/// A reply's end waits for the save, so what a slow disk has not taken by then is left for the next.
const SAVE_TIME: Duration = Duration::from_secs(2);
const KEY_BYTES: usize = size_of::<u64>();
const HEADER_BYTES: usize = KEY_BYTES + size_of::<u32>();
/// After the reply, and before the end of its prompt, in case the template rewrites the reply.
const STATES: u64 = 2;

type Key = [u8; KEY_BYTES];

pub struct KvFile<'a> {
    path: &'a Path,
    layout: &'a MemoryLayout,
    window: Option<usize>,
    /// Of each whole block of the tokens.
    keys: Vec<Key>,
}

/// Where one kind of layer stands in each record.
#[derive(Clone, Copy)]
struct Column<'a> {
    layout: &'a PageLayout,
    start: u64,
}

impl<'a> KvFile<'a> {
    pub fn new(path: &'a Path, model: &'a Shared, tokens: &[u32]) -> Self {
        let mut hasher = DefaultHasher::new();
        model.fingerprint.hash(&mut hasher);
        let key = |block: &[u32]| {
            block.hash(&mut hasher);
            hasher.finish().to_le_bytes()
        };
        let keys = tokens.chunks_exact(KV_BLOCK).map(key).collect();
        Self { path, layout: &model.memory, window: model.graph.model.window, keys }
    }

    fn plain(&self) -> Column<'a> {
        Column { layout: &self.layout.plain, start: 0 }
    }

    fn ring(&self) -> Column<'a> {
        Column {
            layout: &self.layout.ring,
            start: (HEADER_BYTES + self.layout.plain.block_bytes()) as u64,
        }
    }

    fn offset(&self, block: usize) -> u64 {
        let ring = self.window.map_or(0, |_| HEADER_BYTES + self.layout.ring.block_bytes());
        block as u64 * (self.ring().start + ring as u64)
    }

    fn state_bytes(&self) -> u64 {
        let floats = self.layout.state_floats;
        if floats == 0 { 0 } else { (HEADER_BYTES + floats * size_of::<f32>()) as u64 }
    }

    fn holds(&self, file: &File, column: Column<'_>, block: usize) -> bool {
        key_at(file, self.offset(block) + column.start) == Some(self.keys[block])
    }

    fn whole_records(&self, file: &File) -> usize {
        let len = file.metadata().map_or(0, |about| about.len());
        let whole =
            |&block: &usize| self.offset(block + 1) <= len && self.holds(file, self.plain(), block);
        (0..self.keys.len()).take_while(whole).count()
    }

    /// Moves `cache` on as far as the file can take it.
    pub fn restore(&self, cache: &mut Cache<Pages>, interrupt: &AtomicBool) {
        let Ok(file) = OpenOptions::new().read(true).write(true).open(self.path) else { return };
        let _ = file.set_modified(SystemTime::now());
        let held = cache.checkpoint().position() / KV_BLOCK;
        let mut end = held;
        let mut record = Vec::new();
        let mut read = |pages: &mut Pages, column: Column<'_>, start: usize, block: usize| {
            record.resize(HEADER_BYTES + column.layout.block_bytes(), 0);
            if !read_section(
                &file,
                self.offset(block) + column.start,
                self.keys[block],
                &mut record,
            ) {
                // So that the next save writes it again.
                let _ = file.try_lock().map(|()| file.set_len(self.offset(block)));
                return false;
            }
            let written = block * KV_BLOCK..(block + 1) * KV_BLOCK;
            if interrupt.load(Ordering::Relaxed)
                || pages.prepare(column.layout, start, written).is_err()
            {
                return false;
            }
            let mut data = &record[HEADER_BYTES..];
            pages.visit_block(column.layout, block, |piece| {
                let (next, rest) = data.split_at(piece.len());
                piece.copy_from_slice(next);
                data = rest;
            });
            true
        };
        let reachable = self.last_resumable(&file, self.whole_records(&file));
        while end < reachable && read(&mut cache.lasting, self.plain(), 0, end) {
            end += 1;
        }
        let end = self.last_resumable(&file, end);
        if end <= held {
            return;
        }
        let (mut passing, ring_start) = (Passing::default(), self.ring_start(end));
        let mut ring = (ring_start / KV_BLOCK..end).filter(|_| self.window.is_some());
        if !ring.all(|block| read(&mut passing.ring, self.ring(), ring_start, block)) {
            return;
        }
        if let Some(offset) = self.state_offset(&file, end) {
            let mut section = vec![0; self.state_bytes() as usize];
            if !read_section(&file, offset, self.keys[end - 1], &mut section) {
                return;
            }
            let Ok(state) = self.layout.new_state() else { return };
            let floats = &section[HEADER_BYTES..];
            state.lock()[..floats.len()].copy_from_slice(floats);
            passing.state = Some(state);
        } else if self.state_bytes() > 0 {
            return;
        }
        cache.jump(end * KV_BLOCK, passing, ring_start);
    }

    /// The first position that a ring needs in order to go on after `blocks`.
    fn ring_start(&self, blocks: usize) -> usize {
        self.window.map_or(0, |window| (blocks * KV_BLOCK + 1).saturating_sub(window) / PAGE * PAGE)
    }

    fn state_offset(&self, file: &File, blocks: usize) -> Option<u64> {
        let len = file.metadata().ok().filter(|_| self.state_bytes() > 0)?.len();
        let mut offsets =
            (1..=STATES).filter_map(|back| len.checked_sub(back * self.state_bytes()));
        offsets.find(|&offset| key_at(file, offset) == Some(self.keys[blocks - 1]))
    }

    /// The most blocks, up to `most`, after which the file has what every kind of layer needs.
    fn last_resumable(&self, file: &File, most: usize) -> usize {
        let holes: Vec<usize> = (0..most)
            .filter(|&block| self.window.is_some() && !self.holds(file, self.ring(), block))
            .collect();
        let resumable = |&blocks: &usize| {
            let next_hole =
                holes.get(holes.partition_point(|&hole| hole < self.ring_start(blocks) / KV_BLOCK));
            next_hole.is_none_or(|&hole| hole >= blocks)
                && (self.state_bytes() == 0 || self.state_offset(file, blocks).is_some())
        };
        (1..=most).rev().find(resumable).unwrap_or(0)
    }

    pub fn save(&self, cache: &Cache<Pages>) -> io::Result<()> {
        let tail = STATES * self.state_bytes();
        let blocks =
            self.keys.len().min((LIMIT_BYTES.saturating_sub(tail) / self.offset(1)) as usize);
        if blocks == 0 {
            return Ok(());
        }
        disk::make_room(self.path, self.offset(blocks) + tail, LIMIT_BYTES)?;
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(self.path)?;
        file.try_lock()?;
        file.set_len(self.offset(self.whole_records(&file).min(blocks)))?;

        let present = Kept {
            position: cache.checkpoint().position(),
            passing: cache.passing.clone(),
            ring_start: cache.ring_start,
            pinned: false,
        };
        let newest_first = || [&present].into_iter().chain(cache.kept.iter().rev());
        let (started, mut section) = (Instant::now(), Vec::new());
        for block in (0..blocks).take_while(|_| started.elapsed() < SAVE_TIME) {
            let has_block = |kept: &&Kept<Passing>| {
                (kept.ring_start / KV_BLOCK..kept.position / KV_BLOCK).contains(&block)
            };
            let ring = self.window.and_then(|_| newest_first().find(has_block));
            let ring = ring.map(|kept| (self.ring(), &kept.passing.ring));
            for (column, pages) in [(self.plain(), &cache.lasting)].into_iter().chain(ring) {
                if !self.holds(&file, column, block) {
                    section.resize(HEADER_BYTES, 0);
                    pages.visit_block(column.layout, block, |piece| {
                        section.extend_from_slice(piece)
                    });
                    write_section(
                        &file,
                        self.offset(block) + column.start,
                        self.keys[block],
                        &mut section,
                    )?;
                }
            }
        }

        let mut storable = newest_first().filter(|kept| {
            kept.position.is_multiple_of(KV_BLOCK) && kept.position <= blocks * KV_BLOCK
        });
        let latest = storable.next();
        for (slot, kept) in (0..).zip(latest.into_iter().chain(storable.find(|kept| kept.pinned))) {
            let Some(state) = &kept.passing.state else { continue };
            section.resize(HEADER_BYTES, 0);
            section.extend_from_slice(&state.lock()[..self.layout.state_floats * size_of::<f32>()]);
            let key = self.keys[kept.position / KV_BLOCK - 1];
            write_section(
                &file,
                self.offset(blocks) + slot * self.state_bytes(),
                key,
                &mut section,
            )?;
        }
        file.set_len(self.offset(blocks) + tail)
    }
}

fn key_at(file: &File, offset: u64) -> Option<Key> {
    let mut key = Key::default();
    file.read_exact_at(&mut key, offset).ok().map(|()| key)
}

fn header(key: Key, section: &[u8]) -> Vec<u8> {
    [&key[..], &crc32fast::hash(&section[HEADER_BYTES..]).to_le_bytes()].concat()
}

fn read_section(file: &File, offset: u64, key: Key, section: &mut [u8]) -> bool {
    file.read_exact_at(section, offset).is_ok() && section[..HEADER_BYTES] == header(key, section)
}

/// `section` starts with room for its header.
fn write_section(file: &File, offset: u64, key: Key, section: &mut [u8]) -> io::Result<()> {
    let header = header(key, section);
    section[..HEADER_BYTES].copy_from_slice(&header);
    file.write_all_at(section, offset)
}
