//! How likely a guess is to be right, learnt from how guesses with the same evidence have fared.

/// A kind of guess, as an index into [`PRIORS`].
#[derive(Clone, Copy)]
pub struct Evidence(usize);

/// Where each kind of copy starts, in matched tokens.
const COPY_LENGTHS: [usize; 7] = [1, 2, 3, 4, 6, 10, 18];
/// Where each kind of the small model's picks starts, in its margin over the runner-up.
const MARGINS: [f32; 5] = [0.0, 0.5, 1.0, 2.0, 4.0];
const FIRST_PICK: usize = COPY_LENGTHS.len();
const KINDS: usize = FIRST_PICK + 2 * MARGINS.len();

#[rustfmt::skip]
const PRIORS: [f32; KINDS] = [
    0.15, 0.3, 0.45, 0.55, 0.7, 0.82, 0.92, // copies
    0.3, 0.45, 0.6, 0.8, 0.92, // picks
    0.5, 0.6, 0.75, 0.88, 0.97, // picks that the copy agrees with
];
const MODEL_PRIOR: f32 = 0.65;
/// A prior counts as this many guesses.
const PRIOR_WEIGHT: f32 = 6.0;
/// What is left of a record after each step, so that a change of subject is noticed, and a source that
/// was given up gets another try.
const MEMORY: f32 = 0.995;

impl Evidence {
    pub fn of_copy(len: usize) -> Self {
        Self(COPY_LENGTHS.iter().rposition(|&least| len >= least).unwrap_or(0))
    }

    pub fn of_model(margin: f32, copy_agrees: bool) -> Self {
        let kind = MARGINS.iter().rposition(|&least| margin >= least).unwrap_or(0);
        Self(FIRST_PICK + usize::from(copy_agrees) * MARGINS.len() + kind)
    }
}

#[derive(Default)]
pub struct Odds {
    right: [f32; KINDS],
    tried: [f32; KINDS],
}

fn estimate(prior: f32, right: f32, tried: f32) -> f32 {
    (prior * PRIOR_WEIGHT + right) / (PRIOR_WEIGHT + tried)
}

impl Odds {
    pub fn of(&self, Evidence(kind): Evidence) -> f32 {
        estimate(PRIORS[kind], self.right[kind], self.tried[kind])
    }

    /// Of a pick that the small model has yet to make.
    pub fn of_model(&self) -> f32 {
        estimate(
            MODEL_PRIOR,
            self.right[FIRST_PICK..].iter().sum(),
            self.tried[FIRST_PICK..].iter().sum(),
        )
    }

    pub fn record(&mut self, Evidence(kind): Evidence, right: bool) {
        self.right[kind] += f32::from(right);
        self.tried[kind] += 1.0;
    }

    pub fn age(&mut self) {
        self.right.iter_mut().chain(&mut self.tried).for_each(|count| *count *= MEMORY);
    }
}
