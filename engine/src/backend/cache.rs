//! One sequence's memory, of all three kinds behind one way to roll back.
//!
//! Plain keys and values roll back any distance. A sliding ring does as far as it still holds a whole
//! window, and a recurrent state not at all. So those two are kept as they stood at a few positions, and
//! a rollback ends at the latest position that every layer can serve.

use kernels::{KV_BLOCK, PAGE};
use prompt::{KEPT_STEPS, KEPT_TURNS, RING_SLACK, model::Layer};

use crate::model::Graph;

/// Templates rewrite the last few tokens of a prompt once its reply is history.
const UNSETTLED_TOKENS: usize = 8;

/// A backend's plain keys and values. A clone shares their memory.
pub trait Kv: Clone + Default {
    /// Its rings and recurrent states. A clone stays valid up to the position at which it was made.
    type Passing: Clone + Default;
}

#[derive(Clone)]
pub struct Cache<K: Kv> {
    pub(super) lasting: K,
    pub(super) passing: K::Passing,
    /// The first position that the rings hold: a multiple of a page.
    pub(super) ring_start: usize,
    /// In order of position.
    pub(super) kept: Vec<Kept<K::Passing>>,
    /// Steps that have not run yet count.
    lengths: Vec<usize>,
    reach: Reach,
    pin_at: Option<usize>,
}

#[derive(Clone)]
pub(super) struct Kept<P> {
    pub position: usize,
    pub passing: P,
    pub ring_start: usize,
    pub pinned: bool,
}

/// What limits a model's rollbacks.
#[derive(Clone, Copy)]
struct Reach {
    window: Option<usize>,
    recurrent: bool,
}

impl Reach {
    /// The first position that memory which stands at `position` can go back to.
    fn earliest(self, position: usize, ring_start: usize) -> usize {
        match self.window {
            _ if self.recurrent => position,
            Some(window) if ring_start > 0 => ring_start + window - 1,
            _ => 0,
        }
    }
}

/// A checkpoint: a state that a cache can roll back to, until it has rolled back or gone on much further.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    position: usize,
}

impl Mark {
    pub fn position(self) -> usize {
        self.position
    }
}

impl<K: Kv> Cache<K> {
    pub(super) fn new(graph: &Graph) -> Self {
        let recurrent =
            graph.model.layers.iter().any(|layer| matches!(layer, Layer::Recurrent { .. }));
        Self {
            lasting: K::default(),
            passing: Default::default(),
            ring_start: 0,
            kept: Vec::new(),
            lengths: vec![0; graph.layers],
            reach: Reach { window: graph.model.window, recurrent },
            pin_at: None,
        }
    }

    /// The positions in each layer. They differ only after a step has failed halfway.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.lengths.iter().copied()
    }

    /// The present state, leaving out what a half-built step has appended.
    pub fn checkpoint(&self) -> Mark {
        Mark { position: self.lengths().min().unwrap_or(0) }
    }

    /// The latest state that holds no more than `positions`. It may hold far fewer.
    pub fn checkpoint_within(&self, positions: usize) -> Mark {
        let kept = self.kept.iter().map(|kept| (kept.position, kept.ring_start));
        let states = kept.chain([(self.checkpoint().position, self.ring_start)]);
        let usable = states.filter(|&(position, ring_start)| {
            self.reach.earliest(position, ring_start) <= positions
        });
        Mark { position: usable.map(|(position, _)| position.min(positions)).max().unwrap_or(0) }
    }

    /// Goes back to `mark`, or if that is no longer kept, to the latest state before it.
    pub fn rollback(&mut self, mark: Mark) {
        let (target, reach) = (self.checkpoint_within(mark.position).position, self.reach);
        self.kept
            .retain(|kept| target > 0 && reach.earliest(kept.position, kept.ring_start) <= target);
        self.kept.iter_mut().for_each(|kept| kept.position = kept.position.min(target));
        self.kept.dedup_by_key(|kept| kept.position);
        let present_serves = !reach.recurrent && reach.earliest(target, self.ring_start) <= target;
        if target == 0 {
            (self.passing, self.ring_start) = Default::default();
        } else if let Some(kept) =
            self.kept.last().filter(|kept| kept.position == target && !present_serves)
        {
            (self.passing, self.ring_start) = (kept.passing.clone(), kept.ring_start);
        }
        self.lengths.fill(target);
    }

    /// How many tokens the next step of a prompt should feed, up to `most`. It sees to it that the chat's
    /// next turn can go on from near this prompt's end.
    pub fn plan_prefill(&mut self, prompt_len: usize, most: usize) -> usize {
        let position = self.checkpoint().position;
        let mut end = prompt_len;
        if self.reach.recurrent {
            let turn = prompt_len.saturating_sub(UNSETTLED_TOKENS) / KV_BLOCK * KV_BLOCK;
            if position < turn {
                end = turn;
            } else if !self.kept.iter().any(|kept| kept.pinned && kept.position >= turn) {
                self.pin();
            }
        } else {
            self.pin_at = Some(prompt_len);
        }
        most.min(end.saturating_sub(position))
    }

    /// Keeps the present state for longer than the next few steps.
    pub fn pin(&mut self) {
        if self.reach.recurrent || self.reach.window.is_some() {
            self.keep(true);
        }
    }

    /// Comes before a step changes anything. Returns the step's first position.
    pub(super) fn begin_step(&mut self) -> usize {
        let position = self.checkpoint().position;
        if self.pin_at.take_if(|at| *at <= position).is_some() {
            self.pin();
        } else if self.reach.recurrent {
            self.keep(false);
        }
        if let Some(window) = self.reach.window {
            self.ring_start = self
                .ring_start
                .max((position + 1).saturating_sub(window + RING_SLACK) / PAGE * PAGE);
        }
        position
    }

    /// Claims the next `count` positions of a layer.
    pub(super) fn append(&mut self, layer: usize, count: usize) {
        self.lengths[layer] += count;
    }

    /// Jumps ahead to memory that was filled in some other way than by steps.
    pub(super) fn jump(&mut self, position: usize, passing: K::Passing, ring_start: usize) {
        (self.passing, self.ring_start) = (passing, ring_start);
        self.lengths.fill(position);
    }

    /// Another handle on the memory up to `mark`, which the backend has yet to make independent.
    pub(super) fn branch(&self, mark: Mark) -> Self {
        let mut branch = Self { pin_at: None, ..self.clone() };
        branch.rollback(mark);
        branch.kept.clear();
        branch
    }

    fn keep(&mut self, pinned: bool) {
        let position = self.checkpoint().position;
        match self.kept.last_mut() {
            Some(last) if last.position == position => last.pinned |= pinned,
            _ if position == 0 => {}
            _ => self.kept.push(Kept {
                position,
                passing: self.passing.clone(),
                ring_start: self.ring_start,
                pinned,
            }),
        }
        let pins: Vec<usize> =
            self.kept.iter().filter(|kept| kept.pinned).map(|kept| kept.position).collect();
        if pins.len() > KEPT_TURNS {
            // A pin saves the prefill since the one before it, and is wanted less the further back it is.
            let worth = |&index: &usize| {
                let saved = pins[index] - index.checked_sub(1).map_or(0, |before| pins[before]);
                (saved << 16) / (position - pins[index] + PAGE)
            };
            let least = (0..pins.len() - 1).min_by_key(worth).map(|index| pins[index]);
            self.kept.iter_mut().for_each(|kept| kept.pinned &= Some(kept.position) != least);
        }
        let mut positions =
            self.kept.iter().rev().map(|kept| kept.position).filter(|_| self.reach.recurrent);
        let recent = positions.clone().take(KEPT_STEPS).last().unwrap_or(usize::MAX);
        // Only a state at the end of a block can go to disk.
        let whole_blocks = positions.find(|position| position.is_multiple_of(KV_BLOCK));
        self.kept.retain(|kept| {
            kept.pinned || kept.position >= recent || Some(kept.position) == whole_blocks
        });
    }
}
