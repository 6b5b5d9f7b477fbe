/// One sequence's keys and values, and how far each layer has written them.
pub struct Cache<Kv> {
    pub(super) kv: Kv,
    /// Steps that have not run yet count.
    lengths: Vec<usize>,
}

/// A checkpoint: a state that a cache can roll back to, until it has rolled back further.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    position: usize,
}

impl Mark {
    pub fn position(self) -> usize {
        self.position
    }
}

impl<Kv> Cache<Kv> {
    pub(super) fn new(layers: usize, kv: Kv) -> Self {
        Self { kv, lengths: vec![0; layers] }
    }

    /// The positions in each layer. They differ only after a step has failed halfway.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.lengths.iter().copied()
    }

    /// The present state, leaving out what a half-built step has appended.
    pub fn checkpoint(&self) -> Mark {
        Mark { position: self.lengths().min().unwrap_or(0) }
    }

    /// The latest state that holds no more than `positions`.
    pub fn checkpoint_within(&self, positions: usize) -> Mark {
        self.checkpoint().min(Mark { position: positions })
    }

    pub fn rollback(&mut self, mark: Mark) {
        self.lengths.iter_mut().for_each(|len| *len = mark.position.min(*len));
    }

    /// Claims the next `count` positions of a layer, and returns the first.
    pub(super) fn append(&mut self, layer: usize, count: usize) -> usize {
        self.lengths[layer] += count;
        self.lengths[layer] - count
    }
}
