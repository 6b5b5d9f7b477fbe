//! Where each layer keeps what it remembers of a sequence.

use std::{
    io, mem,
    ops::Range,
    sync::{Arc, Mutex},
};

use kernels::Buffer;
use prompt::model::Layer;

use super::pages::{PageLayout, Pages};
use crate::backend::{Cache, Kv, unpoisoned};

/// Enough for a decode step to find one waiting. Fresh memory would cost a page fault for every 4 kB.
const SPARE_STATES: usize = 2;

impl Kv for Pages {
    type Passing = Passing;
}

#[derive(Clone, Default)]
pub struct Passing {
    pub ring: Pages,
    /// None is all zeros.
    pub state: Option<Arc<State>>,
}

/// Every recurrent layer's state after one step. Only that step writes to it.
pub struct State {
    pub floats: Mutex<Buffer>,
    spares: Arc<Mutex<Vec<Buffer>>>,
}

impl Drop for State {
    fn drop(&mut self) {
        let mut spares = unpoisoned(&self.spares);
        if spares.len() < SPARE_STATES {
            spares.push(mem::take(&mut unpoisoned(&self.floats)));
        }
    }
}

#[derive(Default)]
pub struct MemoryLayout {
    pub plain: PageLayout,
    pub ring: PageLayout,
    pub state_floats: usize,
    /// Each layer's bytes of a page, or floats of a state.
    pub places: Vec<Range<usize>>,
    spare_states: Arc<Mutex<Vec<Buffer>>>,
}

/// What a step reads and writes of one sequence.
pub struct Access {
    pub plain: Pages,
    pub ring: Pages,
    pub old_state: Option<Arc<State>>,
    pub new_state: Option<Arc<State>>,
}

impl MemoryLayout {
    pub fn of(layers: &[Layer]) -> Self {
        let mut layout = Self::default();
        for layer in layers {
            layout.places.push(match *layer {
                Layer::Attention { kv_heads, head_size, sliding: false } => {
                    layout.plain.add(kv_heads, head_size)
                }
                Layer::Attention { kv_heads, head_size, sliding: true } => {
                    layout.ring.add(kv_heads, head_size)
                }
                Layer::Recurrent { floats } => {
                    layout.state_floats += floats;
                    layout.state_floats - floats..layout.state_floats
                }
            });
        }
        layout
    }

    /// Its floats have no length yet.
    pub fn new_state(&self) -> Arc<State> {
        let floats = Mutex::new(unpoisoned(&self.spare_states).pop().unwrap_or_default());
        Arc::new(State { floats, spares: Arc::clone(&self.spare_states) })
    }

    /// Makes room for a step that has begun.
    pub fn access(&self, cache: &mut Cache<Pages>, written: Range<usize>) -> io::Result<Access> {
        cache.lasting.prepare(&self.plain, 0, written.clone())?;
        cache.passing.ring.prepare(&self.ring, cache.ring_start, written)?;
        let new_state = (self.state_floats > 0).then(|| self.new_state());
        let old_state = mem::replace(&mut cache.passing.state, new_state.clone());
        Ok(Access {
            plain: cache.lasting.clone(),
            ring: cache.passing.ring.clone(),
            old_state,
            new_state,
        })
    }

    pub fn detach(&self, branch: &mut Cache<Pages>) -> io::Result<()> {
        let positions = branch.checkpoint().position();
        branch.lasting.detach(&self.plain, positions)?;
        branch.passing.ring.detach(&self.ring, positions)
    }
}
