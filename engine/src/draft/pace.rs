//! What guessing costs and gains on this machine, measured as it goes. Costs are in plain steps: the time
//! that a step of one token takes.

use std::{array::from_fn, time::Duration};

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

pub struct Pace {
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
    reply: Totals,
    #[cfg(test)]
    pub insisted: Option<usize>,
}

#[derive(Default)]
struct Totals {
    guessed: bool,
    prefill_seconds: f32,
    seconds: f32,
    seconds_if_plain: f32,
}

fn prior(guesses: usize) -> f32 {
    1.0 + ROW_PRIOR * guesses as f32
}

fn ease(value: &mut f32, towards: f32, share: f32) {
    *value += share * (towards - *value);
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            plain_seconds: f32::INFINITY,
            steps_unmeasured: None,
            costs: from_fn(prior),
            asking: 0.0,
            asking_prior: 0.0,
            recent_tokens: 1.0,
            recent_cost: 1.0,
            credit: OPENING_CREDIT,
            reply: Totals::default(),
            #[cfg(test)]
            insisted: None,
        }
    }
}

impl Pace {
    pub fn begin_reply(&mut self) {
        (self.steps_unmeasured, self.reply) = (None, Totals::default());
    }

    /// The small model has this share of the large one's weights.
    pub fn meet_model(&mut self, share: f32) {
        (self.asking, self.asking_prior) = (share * ASKING_PRIOR, share * ASKING_PRIOR);
    }

    pub fn record_prefill(&mut self, time: Duration) {
        self.reply.prefill_seconds = time.as_secs_f32();
    }

    fn insisted(&self) -> Option<usize> {
        #[cfg(test)]
        return self.insisted;
        #[cfg(not(test))]
        None
    }

    fn rate(&self) -> f32 {
        (self.recent_tokens / self.recent_cost).max(1.0)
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

    /// How many guesses to check, given for each the chance that it and all before it are right.
    pub fn worth_checking(&self, reach: &[f32]) -> usize {
        let (mut expected, mut best) = (0.0, (0, 0.0));
        for (guesses, chance) in (1..).zip(reach) {
            expected += chance;
            let profit = expected - self.rate() * (self.costs[guesses] - 1.0 + ALLOWANCE);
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

    /// A step of `rows` took `time` and gave `tokens`, after `planning` it.
    pub fn record_step(&mut self, rows: usize, tokens: usize, time: Duration, planning: Duration) {
        let seconds = time.as_secs_f32().max(1e-7);
        // One interruption by another program must not be taken for the cost of the step.
        if rows > 1 {
            // Nor for that of a plain step, which is never the slower one.
            self.plain_seconds = self.plain_seconds.min(seconds);
            let cost = &mut self.costs[rows - 1];
            ease(cost, (seconds / self.plain_seconds).clamp(1.0, 1.5 * *cost), 0.3);
        } else if self.steps_unmeasured.is_some() {
            let measured = seconds.min(1.5 * self.plain_seconds);
            let share = if measured < 0.8 * self.plain_seconds { 0.8 } else { 0.3 };
            ease(&mut self.plain_seconds, measured, share);
        } else {
            self.plain_seconds = seconds;
            self.credit += ALLOWANCE * self.reply.prefill_seconds / seconds;
        }
        self.steps_unmeasured =
            Some(if rows > 1 { self.steps_unmeasured.unwrap_or(0) + 1 } else { 0 });
        // A cost that was measured badly once would otherwise never be measured again.
        self.costs
            .iter_mut()
            .enumerate()
            .for_each(|(guesses, cost)| ease(cost, prior(guesses), 0.002));
        ease(&mut self.asking, self.asking_prior, 0.002);

        let spent = seconds + planning.as_secs_f32();
        let if_plain = if rows > 1 { tokens as f32 * self.plain_seconds } else { seconds };
        self.credit = MOST_CREDIT
            .min(self.credit + (if_plain * (1.0 + ALLOWANCE) - spent) / self.plain_seconds);
        ease(&mut self.recent_tokens, tokens as f32, 0.05);
        ease(
            &mut self.recent_cost,
            (spent / self.plain_seconds).min(2.0 * self.costs[rows - 1]),
            0.05,
        );
        self.reply.guessed |= rows > 1;
        self.reply.seconds += spent;
        self.reply.seconds_if_plain += if_plain;
    }

    pub fn gain(&self) -> Option<f32> {
        self.reply.guessed.then(|| self.reply.seconds_if_plain / self.reply.seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gain over a long reply, on a machine where each further row costs `row`, with guesses that
    /// claim a chance of 0.9 and of which the first `right` are.
    fn simulated_gain(row: f32, right: usize) -> f32 {
        let mut pace = Pace::default();
        let reach: Vec<f32> =
            (1..=MOST_GUESSES as i32).map(|guesses| 0.9f32.powi(guesses)).collect();
        for _ in 0..2000 {
            let guesses = if pace.may_guess() { pace.worth_checking(&reach) } else { 0 };
            let time = Duration::from_secs_f32(0.01 * (1.0 + row * guesses as f32));
            pace.record_step(guesses + 1, guesses.min(right) + 1, time, Duration::ZERO);
        }
        pace.gain().unwrap()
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
