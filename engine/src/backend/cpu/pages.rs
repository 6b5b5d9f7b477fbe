//! Keys and values in pages. A page is one block of memory for all layers of a kind, large enough for huge
//! pages. Growing adds a page and never moves one, and sequences share the full pages of a common prefix.

use std::{
    io,
    ops::Range,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
};

use kernels::{Heads, KV_BLOCK, PAGE};
use memmap2::MmapMut;

use crate::{backend::unpoisoned, platform};

const BLOCKS: usize = PAGE / KV_BLOCK;

/// How the layers of a kind lie in a page.
#[derive(Default)]
pub struct PageLayout {
    pub bytes: usize,
    layers: Vec<(Heads, usize)>,
}

impl PageLayout {
    /// Adds a layer, and returns its part of a page.
    pub fn add(&mut self, kv_heads: usize, head_size: usize) -> Range<usize> {
        let (heads, start) = (Heads { query: kv_heads, kv: kv_heads, size: head_size }, self.bytes);
        self.layers.push((heads, start));
        self.bytes += heads.page_bytes();
        start..self.bytes
    }

    pub fn block_bytes(&self) -> usize {
        self.bytes / BLOCKS
    }

    /// Where a block of positions lies in its page, always in the same order.
    fn pieces(&self, block: usize) -> impl Iterator<Item = Range<usize>> {
        self.layers.iter().flat_map(move |&(heads, start)| {
            heads
                .block_ranges(block % BLOCKS)
                .map(move |piece| start + piece.start..start + piece.end)
        })
    }
}

/// The kernels write to it in place, in the order in which steps were scheduled.
struct Page {
    memory: Mutex<MmapMut>,
    /// Another sequence has it too, so it is never written to again.
    shared: AtomicBool,
}

impl Page {
    fn new(layout: &PageLayout) -> io::Result<Arc<Self>> {
        let memory = Mutex::new(platform::large_memory(layout.bytes)?);
        Ok(Arc::new(Self { memory, shared: AtomicBool::new(false) }))
    }

    /// Of its first `positions`.
    fn copy(&self, layout: &PageLayout, positions: usize) -> io::Result<Arc<Self>> {
        let copy = Self::new(layout)?;
        let (from, mut to) = (unpoisoned(&self.memory), unpoisoned(&copy.memory));
        for piece in (0..positions.div_ceil(KV_BLOCK)).flat_map(|block| layout.pieces(block)) {
            to[piece.clone()].copy_from_slice(&from[piece]);
        }
        drop(to);
        Ok(copy)
    }
}

#[derive(Clone, Default)]
pub struct Pages {
    /// Those before the first, which a ring has let go.
    pub dropped: usize,
    pages: Vec<Arc<Page>>,
}

impl Pages {
    /// Holds the positions from `start` to the end of `written`, of which those are ready to be written.
    pub fn prepare(
        &mut self,
        layout: &PageLayout,
        start: usize,
        written: Range<usize>,
    ) -> io::Result<()> {
        if layout.bytes == 0 {
            return Ok(());
        }
        self.pages.drain(..(start / PAGE - self.dropped).min(self.pages.len()));
        self.dropped = start / PAGE;
        self.pages.truncate(written.end.div_ceil(PAGE) - self.dropped);
        for index in written.start / PAGE..written.end.div_ceil(PAGE) {
            match self.pages.get_mut(index - self.dropped) {
                Some(page) if page.shared.load(Ordering::Relaxed) => {
                    *page = page.copy(layout, written.start.saturating_sub(index * PAGE))?;
                }
                Some(_) => {}
                None => self.pages.push(Page::new(layout)?),
            }
        }
        Ok(())
    }

    /// Lets a clone go its own way after `positions`.
    pub fn detach(&mut self, layout: &PageLayout, positions: usize) -> io::Result<()> {
        self.pages.truncate(positions.div_ceil(PAGE).saturating_sub(self.dropped));
        for (index, page) in (self.dropped..).zip(&mut self.pages) {
            if index < positions / PAGE {
                page.shared.store(true, Ordering::Relaxed);
            } else {
                *page = page.copy(layout, positions % PAGE)?;
            }
        }
        Ok(())
    }

    pub fn are_shared(&self) -> bool {
        self.pages.iter().any(|page| page.shared.load(Ordering::Relaxed))
    }

    pub fn lock(&self) -> Vec<MutexGuard<'_, MmapMut>> {
        self.pages.iter().map(|page| unpoisoned(&page.memory)).collect()
    }

    /// Shows `visit` each piece of a block of positions, always in the same order.
    pub fn visit_block(&self, layout: &PageLayout, block: usize, mut visit: impl FnMut(&mut [u8])) {
        if layout.bytes > 0 {
            let mut page = unpoisoned(&self.pages[block / BLOCKS - self.dropped].memory);
            layout.pieces(block).for_each(|piece| visit(&mut page[piece]));
        }
    }
}
