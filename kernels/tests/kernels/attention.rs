use std::ops::Range;

use kernels::{Cpu, Heads, PAGE, Rotation, Span};
use memmap2::MmapMut;

use crate::{cpus, relative_error, values};

/// More than two pages.
const TOKENS: usize = 531;

fn frequencies(heads: Heads) -> Vec<f32> {
    (0..heads.size / 2).map(|pair| 1e4f32.powf(-2.0 * pair as f32 / heads.size as f32)).collect()
}

fn width(heads: Heads) -> usize {
    (heads.query + 2 * heads.kv) * heads.size
}

fn empty(heads: Heads) -> MmapMut {
    MmapMut::map_anon(TOKENS.div_ceil(PAGE) * heads.page_bytes()).unwrap()
}

fn run(
    cpu: &mut Cpu,
    heads: Heads,
    store: &mut [u8],
    qkv: &[f32],
    positions: Range<usize>,
) -> Vec<f32> {
    let mut out = vec![f32::NAN; positions.len() * heads.query * heads.size];
    let mut span = Span {
        pages: store.chunks_mut(heads.page_bytes()).collect(),
        rows: 0..positions.len(),
        position: positions.start,
    };
    let rotation = Rotation::new(&frequencies(heads), positions.clone());
    cpu.attention(heads, &rotation, &mut span, &qkv[positions.start * width(heads)..], &mut out);
    out
}

fn slow(heads: Heads, qkv: &[f32]) -> Vec<f32> {
    let mut qkv = qkv.to_vec();
    for (position, row) in qkv.chunks_mut(width(heads)).enumerate() {
        for head in row.chunks_mut(heads.size).take(heads.query + heads.kv) {
            for (i, frequency) in frequencies(heads).into_iter().enumerate() {
                let ((sin, cos), twin) =
                    ((position as f32 * frequency).sin_cos(), i + heads.size / 2);
                (head[i], head[twin]) =
                    (head[i] * cos - head[twin] * sin, head[i] * sin + head[twin] * cos);
            }
        }
    }
    let head = |position: usize, index: usize| {
        &qkv[position * width(heads) + index * heads.size..][..heads.size]
    };
    let mut out = Vec::new();
    for position in 0..qkv.len() / width(heads) {
        for query in 0..heads.query {
            let key = heads.query + query / (heads.query / heads.kv);
            let dot = |at| {
                head(position, query).iter().zip(head(at, key)).map(|(q, k)| q * k).sum::<f32>()
            };
            let weights: Vec<f32> =
                (0..=position).map(|at| (dot(at) / (heads.size as f32).sqrt()).exp()).collect();
            let mix = |i: usize| {
                (0..=position).map(|at| weights[at] * head(at, key + heads.kv)[i]).sum::<f32>()
            };
            out.extend((0..heads.size).map(|i| mix(i) / weights.iter().sum::<f32>()));
        }
    }
    out
}

#[test]
fn attention_matches_the_slow_one_however_it_is_split() {
    for (query, kv, size, spread) in
        [(6, 2, 64, 3.0), (2, 2, 48, 0.1), (5, 1, 16, 1.0), (1, 1, 256, 2.0)]
    {
        let heads = Heads { query, kv, size };
        let qkv: Vec<f32> =
            values(1, TOKENS * width(heads)).iter().map(|value| value * spread).collect();
        let want = slow(heads, &qkv);
        for ((isa, mut cpu), (_, mut single)) in cpus(3).zip(cpus(1)) {
            let whole = run(&mut cpu, heads, &mut empty(heads), &qkv, 0..TOKENS);
            let error = relative_error(&whole, &want);
            assert!(error < 0.0005, "{isa} {heads:?}: {error}");
            for chunk in [1, 2, 7, 100] {
                let mut store = empty(heads);
                let chunks =
                    (0..TOKENS).step_by(chunk).map(|start| start..TOKENS.min(start + chunk));
                let split: Vec<f32> =
                    chunks.flat_map(|at| run(&mut single, heads, &mut store, &qkv, at)).collect();
                assert!(split == whole, "{isa} {heads:?}, chunks of {chunk}");
            }
        }
    }
}

#[test]
fn positions_that_were_rolled_back_leave_no_trace() {
    let heads = Heads { query: 2, kv: 1, size: 32 };
    let qkv = values(2, 300 * width(heads));
    for (isa, mut cpu) in cpus(2) {
        let mut store = empty(heads);
        let want = run(&mut cpu, heads, &mut store, &qkv, 0..300).split_off(21 * 64);
        let spoilt = run(&mut cpu, heads, &mut store, &vec![f32::NAN; qkv.len()], 21..300);
        assert!(spoilt.iter().all(|value| value.is_nan()), "{isa}");
        let again: Vec<f32> =
            (21..300).flat_map(|at| run(&mut cpu, heads, &mut store, &qkv, at..at + 1)).collect();
        assert!(again == want, "{isa}");
    }
}

#[test]
fn equal_weights_on_huge_values_do_not_overflow() {
    let heads = Heads { query: 1, kv: 1, size: 16 };
    let row = [[0.0; 16], [1e6; 16], [-1e6; 16]];
    for (isa, mut cpu) in cpus(1) {
        let got =
            run(&mut cpu, heads, &mut empty(heads), &row.as_flattened().repeat(TOKENS), 0..TOKENS);
        assert!(relative_error(&got, &vec![-1e6; got.len()]) < 1e-3, "{isa}");
    }
}
