//! Sampling, as a primitive of its own.

use bytemuck::{cast_slice, cast_slice_mut};
use kernels::Logits;
use mlx_bridge::{Array, Dtype};

use super::CpuBackend;
use crate::backend::{Draw, NO_TOKEN};

impl CpuBackend {
    pub(super) fn draw(&self, logits: &Array, draws: &[Draw]) -> mlx_bridge::Result<Array> {
        let extras = draws.iter().flat_map(|draw| draw.recent.iter().chain(&draw.offsets));
        let inputs: Vec<&Array> = [logits].into_iter().chain(extras).collect();
        let on_host = |draw: &Draw| {
            (draw.sampler, draw.position, draw.recent.is_some(), draw.offsets.is_some())
        };
        let draws: Vec<_> = draws.iter().map(on_host).collect();
        self.primitive(&inputs, &[draws.len()], Dtype::Uint32, move |shared, inputs, tokens| {
            let mut extras = inputs[1..].iter().copied();
            let mut next_if = |present: bool| present.then(|| extras.next()).flatten();
            let logits = cast_slice(inputs[0]).chunks_exact(shared.graph.vocabulary);
            let rows: Vec<Logits<'_>> = (logits.zip(draws))
                .map(|(values, (sampler, position, penalized, offset))| Logits {
                    values,
                    sampler,
                    position,
                    recent: next_if(penalized).map_or(&[], cast_slice),
                    offsets: next_if(offset).map(cast_slice),
                })
                .collect();
            let picks = shared.options.cpu().sample(&rows);
            for (token, pick) in cast_slice_mut(tokens).iter_mut().zip(picks) {
                *token = pick.map_or(NO_TOKEN, |pick| pick.token);
            }
            Ok(())
        })
    }
}
