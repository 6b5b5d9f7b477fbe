/// The rotary embedding's angles for the rows of one step, which all layers share.
pub struct Rotation {
    pairs: usize,
    /// For each row, its cosines and then its sines.
    table: Vec<f32>,
}

impl Rotation {
    pub fn new(inverse_frequencies: &[f32], positions: impl Iterator<Item = usize>) -> Self {
        let mut table = Vec::new();
        for position in positions {
            let angles = || inverse_frequencies.iter().map(|frequency| position as f32 * frequency);
            table.extend(angles().map(f32::cos).chain(angles().map(f32::sin)));
        }
        Self { pairs: inverse_frequencies.len(), table }
    }

    /// Turns each dimension in the first half of `head` together with its twin in the second.
    #[inline(always)]
    pub(super) fn apply<'a>(&self, row: usize, head: &[f32], rotated: &'a mut [f32]) -> &'a [f32] {
        let pairs = self.pairs;
        let (cos, sin) = self.table[2 * pairs * row..][..2 * pairs].split_at(pairs);
        let (first, second) = head[..2 * pairs].split_at(pairs);
        let (low, high) = rotated[..2 * pairs].split_at_mut(pairs);
        for i in 0..pairs {
            low[i] = first[i] * cos[i] - second[i] * sin[i];
            high[i] = first[i] * sin[i] + second[i] * cos[i];
        }
        &rotated[..2 * pairs]
    }
}
