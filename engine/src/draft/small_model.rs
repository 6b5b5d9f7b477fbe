//! A small model with the same vocabulary. It samples with the reply's own noise, so it tends to pick the
//! same token at any temperature.

use std::path::Path;

use kernels::{Isa, PENALTY_WINDOW, Pick, Sampler};
use mlx_bridge::Array;
use prompt::ModelConfig;

use crate::{
    Result,
    backend::{Backend, Cache, Feed, LoadOptions, StepOptions},
    model::Blueprint,
};

/// When it is further behind than this, it reads only this much: the latest text decides most guesses.
const CATCH_UP: usize = 128;
/// Keeps its attention cheap however long the chat is.
const CONTEXT: usize = 1536;

pub struct SmallModel<B: Backend> {
    backend: B,
    cache: Cache<B::Kv>,
    /// What the cache holds: the sequence from `start` on.
    read: Vec<u32>,
    start: usize,
}

impl<B: Backend> SmallModel<B> {
    pub fn load(folder: &Path, options: &LoadOptions) -> Result<Self> {
        let config = ModelConfig::read(folder)?;
        let bits = config.run_bits(config.quantization.is_none().then_some(4))?;
        prompt::fit(&config, bits, Some(CONTEXT), prompt::available_memory())?;
        let backend = B::load(Blueprint::read(folder, &config, bits)?, options, &mut ())?;
        Ok(Self { cache: backend.new_cache(), backend, read: Vec::new(), start: 0 })
    }

    /// Where in `tokens` its view should start, and how much of that view it has read.
    fn view(&self, tokens: &[u32]) -> (usize, usize) {
        let seen = tokens[..tokens.len() - 1].get(self.start..).unwrap_or_default();
        let kept = self.read.iter().zip(seen).take_while(|(read, token)| read == token).count();
        let kept = self.cache.checkpoint_within(kept).position();
        let too_short = self.start > 0 && seen.len() < CATCH_UP / 2;
        if too_short || seen.len() >= CONTEXT || seen.len() - kept >= CATCH_UP {
            (tokens.len().saturating_sub(CATCH_UP), 0)
        } else {
            (self.start, kept)
        }
    }

    /// The tokens that it has to read before it can pick what follows `tokens`.
    pub fn backlog(&self, tokens: &[u32]) -> usize {
        let (start, kept) = self.view(tokens);
        tokens.len() - start - kept
    }

    /// What follows `tokens`, of which those after the `certain` ones are guesses. None if its output is
    /// not a number.
    pub fn pick(
        &mut self,
        tokens: &[u32],
        certain: usize,
        sampler: &Sampler,
    ) -> Result<Option<Pick>> {
        let (start, kept) = self.view(tokens);
        self.cache.rollback(self.cache.checkpoint_within(kept));
        self.read.truncate(kept);
        self.start = start;
        if start + kept <= certain {
            self.cache.pin();
        }

        let unread = &tokens[start + kept..];
        let fed = Array::try_from_slice(unread, &[unread.len()])?;
        let feed =
            Feed { cache: &mut self.cache, tokens: fed, wanted: unread.len() - 1..unread.len() };
        let logits =
            self.backend.forward(&mut [feed], &StepOptions::default())?.try_to_vec::<f32>()?;
        self.read.extend(unread);
        let recent = &tokens[tokens.len().saturating_sub(PENALTY_WINDOW)..];
        Ok(Isa::best().sample(sampler, tokens.len(), recent, &logits))
    }

    pub fn weight_bytes(&self) -> usize {
        self.backend.graph().weight_bytes
    }

    pub fn forget(&mut self) {
        (self.cache, self.read) = (self.backend.new_cache(), Vec::new());
    }

    pub fn bytes_outside_mlx(&self) -> usize {
        self.backend.bytes_outside_mlx(self.read.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        backend::cpu::CpuBackend,
        testing::{Tiny, options, tokens},
    };

    #[test]
    fn wrong_guesses_leave_no_trace_and_little_to_read_again_in_any_kind_of_cache() {
        let sampler = Sampler {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            seed: 0,
        };
        for family in ["llama", "gemma3", "qwen3_5", "lfm2"] {
            let (folder, options) = (Tiny::family(family).write(), options(Isa::best(), 1));
            let mut model = SmallModel::<CpuBackend>::load(folder.path(), &options).unwrap();
            let guessed = tokens(1, 46);
            for read in 40..=guessed.len() {
                model.pick(&guessed[..read], 40, &sampler).unwrap();
            }
            let truth = [&guessed[..42], &[7]].concat();
            assert!(model.backlog(&truth) <= 3, "{family}");
            let warm = model.pick(&truth, truth.len(), &sampler).unwrap();
            model.forget();
            assert_eq!(warm, model.pick(&truth, truth.len(), &sampler).unwrap(), "{family}");
        }
    }
}
