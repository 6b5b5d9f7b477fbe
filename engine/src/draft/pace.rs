//! What guessing costs and gains on this machine, measured as it goes. Costs are in plain steps: the time
//! that a step of one token for each sequence takes.

use std::{array::from_fn, mem, time::Duration};

pub const MOST_GUESSES: usize = 15;

/// Guessing has an account, into which go its gains and this share of all prefill and decode time, and out of which
/// come its losses. It stops while the account is empty, which bounds what it can cost.
const ALLOWANCE: f32 = 0.02;
/// What the account starts with, for the small model to read its first prompt, and the most it holds.
const OPENING_CREDIT: f32 = 2.5;
const MOST_CREDIT: f32 = 24.0;
/// The yardstick drifts as the context grows, so one step in this many is plain.
const REMEASURE_EVERY: usize = 32;
/// Until measured: the cost of each further row of a step.
const ROW_PRIOR: f32 = 0.12;
/// Until measured: the cost of asking the small model, for each plain step's worth of weights it has.
const ASKING_PRIOR: f32 = 1.25;
/// Tokens that the small model reads for the cost of asking it.
const READ_PER_ASKING: f32 = 4.0;

/// For steps of one number of sequences. The more there are, the more tokens a plain step gives, and the
/// likelier a guess has to be to pay for its row.
pub struct Pace {
    sequences: f32,
    plain_seconds: f32,
    /// Since the last plain step. None before a reply's first.
    steps_unmeasured: Option<usize>,
    /// Of a step, by its number of guesses.
    costs: [f32; MOST_GUESSES + 1],
    asking: f32,
    asking_prior: f32,
    /// Of recent steps. Their ratio is what any time spent has to earn.
    recent_tokens: f32,
    recent_cost: f32,
    credit: f32,
    /// Prefill time whose allowance is yet to be paid in.
    prefill_seconds: f32,
    #[cfg(test)]
    pub insisted: Option<usize>,
}

/// The time that steps took, and what plain steps would have taken for the same tokens.
#[derive(Clone, Copy, Default)]
pub struct Gain {
    guessed: bool,
    seconds: f32,
    seconds_if_plain: f32,
}

impl Gain {
    pub fn add(&mut self, step: Self, guessed: bool) {
        self.guessed |= guessed;
        self.seconds += step.seconds;
        self.seconds_if_plain += step.seconds_if_plain;
    }

    pub fn ratio(self) -> Option<f32> {
        self.guessed.then(|| self.seconds_if_plain / self.seconds)
    }
}

fn prior(sequences: f32, guesses: usize) -> f32 {
    1.0 + ROW_PRIOR * guesses as f32 / (1.0 + ROW_PRIOR * (sequences - 1.0))
}

fn ease(value: &mut f32, towards: f32, share: f32) {
    *value += share * (towards - *value);
}

impl Pace {
    pub fn new(sequences: usize) -> Self {
        let sequences = sequences as f32;
        Self {
            sequences,
            plain_seconds: f32::INFINITY,
            steps_unmeasured: None,
            costs: from_fn(|guesses| prior(sequences, guesses)),
            asking: 0.0,
            asking_prior: 0.0,
            recent_tokens: sequences,
            recent_cost: 1.0,
            credit: OPENING_CREDIT,
            prefill_seconds: 0.0,
            #[cfg(test)]
            insisted: None,
        }
    }

    /// The sequences have changed, and with them the time of a plain step.
    pub fn remeasure(&mut self) {
        self.steps_unmeasured = None;
    }

    /// The small model has this share of the large one's weights.
    pub fn meet_model(&mut self, share: f32) {
        (self.asking, self.asking_prior) = (share * ASKING_PRIOR, share * ASKING_PRIOR);
    }

    pub fn record_prefill(&mut self, time: Duration) {
        self.prefill_seconds = time.as_secs_f32();
    }

    fn insisted(&self) -> Option<usize> {
        #[cfg(test)]
        return self.insisted;
        #[cfg(not(test))]
        None
    }

    fn rate(&self) -> f32 {
        (self.recent_tokens / self.recent_cost).max(self.sequences)
    }

    pub fn may_guess(&self) -> bool {
        let remeasure_every = self.insisted().map_or(REMEASURE_EVERY, |_| 2);
        self.can_afford(0) && self.steps_unmeasured.is_some_and(|steps| steps < remeasure_every)
    }

    /// Whether the small model may read `backlog` tokens to catch up.
    pub fn can_afford(&self, backlog: usize) -> bool {
        self.insisted().is_some()
            || self.credit > (self.asking * backlog as f32 / READ_PER_ASKING).min(MOST_CREDIT - 1.0)
    }

    /// Whether to ask the small model for one more after `guesses`, with this `chance` that all are right.
    pub fn worth_asking(&self, guesses: usize, chance: f32) -> bool {
        // Rows come cheaper in whole tiles, so look past the next one.
        let per_row = |rows: usize| {
            Some((self.costs.get(guesses + rows)? - self.costs[guesses]) / rows as f32)
        };
        let row = [1, 2].into_iter().filter_map(per_row).fold(f32::INFINITY, f32::min).max(0.0);
        self.insisted().map_or(chance > self.rate() * (self.asking + row), |most| guesses < most)
    }

    /// How many guesses to add to a step's `extra` rows, given for each the chance that it and all before
    /// it are right.
    pub fn worth_checking(&self, extra: usize, reach: &[f32]) -> usize {
        let (mut expected, mut best) = (0.0, (0, 0.0));
        for (guesses, chance) in (1..).zip(reach) {
            expected += chance;
            let cost = self.costs[extra + guesses] - self.costs[extra];
            let profit = expected - self.rate() * (cost + ALLOWANCE);
            if profit > best.1 {
                best = (guesses, profit);
            }
        }
        self.insisted().map_or(best.0, |most| most.min(reach.len()))
    }

    pub fn record_asking(&mut self, backlog: usize, time: Duration) {
        if backlog <= 2 {
            let cost = (time.as_secs_f32() / self.plain_seconds).min(2.0 * self.asking);
            ease(&mut self.asking, cost, 0.2);
        }
    }

    /// A step with `extra` rows beyond a plain one's took `time` and gave `tokens`, after `planning` it.
    pub fn record_step(
        &mut self,
        extra: usize,
        tokens: usize,
        time: Duration,
        planning: Duration,
    ) -> Gain {
        let seconds = time.as_secs_f32().max(1e-7);
        // One interruption by another program must not be taken for the cost of the step.
        if extra > 0 {
            // Nor for that of a plain step, which is never the slower one.
            self.plain_seconds = self.plain_seconds.min(seconds);
            let cost = &mut self.costs[extra];
            ease(cost, (seconds / self.plain_seconds).clamp(1.0, 1.5 * *cost), 0.3);
        } else if self.steps_unmeasured.is_some() {
            let measured = seconds.min(1.5 * self.plain_seconds);
            let share = if measured < 0.8 * self.plain_seconds { 0.8 } else { 0.3 };
            ease(&mut self.plain_seconds, measured, share);
        } else {
            self.plain_seconds = seconds;
            self.credit += ALLOWANCE * mem::take(&mut self.prefill_seconds) / seconds;
        }
        self.steps_unmeasured =
            if extra > 0 { self.steps_unmeasured.map(|steps| steps + 1) } else { Some(0) };
        // A cost that was measured badly once would otherwise never be measured again.
        for (guesses, cost) in self.costs.iter_mut().enumerate() {
            ease(cost, prior(self.sequences, guesses), 0.002);
        }
        ease(&mut self.asking, self.asking_prior, 0.002);

        let spent = seconds + planning.as_secs_f32();
        let plain_steps = tokens as f32 / self.sequences;
        let if_plain = if extra > 0 { plain_steps * self.plain_seconds } else { seconds };
        self.credit = MOST_CREDIT
            .min(self.credit + (if_plain * (1.0 + ALLOWANCE) - spent) / self.plain_seconds);
        ease(&mut self.recent_tokens, tokens as f32, 0.05);
        ease(
            &mut self.recent_cost,
            (spent / self.plain_seconds).min(2.0 * self.costs[extra]),
            0.05,
        );
        Gain { guessed: extra > 0, seconds: spent, seconds_if_plain: if_plain }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gain over a long reply in steps of `sequences`, and how many of the 2000 steps guessed, on a
    /// machine where each further row costs `row`. Guesses claim a chance of 0.9, and the first `right` are.
    fn simulate(sequences: usize, row: f32, right: usize) -> (f32, usize) {
        let (mut pace, mut gain, mut guessing) = (Pace::new(sequences), Gain::default(), 0);
        let reach: Vec<f32> =
            (1..=MOST_GUESSES as i32).map(|guesses| 0.9f32.powi(guesses)).collect();
        for _ in 0..2000 {
            let guesses = if pace.may_guess() { pace.worth_checking(0, &reach) } else { 0 };
            let time =
                Duration::from_secs_f32(0.01 * (1.0 + row * (sequences - 1 + guesses) as f32));
            let tokens = sequences + guesses.min(right);
            gain.add(pace.record_step(guesses, tokens, time, Duration::ZERO), true);
            guessing += usize::from(guesses > 0);
        }
        (gain.ratio().unwrap(), guessing)
    }

    fn simulated_gain(row: f32, right: usize) -> f32 {
        simulate(1, row, right).0
    }

    #[test]
    fn guesses_that_pay_alone_stop_when_the_batch_is_full() {
        let [alone, full] = [1, 16].map(|sequences| simulate(sequences, 0.3, MOST_GUESSES));
        assert!(alone.0 > 1.5 && alone.1 > 1900, "{alone:?}");
        assert!(full.0 > 0.99 && full.1 < 100, "{full:?}");
    }

    #[test]
    fn guesses_that_are_always_wrong_cost_under_three_percent() {
        for row in [0.02, 0.3, 1.0] {
            assert!(simulated_gain(row, 0) > 0.97, "{row}");
        }
    }

    #[test]
    fn cheap_rows_lead_to_long_drafts() {
        assert!(simulated_gain(0.02, MOST_GUESSES) > 8.0);
        assert!(simulated_gain(0.3, MOST_GUESSES) > 1.8);
    }
}
