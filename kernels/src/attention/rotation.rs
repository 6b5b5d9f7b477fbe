/// The rotary embedding's angles for the rows of one step, which layers share.
pub struct Rotation {
    pairs: usize,
    /// For each row, its cosines and then its sines.
    table: Vec<f32>,
    query_gains: Vec<f32>,
}

impl Rotation {
    /// What is rotated also grows by `magnitude`. Each row has its position, and a factor for its queries.
    pub fn new(
        inverse_frequencies: &[f32],
        magnitude: f32,
        rows: impl Iterator<Item = (usize, f32)>,
    ) -> Self {
        let (mut table, mut query_gains) = (Vec::new(), Vec::new());
        for (position, query_gain) in rows {
            let angles = || inverse_frequencies.iter().map(|frequency| position as f32 * frequency);
            let turns = angles().map(f32::cos).chain(angles().map(f32::sin));
            table.extend(turns.map(|turn| turn * magnitude));
            query_gains.push(query_gain);
        }
        Self { pairs: inverse_frequencies.len(), table, query_gains }
    }

    pub(super) fn query_gain(&self, row: usize) -> f32 {
        self.query_gains[row]
    }

    /// Turns each of the first dimensions of `head` together with its twin among as many after them.
    #[inline(always)]
    pub(super) fn apply(&self, row: usize, head: &mut [f32]) {
        let pairs = self.pairs;
        let (cos, sin) = self.table[2 * pairs * row..][..2 * pairs].split_at(pairs);
        let (low, high) = head[..2 * pairs].split_at_mut(pairs);
        for i in 0..pairs {
            (low[i], high[i]) =
                (low[i] * cos[i] - high[i] * sin[i], low[i] * sin[i] + high[i] * cos[i]);
        }
    }
}
