//! The real model against mlx-lm in float32, from the values that scripts/reference_logits.py wrote.
//!
//! The committed file lists each position's likeliest tokens, and the rest count as one. To compare every
//! token, or another model, set `REFERENCE_FILE` and `REFERENCE_MODEL`.
#![cfg(test)]

mod common;

use std::{env, fs, path::PathBuf};

use bytemuck::{Pod, pod_read_unaligned};
use engine::backend::{Backend, Feed, StepOptions};
use kernels::Isa;
use mlx_bridge::Array;
use safetensors::SafeTensors;

fn values<T: Pod>(file: &SafeTensors<'_>, name: &str) -> Option<Vec<T>> {
    Some(
        file.tensor(name)
            .ok()?
            .data()
            .chunks_exact(size_of::<T>())
            .map(pod_read_unaligned)
            .collect(),
    )
}

/// KL(reference ‖ ours) at one position.
fn divergence(ids: &[u16], reference: &[f32], logits: &[f32]) -> f64 {
    let normalizer = log_sum_exp(logits);
    let (mut sum, mut reference_rest, mut our_rest) = (0.0, 1.0, 1.0);
    for (&id, &theirs) in ids.iter().zip(reference) {
        let (theirs, ours) = (f64::from(theirs), f64::from(logits[usize::from(id)]) - normalizer);
        sum += theirs.exp() * (theirs - ours);
        (reference_rest, our_rest) = (reference_rest - theirs.exp(), our_rest - ours.exp());
    }
    if reference_rest > 1e-5 && our_rest > 1e-5 {
        sum += reference_rest * (reference_rest / our_rest).ln();
    }
    sum
}

fn log_sum_exp(logits: &[f32]) -> f64 {
    let mut sum = 0.0;
    for &logit in logits {
        sum += f64::from(logit).exp();
    }
    sum.ln()
}

#[test]
fn the_kernels_stay_close_to_float32() {
    let committed =
        || concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/reference.safetensors").into();
    let bytes =
        fs::read(env::var_os("REFERENCE_FILE").map_or_else(committed, PathBuf::from)).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let folder = env::var_os("REFERENCE_MODEL").map_or_else(common::real_model, PathBuf::from);
    let tokens: Vec<u32> = values(&file, "tokens").unwrap();
    assert!(tokens.len() >= 500);

    let mut checked = 0;
    for (bits, bound) in [(4, 0.004), (8, 0.004), (16, 0.0005)] {
        // A quantized checkpoint has a reference for its own precision only.
        let Some(ids) = values::<u16>(&file, &format!("ids_{bits}")) else { continue };
        let reference: Vec<f32> = values(&file, &format!("log_probabilities_{bits}")).unwrap();
        let listed = ids.len() / tokens.len();
        // The portable kernels would take minutes. Tiny models cover them where they are not the best.
        for isa in Isa::available()
            .filter(|isa| isa.name() != "portable" || Isa::best().name() == "portable")
        {
            let backend = common::load(&folder, bits, isa);
            let fed = Array::try_from_slice(&tokens, &[tokens.len()]).unwrap();
            let feed =
                Feed { cache: &mut backend.new_cache(), tokens: fed, wanted: 0..tokens.len() };
            let logits = backend.forward(&mut [feed], &StepOptions::default()).unwrap();
            let logits = mlx_bridge::try_array_to_raw_bytes(&logits).unwrap();
            let rows = bytemuck::cast_slice(&logits).chunks(backend.graph().vocabulary);
            let positions = ids.chunks(listed).zip(reference.chunks(listed)).zip(rows);
            let mean =
                positions.map(|((ids, theirs), ours)| divergence(ids, theirs, ours)).sum::<f64>()
                    / tokens.len() as f64;
            println!(
                "{bits} bits, {}: mean KL {mean:.6} over {} positions",
                isa.name(),
                tokens.len()
            );
            assert!(mean <= bound, "{bits} bits, {}: {mean}", isa.name());
            checked += 1;
        }
    }
    assert!(checked > 0);
}
