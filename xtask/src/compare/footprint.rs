//! What a launch costs: the wait for the first token, and memory.

use anyhow::Result;

use super::{
    Contest,
    case::{DRAFT, Model},
    llama::{self, FLASH},
    mlxchat::{Answer, Drafts},
    process,
    replies::{Question, REWRITE},
    table::{Row, Target, median},
};

impl Contest<'_> {
    /// With the draft model on disk, as it is for a user who took the suggested model.
    pub fn launch(&self, model: Model) -> Result<()> {
        let question =
            Question { text: "What is the capital of France?", temperature: 0.0, max_tokens: 4 };
        let prompt = self.ours.render(model, question)?;
        let time_ours =
            || process::first_byte_ms(&mut self.ours.run(model, question, Drafts::Auto));
        let time_theirs = |flash| {
            process::first_byte_ms(&mut self.llama.completion(
                model,
                flash,
                &prompt,
                question.max_tokens,
            ))
        };
        time_ours()?;
        time_theirs(FLASH[0])?;
        let is_first_better = time_theirs(FLASH[0])? <= time_theirs(FLASH[1])?;
        let flash = if is_first_better { FLASH[0] } else { FLASH[1] };
        let rounds = (0..self.rounds).map(|_| Ok((time_ours()?, time_theirs(flash)?)));
        let (ours, theirs): (Vec<_>, Vec<_>) = rounds.collect::<Result<_>>()?;
        Row {
            name: "Second launch to first token",
            model,
            unit: "ms",
            ours: median(&ours),
            theirs: median(&theirs),
            against: &llama::describe(flash),
            target: Target::Sooner(4.0),
        }
        .print();
        Ok(())
    }

    pub fn memory(&self, model: Model) -> Result<()> {
        let question = Question { text: REWRITE, temperature: 0.0, max_tokens: 16 };
        let (own, draft) = (self.ours.footprint(model)?, self.ours.footprint(DRAFT)?);
        self.ours.pack(DRAFT)?;
        for (name, side, drafts) in [
            ("Peak memory, first launch", &self.ours.fresh()?, Drafts::None),
            ("Peak memory", &self.ours, Drafts::None),
            ("Peak memory with a draft model", &self.ours, Drafts::Named),
        ] {
            let (json, peak) =
                process::with_peak_memory(side.run(model, question, drafts).arg("--json"))?;
            let answer: Answer = serde_json::from_str(&json)?;
            let tokens = answer.prompt_tokens + answer.tokens.len();
            let of_draft = match drafts {
                Drafts::Named => draft.weights + draft.kv_per_token * tokens as u64,
                _ => 0,
            };
            Row {
                name,
                model,
                unit: "MB",
                ours: peak as f64 / 1e6,
                theirs: (own.total(tokens) + of_draft) as f64 / 1e6,
                against: &format!("weights + KV of {tokens} tokens + 150 MB"),
                target: Target::Within,
            }
            .print();
        }
        Ok(())
    }
}
