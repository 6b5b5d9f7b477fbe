//! Guesses at the next tokens, for one step to check. A guess is kept only if it is the token sampled at
//! its position, so nothing here can change a reply, only its speed.

mod copy;
mod odds;
mod pace;
mod small_model;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use kernels::Sampler;
use protocol::Draft;

use self::{
    odds::{Evidence, Odds},
    pace::{MOST_GUESSES, Pace},
    small_model::SmallModel,
};
use crate::{
    Result,
    backend::{Backend, LoadOptions},
};

/// A copied guess this likely is not worth asking the small model about.
const SURE_ENOUGH: f32 = 0.8;

pub struct Drafter<B: Backend> {
    copies: bool,
    small_model: Option<SmallModel<B>>,
    /// The folder that was last asked for, whether or not it loaded.
    asked_for: Option<PathBuf>,
    uses_model: bool,
    odds: Odds,
    pace: Pace,
}

struct Guess {
    token: u32,
    evidence: Evidence,
}

#[derive(Default)]
pub struct Plan {
    /// Also those not worth checking, from which the odds learn for free.
    guesses: Vec<Guess>,
    /// How many of them the step is fed.
    checked: usize,
    /// Whether the step after this one should wait for its token, to be given guesses.
    pub wants_next: bool,
    took: Duration,
}

impl Plan {
    pub fn checked(&self) -> impl Iterator<Item = u32> {
        self.guesses[..self.checked].iter().map(|guess| guess.token)
    }
}

impl<B: Backend> Drafter<B> {
    pub fn new() -> Self {
        Self {
            copies: false,
            small_model: None,
            asked_for: None,
            uses_model: false,
            odds: Odds::default(),
            pace: Pace::default(),
        }
    }

    /// Gets ready for a reply. If the small model fails to load, copying still works.
    pub fn begin(&mut self, draft: &Draft, large: &B, options: &LoadOptions) -> Result<()> {
        self.pace.begin_reply();
        (self.copies, self.uses_model) = (*draft != Draft::None, matches!(draft, Draft::Model(_)));
        if let Draft::Model(folder) = draft
            && self.asked_for.as_ref() != Some(folder)
        {
            (self.small_model, self.asked_for) = (None, Some(folder.clone()));
            let small = self.small_model.insert(SmallModel::load(folder, options)?);
            self.pace.meet_model(small.weight_bytes() as f32 / large.graph().weight_bytes as f32);
        }
        Ok(())
    }

    /// Up to `room` guesses at what follows `tokens`. If the step is `under_way` already, none is checked.
    pub fn plan(
        &mut self,
        tokens: &[u32],
        room: usize,
        under_way: bool,
        sampler: &Sampler,
    ) -> Result<Plan> {
        if !self.copies {
            return Ok(Plan::default());
        }
        let started = Instant::now();
        let (odds, pace) = (&self.odds, &mut self.pace);
        let pays = |model: &&mut SmallModel<B>| {
            self.uses_model
                && pace.can_afford(model.backlog(tokens))
                && pace.worth_asking(0, odds.of_model())
        };
        let mut model = self.small_model.as_mut().filter(pays);
        let model_pays = model.is_some();
        let open = !under_way && pace.may_guess();

        let (mut sequence, mut guesses, mut reach) = (tokens.to_vec(), Vec::new(), Vec::new());
        let mut copied = copy::find(tokens);
        while guesses.len() < room.min(MOST_GUESSES) {
            let so_far = reach.last().copied().unwrap_or(1.0);
            let copy = copied.map(|found| found.guess(&sequence));
            let doubtful = copy.as_ref().is_none_or(|guess| odds.of(guess.evidence) < SURE_ENOUGH);
            let guess = match (&mut model, copy) {
                (Some(model), copy)
                    if open
                        && doubtful
                        && pace.worth_asking(guesses.len(), so_far * odds.of_model()) =>
                {
                    let (backlog, asked) = (model.backlog(&sequence), Instant::now());
                    let Some(pick) = model.pick(&sequence, sampler)? else { break };
                    pace.record_asking(backlog, asked.elapsed());
                    let agreed = copy.is_some_and(|copy| copy.token == pick.token);
                    Guess { token: pick.token, evidence: Evidence::of_model(pick.margin, agreed) }
                }
                (_, Some(copy)) => copy,
                (_, None) => break,
            };
            sequence.push(guess.token);
            copied = copied.and_then(|found| found.followed(&sequence));
            reach.push(so_far * odds.of(guess.evidence));
            guesses.push(guess);
        }
        let worth_checking = pace.worth_checking(&reach);
        let checked = if open { worth_checking } else { 0 };
        let wants_next = pace.can_afford(0) && (model_pays || worth_checking > 0);
        Ok(Plan { guesses, checked, wants_next, took: started.elapsed() })
    }

    pub fn record_prefill(&mut self, time: Duration) {
        self.pace.record_prefill(time);
    }

    /// Learns from a step that took `time` and gave `tokens`.
    pub fn record(&mut self, plan: &Plan, tokens: &[u32], time: Duration) {
        for (guess, &token) in plan.guesses.iter().zip(tokens) {
            self.odds.record(guess.evidence, guess.token == token);
        }
        self.odds.age();
        self.pace.record_step(plan.checked + 1, tokens.len(), time, plan.took);
    }

    /// Lets the small model read a prompt while nobody is waiting.
    pub fn read_ahead(&mut self, tokens: &[u32], sampler: &Sampler) -> Result<()> {
        match self.small_model.as_mut().filter(|_| self.uses_model) {
            Some(model) => model.pick(tokens, sampler).map(drop),
            None => Ok(()),
        }
    }

    /// After a failure that may have spoilt the small model's cache.
    pub fn forget(&mut self) {
        self.small_model.iter_mut().for_each(SmallModel::forget);
    }

    pub fn gain(&self) -> Option<f32> {
        self.pace.gain()
    }

    pub fn bytes_outside_mlx(&self) -> usize {
        self.small_model.as_ref().map_or(0, SmallModel::bytes_outside_mlx)
    }

    /// Checks up to `guesses` at every other step, whatever the clock says.
    #[cfg(test)]
    pub fn insist_on(&mut self, guesses: usize) {
        self.pace.insisted = Some(guesses);
    }
}
