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

/// The mean of KL(reference ‖ other), from the log-probabilities of the listed tokens at each position.
fn divergence(reference: &[f32], other: &[f32], positions: usize) -> f64 {
    let (mut sum, listed) = (0.0, reference.len() / positions);
    for (reference, other) in reference.chunks(listed).zip(other.chunks(listed)) {
        let (mut reference_rest, mut other_rest) = (1.0, 1.0);
        for (&want, &got) in reference.iter().zip(other) {
            let (want, got) = (f64::from(want), f64::from(got));
            sum += want.exp() * (want - got);
            (reference_rest, other_rest) = (reference_rest - want.exp(), other_rest - got.exp());
        }
        if reference_rest > 1e-5 && other_rest > 1e-5 {
            sum += reference_rest * (reference_rest / other_rest).ln();
        }
    }
    sum / positions as f64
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

    let listed = |bits: u8| {
        let ids: Vec<u32> = values(&file, &format!("ids_{bits}"))?;
        Some((ids, values::<f32>(&file, &format!("log_probabilities_{bits}"))?))
    };

    let mut checked = 0;
    for (bits, bound) in [(4, 0.004), (8, 0.004), (16, 0.0005)] {
        // A quantized checkpoint has a reference for its own precision only.
        let Some((ids, reference)) = listed(bits) else { continue };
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
            let rows: Vec<_> = rows.map(|row| (row, log_sum_exp(row))).collect();
            let ours = |ids: &[u32]| -> Vec<f32> {
                let positions = ids.chunks(ids.len() / tokens.len()).zip(&rows);
                let of_position = |(ids, &(row, total)): (&[u32], &(&[f32], f64))| {
                    ids.iter()
                        .map(|&id| (f64::from(row[id as usize]) - total) as f32)
                        .collect::<Vec<_>>()
                };
                positions.flat_map(of_position).collect()
            };
            let mean = divergence(&reference, &ours(&ids), tokens.len());
            println!(
                "{bits} bits, {}: mean KL {mean:.6} over {} positions",
                isa.name(),
                tokens.len()
            );
            assert!(mean <= bound, "{bits} bits, {}: {mean}", isa.name());
            checked += 1;

            if let (4, Some((ids, float))) = (bits, listed(16)) {
                let converted: Vec<f32> = values(&file, "converted_log_probabilities").unwrap();
                let [ours, theirs] =
                    [ours(&ids), converted].map(|got| divergence(&float, &got, tokens.len()));
                println!(
                    "from the float model: mean KL {ours:.4}, and {theirs:.4} for mlx_lm.convert -q"
                );
                assert!(ours < theirs);
            }
        }
    }
    assert!(checked > 0);
}
