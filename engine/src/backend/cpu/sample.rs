//! Sampling, as a primitive of its own.

use bytemuck::{cast_slice, cast_slice_mut};
use mlx_bridge::{Array, Dtype};

use super::CpuBackend;
use crate::backend::{Draw, NO_TOKEN};

impl CpuBackend {
    pub(super) fn draw(&self, logits: &Array, draws: &[Draw]) -> mlx_bridge::Result<Array> {
        let inputs: Vec<&Array> =
            [logits].into_iter().chain(draws.iter().flat_map(|draw| &draw.recent)).collect();
        let draws: Vec<_> =
            draws.iter().map(|draw| (draw.sampler, draw.position, draw.recent.is_some())).collect();
        self.primitive(&inputs, &[draws.len()], Dtype::Uint32, move |shared, inputs, tokens| {
            let mut recents = inputs[1..].iter();
            let rows = cast_slice(inputs[0])
                .chunks_exact(shared.graph.vocabulary)
                .zip(cast_slice_mut(tokens));
            for ((logits, token), (sampler, position, penalized)) in rows.zip(draws) {
                let recent = penalized
                    .then(|| recents.next())
                    .flatten()
                    .map_or(&[][..], |ids| cast_slice(ids));
                let pick = shared.options.isa.sample(&sampler, position, recent, logits);
                *token = pick.map_or(NO_TOKEN, |pick| pick.token);
            }
            Ok(())
        })
    }
}
