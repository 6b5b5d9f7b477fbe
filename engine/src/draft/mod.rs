//! Guesses at the next tokens, for one step to check. A guess is kept only if it is the token sampled at
//! its position, so nothing here can change a reply, only its speed.

mod copy;
mod odds;
mod pace;
mod small_model;

use std::{
    array::from_fn,
    mem,
    path::PathBuf,
    time::{Duration, Instant},
};

use kernels::Sampler;
use protocol::Draft;

pub use self::pace::{Gain, MOST_GUESSES};
use self::{
    odds::{Evidence, Odds},
    pace::Pace,
    small_model::SmallModel,
};
use crate::{
    Result,
    backend::{Backend, LoadOptions},
};

/// A copied guess this likely is not worth asking the small model about.
const SURE_ENOUGH: f32 = 0.8;

pub struct Drafter<B: Backend> {
    /// It follows one sequence, so it is asked only while that has the steps to itself.
    small_model: Option<SmallModel<B>>,
    /// The folder that was last asked for, whether or not it loaded.
    asked_for: Option<PathBuf>,
    odds: Odds,
    /// For steps of one sequence, of two, and so on. Fuller steps are given no guesses.
    paces: [Pace; MOST_GUESSES + 1],
    /// In the last step that was planned.
    sequences: usize,
}

/// A sequence in a decode step.
pub struct Wish<'a> {
    pub tokens: &'a [u32],
    pub draft: &'a Draft,
    pub sampler: &'a Sampler,
    /// The most guesses that it can use.
    pub room: usize,
    /// Accepted tokens that it is fed again, because its cache could not keep them.
    pub refed: usize,
}

struct Guess {
    token: u32,
    evidence: Evidence,
}

#[derive(Default)]
pub struct Plan {
    /// For each sequence; empty if none of them drafts.
    guesses: Vec<Guesses>,
    /// The step's rows beyond one for each sequence.
    extra: usize,
    /// Whether the step after this one should wait for its tokens, to be given guesses.
    wants_next: bool,
    took: Duration,
}

#[derive(Default)]
struct Guesses {
    /// Also those not worth checking, from which the odds learn for free.
    all: Vec<Guess>,
    /// How many of them the step is fed.
    checked: usize,
}

impl Plan {
    pub fn checked(&self, sequence: usize) -> Vec<u32> {
        let checked = self.guesses.get(sequence).map(|guesses| &guesses.all[..guesses.checked]);
        checked.unwrap_or_default().iter().map(|guess| guess.token).collect()
    }

    /// Whether this step's tokens must be read before the next is built.
    pub fn needs_host(&self) -> bool {
        self.wants_next || self.guesses.iter().any(|guesses| guesses.checked > 0)
    }
}

impl<B: Backend> Drafter<B> {
    pub fn new() -> Self {
        Self {
            small_model: None,
            asked_for: None,
            odds: Odds::default(),
            paces: from_fn(|index| Pace::new(index + 1)),
            sequences: 0,
        }
    }

    /// Loads the small model that `draft` names. If that fails, copying still works.
    pub fn load(&mut self, draft: &Draft, large: &B, options: &LoadOptions) -> Result<()> {
        if let Draft::Model(folder) = draft
            && self.asked_for.as_ref() != Some(folder)
        {
            (self.small_model, self.asked_for) = (None, Some(folder.clone()));
            let small = self.small_model.insert(SmallModel::load(folder, options)?);
            let share = small.weight_bytes() as f32 / large.graph().weight_bytes as f32;
            self.paces[0].meet_model(share);
        }
        Ok(())
    }

    pub fn begin_reply(&mut self, prefill: Duration) {
        self.sequences = 0;
        self.paces[0].record_prefill(prefill);
    }

    fn is_named_by(&self, draft: &Draft) -> bool {
        matches!(draft, Draft::Model(folder) if self.asked_for.as_ref() == Some(folder))
    }

    /// The guesses for a step of `wishes`. If it is `under_way` already, none is checked.
    pub fn plan(&mut self, wishes: &[Wish<'_>], under_way: bool) -> Result<Plan> {
        let changed = mem::replace(&mut self.sequences, wishes.len()) != wishes.len();
        let drafts = wishes.iter().any(|wish| *wish.draft != Draft::None);
        let Some(pace) = self.paces.get_mut(wishes.len() - 1).filter(|_| drafts) else {
            return Ok(Plan::default());
        };
        if changed {
            pace.remeasure();
        }
        let (started, open) = (Instant::now(), !under_way && pace.may_guess());
        let extra = wishes.iter().map(|wish| wish.refed).sum::<usize>().min(MOST_GUESSES);
        let mut plan = Plan { extra, ..Plan::default() };
        for wish in wishes {
            self.plan_for(wish, open, &mut plan)?;
        }
        Ok(Plan { took: started.elapsed(), ..plan })
    }

    fn plan_for(&mut self, wish: &Wish<'_>, open: bool, plan: &mut Plan) -> Result<()> {
        let &Wish { tokens, draft, sampler, room, .. } = wish;
        if *draft == Draft::None || room == 0 {
            plan.guesses.push(Guesses::default());
            return Ok(());
        }
        let uses_model = self.sequences == 1 && self.is_named_by(draft);
        let (odds, pace, extra) = (&self.odds, &mut self.paces[self.sequences - 1], plan.extra);
        let pays = |model: &&mut SmallModel<B>| {
            uses_model
                && pace.can_afford(model.backlog(tokens))
                && pace.worth_asking(0, odds.of_model())
        };
        let mut model = self.small_model.as_mut().filter(pays);
        let model_pays = model.is_some();

        let (mut sequence, mut guesses, mut reach) = (tokens.to_vec(), Vec::new(), Vec::new());
        let mut copied = copy::find(tokens);
        while guesses.len() < room.min(MOST_GUESSES - extra) {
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
                    let Some(pick) = model.pick(&sequence, tokens.len(), sampler)? else { break };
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
        let worth_checking = pace.worth_checking(extra, &reach);
        let checked = if open { worth_checking } else { 0 };
        plan.extra += checked;
        plan.wants_next |= pace.can_afford(0) && (model_pays || worth_checking > 0);
        plan.guesses.push(Guesses { all: guesses, checked });
        Ok(())
    }

    /// Learns from a step that took `time` and gave each sequence its `tokens`.
    pub fn record(&mut self, plan: &Plan, tokens: &[Vec<u32>], time: Duration) -> Gain {
        if plan.guesses.is_empty() {
            return Gain::default();
        }
        for (guesses, tokens) in plan.guesses.iter().zip(tokens) {
            for (guess, &token) in guesses.all.iter().zip(tokens) {
                self.odds.record(guess.evidence, guess.token == token);
            }
        }
        self.odds.age();
        let given = tokens.iter().map(Vec::len).sum();
        self.paces[self.sequences - 1].record_step(plan.extra, given, time, plan.took)
    }

    /// Lets the small model read a prompt while nobody is waiting.
    pub fn read_ahead(&mut self, wish: &Wish<'_>) -> Result<()> {
        let is_named = self.is_named_by(wish.draft);
        match self.small_model.as_mut().filter(|_| is_named) {
            Some(model) => model.pick(wish.tokens, wish.tokens.len(), wish.sampler).map(drop),
            None => Ok(()),
        }
    }

    /// After a failure that may have spoilt the small model's cache.
    pub fn forget(&mut self) {
        self.small_model.iter_mut().for_each(SmallModel::forget);
    }

    pub fn bytes_outside_mlx(&self) -> usize {
        self.small_model.as_ref().map_or(0, SmallModel::bytes_outside_mlx)
    }

    /// Checks up to `guesses` at every other step, whatever the clock says.
    #[cfg(test)]
    pub fn insist_on(&mut self, guesses: usize) {
        self.paces.iter_mut().for_each(|pace| pace.insisted = Some(guesses));
    }
}
