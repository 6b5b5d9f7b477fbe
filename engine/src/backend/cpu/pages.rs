//! One sequence's keys and values. Each page is one block of memory for all layers, large enough for
//! huge pages. Growing adds a page and never moves one.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use kernels::PAGE;
use memmap2::MmapMut;

use crate::{model::Graph, platform};

/// The kernels write to it in place, in the order in which steps were scheduled.
#[derive(Clone, Default)]
pub struct SharedPages(Arc<Mutex<Pages>>);

#[derive(Default)]
pub struct Pages(Vec<MmapMut>);

impl SharedPages {
    pub fn lock(&self) -> MutexGuard<'_, Pages> {
        // What a panic leaves half written is beyond the positions that rollback keeps.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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

    pub fn of_layer(&mut self, graph: &Graph, layer: usize) -> Vec<&mut [u8]> {
        let bytes = graph.heads.page_bytes();
        self.0.iter_mut().map(|page| &mut page[layer * bytes..][..bytes]).collect()
    }
}
