use std::{fs, path::Path};

use kernels::Isa;
use mlx_bridge::{Array, Dtype};
use serde_json::json;

use super::{cpu::CpuBackend, portable::PortableBackend, *};
use crate::testing::{Tiny, VOCABULARY, load, options, tokens};

pub fn vector(tokens: &[u32]) -> Array {
    Array::try_from_slice(tokens, &[tokens.len()]).unwrap()
}

/// The logits of every position, from steps of `chunk` tokens.
pub fn logits<B: Backend>(backend: &B, tokens: &[u32], chunk: usize) -> Vec<f32> {
    let mut cache = backend.new_cache();
    let step = |tokens: &[u32]| {
        let feed = Feed { cache: &mut cache, tokens: vector(tokens), wanted: 0..tokens.len() };
        backend.forward(&mut [feed], &StepOptions::default()).unwrap().try_to_vec::<f32>().unwrap()
    };
    tokens.chunks(chunk).flat_map(step).collect()
}

pub fn on_cpu(folder: &Path, bits: u8) -> CpuBackend {
    load(folder, bits, &options(Isa::best(), 2)).unwrap()
}

pub fn relative_error(got: &[f32], want: &[f32]) -> f32 {
    assert_eq!(got.len(), want.len());
    let wrong: f32 = got.iter().zip(want).map(|(got, want)| (got - want).powi(2)).sum();
    (wrong / want.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

#[test]
fn the_kernels_match_the_portable_form_in_every_format() {
    let affine = |bits, group| json!({"bits": bits, "group_size": group});
    let mut mixed = affine(4, 64);
    mixed["model.embed_tokens"] = affine(8, 128);
    mixed["model.layers.0.self_attn.v_proj"] = affine(8, 32);
    mixed["model.layers.1.mlp.up_proj"] = json!(false);
    let cases = [
        (Dtype::Bfloat16, json!({}), 16),
        (Dtype::Bfloat16, json!({"tie_word_embeddings": true}), 8),
        (Dtype::Bfloat16, json!({}), 4),
        (Dtype::Float16, json!({"attention_bias": true, "mlp_bias": true}), 16),
        (Dtype::Float32, json!({"rope_scaling": {"rope_type": "linear", "factor": 3.0}}), 16),
        (Dtype::Float16, json!({"quantization": affine(4, 32), "tie_word_embeddings": true}), 4),
        (Dtype::Bfloat16, json!({"quantization": affine(8, 64), "attention_bias": true}), 8),
        (Dtype::Bfloat16, json!({"quantization": mixed}), 4),
    ];
    let tokens = tokens(1, 21);
    for (dtype, changes, bits) in cases {
        let folder = Tiny::with(dtype, changes.clone()).write();
        let portable: PortableBackend =
            load(folder.path(), bits, &options(Isa::best(), 1)).unwrap();
        let want = logits(&portable, &tokens, 10);
        for isa in Isa::available() {
            let cpu: CpuBackend = load(folder.path(), bits, &options(isa, 2)).unwrap();
            let error = relative_error(&logits(&cpu, &tokens, 10), &want);
            // A GPU's portable form computes in 16 bits.
            let exact = bits == 16
                && isa.name() != "avx512-bf16"
                && !mlx_bridge::runtime::try_has_gpu().unwrap();
            // Without VNNI, 8-bit products round random inputs more coarsely, and a real model's more finely.
            let rounded = if bits == 8 && !isa.name().starts_with("avx512") { 0.06 } else { 0.04 };
            assert!(
                error < if exact { 0.001 } else { rounded },
                "{} at {bits} bits, {changes}: {error}",
                isa.name()
            );
        }
    }
}

#[test]
fn logits_do_not_depend_on_chunk_size_or_threads() {
    let (folder, tokens) = (Tiny::new().write(), tokens(2, 300));
    for (isa, bits) in Isa::available().flat_map(|isa| [4, 8, 16].map(|bits| (isa, bits))) {
        let run = |threads, chunk| {
            logits(
                &load::<CpuBackend>(folder.path(), bits, &options(isa, threads)).unwrap(),
                &tokens,
                chunk,
            )
        };
        let want = run(1, tokens.len());
        for (threads, chunk) in [(2, 1), (3, 7), (5, 128)] {
            assert!(
                run(threads, chunk) == want,
                "{} at {bits} bits: {threads} threads, chunks of {chunk}",
                isa.name()
            );
        }
    }
}

/// Two steps of three sequences at different depths, with logits from some rows of each, and the same
/// logits from each sequence alone.
fn together_and_alone<B: Backend>(backend: &B) -> (Vec<f32>, Vec<f32>) {
    let sequences = [tokens(3, 271), tokens(4, 12), tokens(5, 7)];
    let alone = sequences.each_ref().map(|tokens| logits(backend, tokens, 64));
    let mut caches = [(); 3].map(|()| backend.new_cache());
    let (mut got, mut want) = (Vec::new(), Vec::new());
    for step in [[(250, 249..250), (1, 0..0), (6, 2..5)], [(21, 3..9), (11, 10..11), (1, 0..1)]] {
        let mut feeds = Vec::new();
        for (sequence, (cache, (count, wanted))) in caches.iter_mut().zip(step).enumerate() {
            let start = cache.checkpoint().position();
            want.extend(
                &alone[sequence]
                    [(start + wanted.start) * VOCABULARY..(start + wanted.end) * VOCABULARY],
            );
            feeds.push(Feed {
                cache,
                tokens: vector(&sequences[sequence][start..start + count]),
                wanted,
            });
        }
        got.extend(
            backend
                .forward(&mut feeds, &StepOptions::default())
                .unwrap()
                .try_to_vec::<f32>()
                .unwrap(),
        );
    }
    (got, want)
}

#[test]
fn logits_do_not_depend_on_the_other_sequences_in_a_step() {
    let folder = Tiny::new().write();
    for (isa, bits) in Isa::available().flat_map(|isa| [4, 8, 16].map(|bits| (isa, bits))) {
        let (got, want) =
            together_and_alone(&load::<CpuBackend>(folder.path(), bits, &options(isa, 2)).unwrap());
        assert!(got == want, "{} at {bits} bits", isa.name());
    }
    let (got, want) = together_and_alone(
        &load::<PortableBackend>(folder.path(), 16, &options(Isa::best(), 1)).unwrap(),
    );
    assert!(
        relative_error(&got, &want)
            < if mlx_bridge::runtime::try_has_gpu().unwrap() { 0.04 } else { 1e-4 }
    );
}

#[test]
fn shards_and_a_spare_head_change_nothing() {
    let mut tiny = Tiny::with(Dtype::Bfloat16, json!({"tie_word_embeddings": true}));
    let run = |tiny: &Tiny| logits(&on_cpu(tiny.write().path(), 8), &tokens(8, 5), 5);
    let want = run(&tiny);
    tiny.tensors.remove("lm_head.weight").unwrap();
    tiny.shards = 3;
    assert!(run(&tiny) == want);
}

#[test]
fn activations_beyond_float16_stay_finite() {
    let mut tiny = Tiny::new();
    tiny.floats("model.embed_tokens.weight".into(), &[VOCABULARY, 128], -1e6, 1e6);
    tiny.floats("model.layers.0.self_attn.v_proj.weight".into(), &[64, 128], -1e5, 1e5);
    let folder = tiny.write();
    let want = logits(
        &load::<PortableBackend>(folder.path(), 16, &options(Isa::best(), 1)).unwrap(),
        &tokens(9, 9),
        9,
    );
    assert!(relative_error(&logits(&on_cpu(folder.path(), 8), &tokens(9, 9), 9), &want) < 0.05);
}

#[test]
fn packed_weights_are_reused_until_they_are_stale_or_damaged() {
    #[derive(Default)]
    struct Packing(bool);
    impl LoadWatcher for Packing {
        fn progress(&mut self, _: f32) -> Result<()> {
            self.0 = true;
            Ok(())
        }
        fn note(&mut self, _: String) {}
    }
    let (mut tiny, cache) = (Tiny::new(), tempfile::tempdir().unwrap());
    let folder = tiny.write();
    let run = || {
        let options =
            LoadOptions { weight_cache: Some(cache.path().into()), ..options(Isa::best(), 2) };
        let config = prompt::ModelConfig::read(folder.path()).unwrap();
        let mut packing = Packing::default();
        let backend = CpuBackend::load(
            Blueprint::read(folder.path(), &config, 4).unwrap(),
            &options,
            &mut packing,
        );
        (logits(&backend.unwrap(), &[1, 2], 2), packing.0)
    };
    let (want, packed) = run();
    assert!(packed);
    assert!(run() == (want.clone(), false));

    let file = fs::read_dir(cache.path()).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&file).unwrap();
    bytes[1000] ^= 1;
    fs::write(&file, bytes).unwrap();
    assert!(run() == (want.clone(), true));

    tiny.floats("lm_head.weight".into(), &[VOCABULARY, 128], -1.0, 1.0);
    fs::copy(
        tiny.write().path().join("model.safetensors"),
        folder.path().join("model.safetensors"),
    )
    .unwrap();
    let (changed, packed) = run();
    assert!(packed && changed != want);
    assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 1);
}

#[test]
fn a_faulty_checkpoint_is_refused_by_name() {
    let refusal = |folder: &Path| {
        load::<CpuBackend>(folder, 8, &options(Isa::best(), 1)).err().unwrap().to_string()
    };
    let mut tiny = Tiny::new();
    let folder = tiny.write();
    let file =
        fs::OpenOptions::new().write(true).open(folder.path().join("model.safetensors")).unwrap();
    for len in [500_000, 100, 0] {
        file.set_len(len).unwrap();
        assert!(
            refusal(folder.path()).contains("model.safetensors is damaged: it is truncated"),
            "{len} bytes"
        );
    }
    tiny.floats("lm_head.weight".into(), &[7, 128], 0.0, 1.0);
    assert!(refusal(tiny.write().path()).contains("lm_head.weight has the shape [7, 128]"));
    tiny.tensors.remove("model.layers.1.mlp.up_proj.weight");
    assert!(refusal(tiny.write().path()).contains("no tensor model.layers.1.mlp.up_proj.weight"));
}
