//! How one reply's tokens are picked: its sampler, its penalties and biases, and its grammar.

use std::{collections::HashMap, ops::RangeInclusive};

use kernels::Sampler;
use llguidance::toktrie::SimpleVob;
use mlx_bridge::Array;
use protocol::{Failure, FailureKind, Sampling, Steering};

use super::grammar::Grammar;

/// Puts a token out of reach at any temperature. It is finite, since an infinite logit is an error.
const RULED_OUT: f32 = -1e20;

pub struct Picker {
    pub sampler: Sampler,
    steering: Steering,
    pub grammar: Option<Grammar>,
    vocabulary: usize,
}

impl Picker {
    /// Fills in our defaults, and refuses what is out of range.
    pub fn new(asked: Sampling, steering: &Steering, vocabulary: usize) -> Result<Self, Failure> {
        let sampler = Sampler {
            temperature: asked.temperature.unwrap_or(Sampling::DEFAULT_TEMPERATURE),
            top_k: asked.top_k.unwrap_or(Sampling::DEFAULT_TOP_K),
            top_p: asked.top_p.unwrap_or(Sampling::DEFAULT_TOP_P),
            min_p: asked.min_p.unwrap_or(Sampling::DEFAULT_MIN_P),
            repetition_penalty: asked
                .repetition_penalty
                .unwrap_or(Sampling::DEFAULT_REPETITION_PENALTY),
            // Short enough to be typed back in.
            seed: asked.seed.unwrap_or_else(|| fastrand::u32(..).into()),
        };
        within("temperature", sampler.temperature, 0.0..=1e3)?;
        within("top_p", sampler.top_p, 0.0..=1.0)?;
        within("min_p", sampler.min_p, 0.0..=1.0)?;
        within("repetition_penalty", sampler.repetition_penalty, 1e-3..=1e3)?;
        check_steering(steering, vocabulary)?;
        Ok(Self { sampler, steering: steering.clone(), grammar: None, vocabulary })
    }

    pub fn in_force(&self) -> Sampling {
        let Sampler { temperature, top_k, top_p, min_p, repetition_penalty, seed } = self.sampler;
        Sampling {
            temperature: Some(temperature),
            top_k: Some(top_k),
            top_p: Some(top_p),
            min_p: Some(min_p),
            repetition_penalty: Some(repetition_penalty),
            seed: Some(seed),
        }
    }

    fn counts_tokens(&self) -> bool {
        self.steering.presence_penalty != 0.0 || self.steering.frequency_penalty != 0.0
    }

    /// Whether a token must have been read before the next can be picked.
    pub fn needs_each_token(&self) -> bool {
        self.counts_tokens() || self.grammar.is_some()
    }

    /// What to add to the logits that follow `reply`. Made on the host, it is the same on every backend.
    pub fn offsets(
        &self,
        reply: impl Iterator<Item = u32>,
        allowed: Option<&SimpleVob>,
    ) -> mlx_bridge::Result<Option<Array>> {
        let Steering { presence_penalty, frequency_penalty, logit_bias } = &self.steering;
        let mut offsets = match allowed {
            Some(allowed) => {
                let mut offsets = vec![RULED_OUT; self.vocabulary];
                allowed.apply_to(&mut offsets);
                offsets
            }
            None if self.counts_tokens() || !logit_bias.is_empty() => vec![0.0; self.vocabulary],
            None => return Ok(None),
        };
        for &(token, bias) in logit_bias {
            offsets[token as usize] += bias;
        }
        if self.counts_tokens() {
            let mut counts = HashMap::new();
            reply.for_each(|token| *counts.entry(token).or_insert(0.0) += 1.0);
            for (token, count) in counts {
                offsets[token as usize] -= presence_penalty + frequency_penalty * count;
            }
        }
        Array::try_from_slice(&offsets, &[offsets.len()]).map(Some)
    }
}

fn check_steering(steering: &Steering, vocabulary: usize) -> Result<(), Failure> {
    let field = |name, value, allowed| {
        within(name, value, allowed).map_err(|failure| failure.concerning(name))
    };
    field("presence_penalty", steering.presence_penalty, -2.0..=2.0)?;
    field("frequency_penalty", steering.frequency_penalty, -2.0..=2.0)?;
    for &(token, bias) in &steering.logit_bias {
        field("logit_bias", bias, -100.0..=100.0)?;
        if token as usize >= vocabulary {
            let message =
                format!("logit_bias names token {token}, and the model has {vocabulary} tokens");
            let advice = "Use the ids of this model's own tokenizer.";
            return Err(
                Failure::new(FailureKind::BadInput, message, advice).concerning("logit_bias")
            );
        }
    }
    Ok(())
}

fn within(name: &str, value: f32, allowed: RangeInclusive<f32>) -> Result<(), Failure> {
    if allowed.contains(&value) {
        return Ok(());
    }
    Err(Failure::new(
        FailureKind::BadInput,
        format!("{name} cannot be {value}"),
        format!("Set it from {} to {}.", allowed.start(), allowed.end()),
    ))
}
