//! Real replies, with and without drafts: `mlxchat run` beside llama-server.

use std::ops::AddAssign;

use anyhow::{Result, ensure};

use super::{
    Contest,
    case::Model,
    llama::{self, FLASH, Server},
    mlxchat::{Answer, Drafts},
    table::{RATE, Row, Target, median},
};

pub const SEED: u64 = 1;
pub const MIN_P: f64 = 0.05;
pub const REWRITE: &str = include_str!("../../prompts/rewrite.txt");
/// One a line.
const TUNING: &str = include_str!("../../prompts/tuning.txt");
const HELD_OUT: &str = include_str!("../../prompts/held-out.txt");

/// Room for the whole file, and some words around it.
const REWRITE_TOKENS: u32 = 1024;
/// The reply that decides between llama.cpp's flash-attention settings.
const TRIAL_TOKENS: u32 = 24;

#[derive(Clone, Copy)]
pub struct Question {
    pub text: &'static str,
    pub temperature: f64,
    pub max_tokens: u32,
}

/// The tokens after the first of one or more replies, and their time.
#[derive(Clone, Copy, Default)]
pub struct Decoded {
    tokens: usize,
    seconds: f64,
}

impl Decoded {
    pub fn of(reply_tokens: usize, rate: Option<f64>) -> Self {
        let tokens = reply_tokens.saturating_sub(1);
        let timed = |rate| Self { tokens, seconds: tokens as f64 / rate };
        rate.filter(|&rate| rate > 0.0).map(timed).unwrap_or_default()
    }

    fn rate(self) -> f64 {
        self.tokens as f64 / self.seconds
    }

    fn print(self, name: &str, model: Model, other: Self, against: &str, target: Target) {
        let name = &format!("{name} ({} and {} tokens)", self.tokens, other.tokens);
        Row { name, model, unit: RATE, ours: self.rate(), theirs: other.rate(), against, target }
            .print();
    }
}

impl AddAssign for Decoded {
    fn add_assign(&mut self, more: Self) {
        self.tokens += more.tokens;
        self.seconds += more.seconds;
    }
}

impl From<Answer> for Decoded {
    fn from(answer: Answer) -> Self {
        Self::of(answer.tokens.len(), answer.decode_tok_s)
    }
}

impl Contest<'_> {
    pub fn questions(&self, temperature: f64) -> Vec<Question> {
        let prompts = if self.args.held_out { HELD_OUT } else { TUNING };
        let max_tokens = self.args.max_tokens;
        prompts.lines().map(|text| Question { text, temperature, max_tokens }).collect()
    }

    pub fn replies(&self, model: Model) -> Result<()> {
        let first = self.questions(0.0)[0];
        let plain = self.best_server(model, first)?;
        let drafting = self.llama.serve(model, plain.flash, true, 1)?;
        self.ours.answer(model, Question { max_tokens: TRIAL_TOKENS, ..first }, Drafts::Named)?;
        for (temperature, least) in [(0.0, 2.0), (0.7, 1.7)] {
            let [mut ours, mut undrafted, mut theirs, mut their_drafted] = [Decoded::default(); 4];
            for question in self.questions(temperature) {
                let prompt = self.ours.render(model, question)?;
                theirs += plain.answer(&prompt, question)?;
                let [with, without] = self.with_and_without(model, question, Drafts::Named)?;
                ours += with;
                undrafted += without;
                their_drafted += drafting.answer(&prompt, question)?;
            }
            let name = format!("Replies with a draft model, temperature {temperature}");
            ours.print(&name, model, theirs, &llama::describe(plain.flash), Target::Times(least));
            ours.print(&name, model, their_drafted, "llama.cpp with the same draft", Target::None);
            ours.print(&name, model, undrafted, "`--draft none`, same tokens", Target::None);
        }
        Ok(())
    }

    /// A small model that samples freely leaves little to guess from the context.
    pub fn cost_of_drafts(&self, model: Model) -> Result<()> {
        let mut totals = [Decoded::default(); 2];
        for question in self.questions(0.7) {
            let rounds =
                (0..self.rounds).map(|_| self.with_and_without(model, question, Drafts::Context));
            let rounds = rounds.collect::<Result<Vec<_>>>()?;
            for (side, total) in totals.iter_mut().enumerate() {
                let times: Vec<_> = rounds.iter().map(|round| round[side].seconds).collect();
                *total += Decoded { seconds: median(&times), ..rounds[0][side] };
            }
        }
        let ([auto, none], name) = (totals, "Replies with `--draft auto`, temperature 0.7");
        auto.print(name, model, none, "`--draft none`, same tokens", Target::Share(0.97));
        Ok(())
    }

    pub fn rewrite(&self, model: Model) -> Result<()> {
        let question = Question { text: REWRITE, temperature: 0.0, max_tokens: REWRITE_TOKENS };
        let server = self.best_server(model, question)?;
        let ours = Decoded::from(self.ours.answer(model, question, Drafts::Context)?);
        let theirs = server.answer(&self.ours.render(model, question)?, question)?;
        let against = llama::describe(server.flash);
        ours.print("Rewriting a 100-line file", model, theirs, &against, Target::Times(3.0));
        Ok(())
    }

    fn with_and_without(
        &self,
        model: Model,
        question: Question,
        drafts: Drafts,
    ) -> Result<[Decoded; 2]> {
        let with = self.ours.answer(model, question, drafts)?;
        let without = self.ours.answer(model, question, Drafts::None)?;
        let Question { text, temperature, .. } = question;
        ensure!(
            with.tokens == without.tokens,
            "drafts changed the reply to {text:?} at temperature {temperature}"
        );
        Ok([with.into(), without.into()])
    }

    /// The one that decodes the start of a reply to `question` faster.
    fn best_server(&self, model: Model, question: Question) -> Result<Server> {
        let prompt = self.ours.render(model, question)?;
        let [first, second] = FLASH.map(|flash| -> Result<_> {
            let server = self.llama.serve(model, flash, false, 1)?;
            let trial =
                server.answer(&prompt, Question { max_tokens: TRIAL_TOKENS, ..question })?;
            Ok((trial.rate(), server))
        });
        let (first, second) = (first?, second?);
        Ok(if first.0 >= second.0 { first.1 } else { second.1 })
    }
}
