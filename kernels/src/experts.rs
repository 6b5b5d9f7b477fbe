//! A mixture of experts. Tokens are sorted by expert, so that each chosen one is read once a step.

use crate::{
    Buffer, Cpu, Linear, Rows,
    simd::{Simd, dispatch, vectorized},
};

pub struct Experts<'a> {
    /// Each expert's gated layer, and the layer that follows it.
    pub layers: &'a dyn Fn(usize) -> [Linear<'a>; 2],
    /// For each token.
    pub chosen: usize,
    /// Whether the softmax of the scores runs over the chosen experts alone.
    pub renormalized: bool,
    /// A factor for each expert.
    pub gains: Option<&'a [f32]>,
    /// `[tokens, outputs]`, added last.
    pub residual: Option<&'a [f32]>,
}

/// A row for each choice, in order of expert.
#[derive(Default)]
pub struct Scratch([Buffer; 3]);

struct Choice {
    expert: usize,
    share: f32,
}

impl Experts<'_> {
    /// Adds one token's choices, best first. Of equals, the first expert wins.
    fn choose(&self, scores: &[f32], choices: &mut Vec<Choice>) {
        let better = |&a: &usize, &b: &usize| scores[b].total_cmp(&scores[a]).then(a.cmp(&b));
        let mut ranked: Vec<usize> = (0..scores.len()).collect();
        ranked.select_nth_unstable_by(self.chosen - 1, better);
        ranked[..self.chosen].sort_unstable_by(better);
        let odds = |&expert: &usize| (scores[expert] - scores[ranked[0]]).exp();
        let rivals = if self.renormalized { self.chosen } else { scores.len() };
        let total: f32 = ranked[..rivals].iter().map(odds).sum();
        choices.extend(ranked[..self.chosen].iter().map(|expert| Choice {
            expert: *expert,
            share: odds(expert) / total * self.gains.map_or(1.0, |gains| gains[*expert]),
        }));
    }
}

impl Cpu {
    /// `scores` has the router's logit for each expert. A row of `out` is as wide as a row of `x`.
    pub fn experts(
        &mut self,
        experts: &Experts<'_>,
        scores: Rows<'_>,
        x: Rows<'_>,
        out: &mut [f32],
    ) {
        let (width, chosen) = (x.width, experts.chosen);
        let mut choices = Vec::new();
        (0..out.len() / width).for_each(|token| experts.choose(scores.row(token), &mut choices));
        let mut order: Vec<usize> = (0..choices.len()).collect();
        order.sort_by_key(|&choice| choices[choice].expert);
        let mut row_of = vec![0; order.len()];
        order.iter().enumerate().for_each(|(row, &choice)| row_of[choice] = row);
        let (first, second): (Vec<_>, Vec<_>) = order
            .chunk_by(|&a, &b| choices[a].expert == choices[b].expert)
            .map(|run| {
                let [first, second] = (experts.layers)(choices[run[0]].expert);
                ((first, run.len()), (second, run.len()))
            })
            .unzip();

        let Scratch(mut buffers) = std::mem::take(&mut self.experts);
        let [inputs, inner, results] = &mut buffers;
        let inputs = inputs.reuse::<f32>(order.len() * width);
        for (row, choice) in inputs.chunks_exact_mut(width).zip(&order) {
            row.copy_from_slice(x.row(choice / chosen));
        }
        let inner = inner.reuse(order.len() * first[0].0.layout.outputs);
        let following = std::mem::take(&mut self.following);
        self.linears(&first, inputs, inner);
        self.following = following;
        let results = results.reuse(order.len() * width);
        self.linears(&second, inner, results);

        let (isa, residual) = (self.isa, experts.residual);
        self.pool.for_chunks(out, width, |token, out| {
            match residual {
                Some(residual) => out.copy_from_slice(&residual[token * width..][..width]),
                None => out.fill(0.0),
            }
            for choice in token * chosen..(token + 1) * chosen {
                let (share, result) = (choices[choice].share, &results[row_of[choice] * width..]);
                dispatch!(isa, s => vectorized!(s, {
                    out.iter_mut().zip(result).for_each(|(out, value)| *out += share * value);
                }));
            }
        });
        self.experts = Scratch(buffers);
    }
}
