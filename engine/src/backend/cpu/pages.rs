//! One sequence's keys and values. Each page is one block of memory for all layers, large enough for
//! huge pages. Growing adds a page and never moves one.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use kernels::{KV_BLOCK, PAGE};
use memmap2::MmapMut;

use crate::{backend::unpoisoned, model::Graph, platform};

/// The kernels write to it in place, in the order in which steps were scheduled.
#[derive(Clone, Default)]
pub struct SharedPages(Arc<Mutex<Pages>>);

#[derive(Default)]
pub struct Pages(Vec<MmapMut>);

impl SharedPages {
    pub fn lock(&self) -> MutexGuard<'_, Pages> {
        unpoisoned(&self.0)
    }
}

impl Pages {
    pub fn bytes(graph: &Graph, positions: usize) -> usize {
        positions.div_ceil(PAGE) * graph.layers * graph.heads.page_bytes()
    }

    pub fn resize(&mut self, graph: &Graph, positions: usize) -> io::Result<()> {
        self.0.truncate(positions.div_ceil(PAGE));
        while self.0.len() * PAGE < positions {
            self.0.push(platform::large_memory(Self::bytes(graph, PAGE))?);
        }
        Ok(())
    }

    pub fn block_bytes(graph: &Graph) -> usize {
        Self::bytes(graph, PAGE) / (PAGE / KV_BLOCK)
    }

    /// Shows `visit` each piece of a block of positions, always in the same order.
    pub fn visit_block(&mut self, graph: &Graph, block: usize, mut visit: impl FnMut(&mut [u8])) {
        let (page, within) = (block * KV_BLOCK / PAGE, block % (PAGE / KV_BLOCK));
        let pieces: Vec<_> = graph.heads.block_ranges(within).collect();
        for layer in self.0[page].chunks_exact_mut(graph.heads.page_bytes()).take(graph.layers) {
            pieces.iter().for_each(|piece| visit(&mut layer[piece.clone()]));
        }
    }

    pub fn of_layer(&mut self, graph: &Graph, layer: usize) -> Vec<&mut [u8]> {
        let bytes = graph.heads.page_bytes();
        self.0.iter_mut().map(|page| &mut page[layer * bytes..][..bytes]).collect()
    }
}
