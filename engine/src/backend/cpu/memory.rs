//! Where each layer keeps what it remembers of a sequence.

use std::{
    io, mem,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
};

use memmap2::MmapMut;
use prompt::model::Layer;

use super::pages::{PageLayout, Pages};
use crate::{
    backend::{Cache, Kv, unpoisoned},
    platform,
};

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
    memory: Arc<Mutex<MmapMut>>,
    spares: Arc<Mutex<Spares>>,
}

/// The memory of states that are gone. Fresh memory would have to be faulted in and zeroed at every step.
#[derive(Default)]
struct Spares {
    memory: Vec<Arc<Mutex<MmapMut>>>,
    most: usize,
}

impl State {
    /// It may be longer than the state.
    pub fn lock(&self) -> MutexGuard<'_, MmapMut> {
        unpoisoned(&self.memory)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let mut spares = unpoisoned(&self.spares);
        if spares.memory.len() < spares.most {
            spares.memory.push(Arc::clone(&self.memory));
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
    spare_states: Arc<Mutex<Spares>>,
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

    /// It holds whatever was there before.
    pub fn new_state(&self) -> io::Result<Arc<State>> {
        let spare = unpoisoned(&self.spare_states).memory.pop();
        let memory = match spare {
            Some(memory) => memory,
            None => {
                Arc::new(Mutex::new(platform::large_memory(self.state_floats * size_of::<f32>())?))
            }
        };
        Ok(Arc::new(State { memory, spares: Arc::clone(&self.spare_states) }))
    }

    /// Keeps enough spare states for each of a step's `sequences` to find one waiting.
    pub fn keep_spares_for(&self, sequences: usize) {
        let mut spares = unpoisoned(&self.spare_states);
        spares.most = sequences + 1;
        spares.memory.truncate(sequences + 1);
    }

    /// Makes room for a step that has begun.
    pub fn access(&self, cache: &mut Cache<Pages>, written: Range<usize>) -> io::Result<Access> {
        cache.lasting.prepare(&self.plain, 0, written.clone())?;
        cache.passing.ring.prepare(&self.ring, cache.ring_start, written)?;
        let new_state = (self.state_floats > 0).then(|| self.new_state()).transpose()?;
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
