/// One sequence's keys and values, layer by layer.
pub struct Cache<Kv> {
    layers: Vec<Layer<Kv>>,
}

struct Layer<Kv> {
    kv: Kv,
    /// Positions written, those of steps that have not run yet included.
    len: usize,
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
    pub(super) fn new(layers: usize, empty: impl Fn() -> Kv) -> Self {
        Self { layers: (0..layers).map(|_| Layer { kv: empty(), len: 0 }).collect() }
    }

    /// The positions in each layer. They differ only after a step has failed halfway.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.layers.iter().map(|layer| layer.len)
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
        self.layers.iter_mut().for_each(|layer| layer.len = layer.len.min(mark.position));
    }

    /// Claims the next `count` positions of a layer, and returns the first with the layer's store.
    pub(super) fn append(&mut self, layer: usize, count: usize) -> (usize, &mut Kv) {
        let layer = &mut self.layers[layer];
        layer.len += count;
        (layer.len - count, &mut layer.kv)
    }
}
