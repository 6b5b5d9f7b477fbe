//! Whatever is done to a cache, what follows has to equal a cold run.

use std::{fs, sync::atomic::AtomicBool};

use kernels::Isa;
use prompt::{KEPT_STEPS, KEPT_TURNS};

use super::{
    cpu::CpuBackend,
    portable::PortableBackend,
    tests::{logits, on_cpu, relative_error, vector},
    *,
};
use crate::testing::{Tiny, VOCABULARY, families, load, options, tokens};

/// One model for each way of remembering: plain, a ring, a ring that layers share, and two kinds of state.
const KINDS: [&str; 5] = ["llama", "gpt_oss", "gemma4", "qwen3_5", "lfm2"];

/// Feeds what `cache` lacks of `tokens` as a prompt, and gives the last logits.
fn prefill<B: Backend>(backend: &B, cache: &mut Cache<B::Kv>, tokens: &[u32]) -> Vec<f32> {
    loop {
        let count = cache.plan_prefill(tokens.len(), 200);
        let last = step(backend, cache, tokens, count);
        if cache.checkpoint().position() == tokens.len() {
            return last;
        }
    }
}

fn step<B: Backend>(
    backend: &B,
    cache: &mut Cache<B::Kv>,
    tokens: &[u32],
    count: usize,
) -> Vec<f32> {
    let tokens = vector(&tokens[cache.checkpoint().position()..][..count]);
    let feed = Feed { cache, tokens, wanted: count - 1..count };
    backend.forward(&mut [feed], &StepOptions::default()).unwrap().try_to_vec().unwrap()
}

fn cold<B: Backend>(backend: &B, tokens: &[u32]) -> Vec<f32> {
    prefill(backend, &mut backend.new_cache(), tokens)
}

/// Sequences grow, decode, fail halfway, go back and branch, at random.
fn wander<B: Backend>(backend: &B, name: &str, moves: u64, tolerance: f32) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut sequences = vec![(backend.new_cache(), tokens(1, 700))];
    for seed in 0..moves {
        let index = random.usize(..sequences.len());
        let (cache, known) = &mut sequences[index];
        let (got, want) = (prefill(backend, cache, known), cold(backend, known));
        assert!(relative_error(&got, &want) <= tolerance, "{name}, move {seed}");
        for token in tokens(seed, random.usize(..5)) {
            known.push(token);
            step(backend, cache, known, 1);
        }
        if random.bool() {
            let throw = |_| mlx_bridge::drill::try_throw("halfway");
            let (mark, feed) = (
                cache.checkpoint(),
                Feed { cache: &mut *cache, tokens: vector(&[1, 2]), wanted: 0..1 },
            );
            assert!(
                backend
                    .forward(
                        &mut [feed],
                        &StepOptions { interrupt: None, after_layer: Some(&throw) }
                    )
                    .is_err()
            );
            cache.rollback(mark);
            assert!(cache.lengths().all(|len| len == known.len()), "{name}");
        }
        let back = random.choice([0, 1, 2, 9, 40, 300, 600]).unwrap();
        let kept = known.len().saturating_sub(back).min(900);
        let edited =
            [&known[..kept], &tokens(100 + seed, random.choice([1, 30, 400]).unwrap())].concat();
        if random.u8(..3) == 0 {
            let branch = backend.share(cache, cache.checkpoint_within(kept)).unwrap();
            known.push(0);
            sequences.push((branch, edited));
        } else {
            cache.rollback(cache.checkpoint_within(kept));
            assert!(cache.kept.len() <= KEPT_TURNS + KEPT_STEPS + 1, "{name}");
            *known = edited;
        }
    }
}

#[test]
fn any_history_of_a_cache_equals_a_cold_run() {
    for name in KINDS {
        let folder = Tiny::family(name).write();
        wander(&on_cpu(folder.path(), 8), name, 40, 0.0);
        let portable: PortableBackend = load(folder.path(), 16, &options(Isa::best(), 1)).unwrap();
        wander(
            &portable,
            name,
            4,
            if mlx_bridge::runtime::try_has_gpu().unwrap() { 0.04 } else { 1e-4 },
        );
    }
}

#[test]
fn every_family_is_exact_whatever_the_chunks() {
    let tokens = tokens(2, 270);
    for (name, tiny) in families() {
        let backend = on_cpu(tiny.write().path(), 4);
        let want = logits(&backend, &tokens, tokens.len());
        assert!(logits(&backend, &tokens, 7) == want, "{name}");
        assert!(cold(&backend, &tokens) == want[want.len() - VOCABULARY..], "{name}");
    }
}

/// A prompt of 700 tokens and a reply of 600, which is more than a ring keeps.
fn long_turn(backend: &CpuBackend) -> (Cache<<CpuBackend as Backend>::Kv>, Vec<u32>) {
    let (mut cache, chat) = (backend.new_cache(), tokens(3, 1300));
    prefill(backend, &mut cache, &chat[..700]);
    for _ in 0..150 {
        step(backend, &mut cache, &chat, 4);
    }
    (cache, chat)
}

#[test]
fn the_next_turn_goes_on_from_the_reply_or_from_its_prompt_in_memory_and_from_disk() {
    for name in KINDS {
        let (backend, folder) =
            (on_cpu(Tiny::family(name).write().path(), 8), tempfile::tempdir().unwrap());
        let (file, (cache, chat)) = (folder.path().join("chat"), long_turn(&backend));
        backend.save(&cache, &chat, &file).unwrap();
        // As it is, or with the reply and the end of its prompt rewritten.
        for kept in [1300, 696] {
            let next = [&chat[..kept], &tokens(4, 30)].concat();
            let mut restored = backend.new_cache();
            backend.restore(&mut restored, &next[..next.len() - 1], &file, &AtomicBool::new(false));
            for mut cache in
                [backend.share(&cache, cache.checkpoint_within(kept)).unwrap(), restored]
            {
                let held = cache.checkpoint().position();
                assert!((kept - 24..=kept).contains(&held), "{name} holds {held} of {kept}");
                assert!(
                    prefill(&backend, &mut cache, &next) == cold(&backend, &next),
                    "{name}, {kept}"
                );
            }
        }
    }
}

#[test]
fn a_damaged_file_costs_only_time() {
    for name in KINDS {
        let (backend, folder) =
            (on_cpu(Tiny::family(name).write().path(), 8), tempfile::tempdir().unwrap());
        let (file, (cache, chat)) = (folder.path().join("chat"), long_turn(&backend));
        backend.save(&cache, &chat, &file).unwrap();
        let (whole, next) = (fs::read(&file).unwrap(), [&chat[..], &[5]].concat());
        let want = cold(&backend, &next);
        for thousandth in [0, 500, 950, 990, 999] {
            let (at, mut flipped) = (whole.len() * thousandth / 1000, whole.clone());
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &whole[..at]] {
                fs::write(&file, damaged).unwrap();
                let mut restored = backend.new_cache();
                backend.restore(&mut restored, &chat, &file, &AtomicBool::new(false));
                assert!(prefill(&backend, &mut restored, &next) == want, "{name}, byte {at}");
            }
        }
    }
}

#[test]
fn a_ring_lets_go_of_what_no_window_reaches() {
    let backend = on_cpu(Tiny::family("gemma3").write().path(), 8);
    let (cache, chat) = long_turn(&backend);
    assert_eq!((cache.ring_start, cache.passing.ring.dropped), (1024, 4));
    assert_eq!(cache.checkpoint_within(chat.len() - 256).position(), chat.len() - 256);
    assert_eq!(cache.checkpoint_within(900).position(), 700);
}

#[test]
#[cfg(target_os = "linux")]
fn compiling_kernels_runs_each_size_of_step_and_shows_progress() {
    struct Shown(Vec<f32>);
    impl LoadWatcher for Shown {
        fn progress(&mut self, fraction: f32) -> Result<()> {
            self.0.push(fraction);
            Ok(())
        }
        fn note(&mut self, _: String) {}
    }
    let backend: PortableBackend =
        load(Tiny::family("llama").write().path(), 16, &options(Isa::best(), 1)).unwrap();
    let mut watcher = Shown(Vec::new());
    backend.compile_kernels(&mut watcher).unwrap();
    let Shown(shown) = watcher;
    // 1 to 8 rows, then 16 to 512 in powers of two.
    assert!(shown.len() == 14 && shown.is_sorted() && shown[13] < 1.0, "{shown:?}");
}
