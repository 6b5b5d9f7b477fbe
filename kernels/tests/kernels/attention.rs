use std::ops::Range;

use kernels::{Attention, Cpu, Heads, Norm, PAGE, Rotation, Rows, Span};
use memmap2::MmapMut;

use crate::{cpus, relative_error, values};

/// More than two pages.
const TOKENS: usize = 531;
/// Eight pairs turn, which is all of the smallest head.
const FREQUENCIES: [f32; 8] = [1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0];
const MAGNITUDE: f32 = 1.1;

fn query_gain(position: usize) -> f32 {
    1.0 + position as f32 / 1000.0
}

fn query_width(layer: &Attention<'_>) -> usize {
    (layer.heads.query * layer.heads.size) << usize::from(layer.gated)
}

fn width(layer: &Attention<'_>) -> usize {
    query_width(layer) + 2 * layer.heads.kv * layer.heads.size
}

fn empty(heads: Heads) -> MmapMut {
    MmapMut::map_anon(TOKENS.div_ceil(PAGE) * heads.page_bytes()).unwrap()
}

fn run(
    cpu: &mut Cpu,
    layer: &Attention<'_>,
    store: &mut [u8],
    qkv: &[f32],
    positions: Range<usize>,
) -> Vec<f32> {
    let heads = layer.heads;
    let mut out = vec![f32::NAN; positions.len() * heads.query * heads.size];
    let dropped_pages = (positions.start + 1).saturating_sub(layer.window) / PAGE;
    let mut attend = |layer: &Attention<'_>, queries, appended| {
        let pages = store.chunks_mut(heads.page_bytes()).skip(dropped_pages).collect();
        let span =
            Span { pages, dropped_pages, rows: 0..positions.len(), position: positions.start };
        cpu.attention(layer, vec![span], queries, appended, &mut out);
    };
    let rotation =
        Rotation::new(&FREQUENCIES, MAGNITUDE, positions.clone().map(|at| (at, query_gain(at))));
    let layer = Attention { rotation: Some(&rotation), ..*layer };
    let (qkv, keys) =
        (Rows::whole(qkv, width(&layer)).skip(positions.start), heads.kv * heads.size);
    let appended = [0, keys].map(|start| qkv.columns(query_width(&layer) + start, keys));
    if layer.fixed_length.is_some() {
        attend(&layer, None, Some(appended));
        attend(&layer, Some(qkv), None);
    } else {
        attend(&layer, Some(qkv), Some(appended));
    }
    out
}

fn slow(layer: &Attention<'_>, qkv: &[f32]) -> Vec<f32> {
    let Heads { query: queries, kv, size } = layer.heads;
    let at = |position: usize, start: usize| &qkv[position * width(layer) + start..][..size];
    let shaped = |kind: usize, position: usize, start: usize| {
        let mut head = at(position, start).to_vec();
        if let Some(Norm { weight, eps }) = layer.norms[kind] {
            let root = (head.iter().map(|x| x * x).sum::<f32>() / size as f32 + eps).sqrt();
            head.iter_mut().zip(weight).for_each(|(x, weight)| *x *= weight / root);
        }
        for (i, frequency) in FREQUENCIES.into_iter().enumerate().filter(|_| kind < 2) {
            let (sin, cos) = (position as f32 * frequency).sin_cos();
            let (x, y) = (head[i] * MAGNITUDE, head[i + 8] * MAGNITUDE);
            (head[i], head[i + 8]) = (x * cos - y * sin, x * sin + y * cos);
        }
        head
    };
    let mut out = vec![0.0; TOKENS * queries * size];
    for head in 0..queries {
        let (own, key) = (
            head * query_width(layer) / queries,
            query_width(layer) + head / (queries / kv) * size,
        );
        let [keys, values] = [(1, key), (2, key + kv * size)]
            .map(|(kind, start)| (0..TOKENS).map(|at| shaped(kind, at, start)).collect::<Vec<_>>());
        for position in 0..TOKENS {
            let query = shaped(0, position, own);
            let causal = (position + 1).saturating_sub(layer.window)..position + 1;
            let mut total = layer.sinks.map_or(0.0, |sinks| sinks[head].exp());
            let out = &mut out[(position * queries + head) * size..][..size];
            for seen in layer.fixed_length.map_or(causal, |length| 0..length) {
                let dot: f32 = query.iter().zip(&keys[seen]).map(|(q, k)| q * k).sum();
                let weight = (dot * layer.scale * query_gain(position)).exp();
                out.iter_mut().zip(&values[seen]).for_each(|(out, value)| *out += weight * value);
                total += weight;
            }
            for (out, gate) in out.iter_mut().zip(at(position, own + size)) {
                *out /= total * if layer.gated { 1.0 + (-gate).exp() } else { 1.0 };
            }
        }
    }
    out
}

#[test]
fn attention_matches_the_slow_one_however_it_is_split() {
    let plain = |query, kv, size| Attention::new(Heads { query, kv, size });
    let (weights, sinks) = (values(3, 96), [3.0, -1.0, 0.5, 6.0]);
    let norms = [0, 32, 64].map(|start| Some(Norm { weight: &weights[start..][..32], eps: 0.1 }));
    for (case, (layer, spread)) in [
        (plain(6, 2, 64), 2.5),
        (plain(2, 2, 48), 0.1),
        (Attention { window: 5, ..plain(5, 1, 16) }, 1.0),
        (Attention { window: 270, ..plain(1, 1, 512) }, 2.0),
        (
            Attention {
                window: 100,
                scale: 0.7,
                norms,
                sinks: Some(&sinks),
                gated: true,
                ..plain(4, 2, 32)
            },
            1.0,
        ),
        (Attention { fixed_length: Some(TOKENS), ..plain(2, 1, 16) }, 2.0),
    ]
    .into_iter()
    .enumerate()
    {
        let qkv: Vec<f32> =
            values(1, TOKENS * width(&layer)).iter().map(|value| value * spread).collect();
        let want = slow(&layer, &qkv);
        for ((isa, mut cpu), (_, mut single)) in cpus(3).zip(cpus(1)) {
            let whole = run(&mut cpu, &layer, &mut empty(layer.heads), &qkv, 0..TOKENS);
            let error = relative_error(&whole, &want);
            assert!(error < 0.0005, "{isa}, case {case}: {error}");
            for chunk in [1, 2, 7, 100].into_iter().filter(|_| layer.fixed_length.is_none()) {
                let mut store = empty(layer.heads);
                let chunks =
                    (0..TOKENS).step_by(chunk).map(|start| start..TOKENS.min(start + chunk));
                let split: Vec<f32> =
                    chunks.flat_map(|at| run(&mut single, &layer, &mut store, &qkv, at)).collect();
                assert!(split == whole, "{isa}, case {case}, chunks of {chunk}");
            }
        }
    }
}

#[test]
fn sequences_in_one_call_get_what_each_gets_alone() {
    let layer = Attention::new(Heads { query: 4, kv: 2, size: 32 });
    let (heads, qkv) = (layer.heads, values(4, TOKENS * width(&layer)));
    // The second crosses into a new page, and so takes two rounds.
    let steps = [7..8, 250..290, 530..531, 0..3];
    let positions = || steps.iter().cloned().flatten();
    let rotation =
        Rotation::new(&FREQUENCIES, MAGNITUDE, positions().map(|at| (at, query_gain(at))));
    let fed: Vec<f32> =
        positions().flat_map(|at| &qkv[at * width(&layer)..][..width(&layer)]).copied().collect();
    let fed = Rows::whole(&fed, width(&layer));
    for (isa, mut cpu) in cpus(3) {
        let (mut stores, mut want, mut spans) =
            (steps.each_ref().map(|_| empty(heads)), Vec::new(), Vec::new());
        let mut row = 0;
        for (store, step) in stores.iter_mut().zip(&steps) {
            run(&mut cpu, &layer, store, &qkv, 0..step.start);
            want.extend(
                run(&mut cpu, &layer, &mut empty(heads), &qkv, 0..step.end)
                    .drain(step.start * 128..),
            );
            let pages = store.chunks_mut(heads.page_bytes()).collect();
            spans.push(Span {
                pages,
                dropped_pages: 0,
                rows: row..row + step.len(),
                position: step.start,
            });
            row += step.len();
        }
        let (mut got, appended) =
            (vec![f32::NAN; want.len()], [128, 192].map(|start| fed.columns(start, 64)));
        let layer = Attention { rotation: Some(&rotation), ..layer };
        cpu.attention(&layer, spans, Some(fed), Some(appended), &mut got);
        assert!(got == want, "{isa}");
    }
}

#[test]
fn positions_that_were_rolled_back_leave_no_trace() {
    let heads = Heads { query: 2, kv: 1, size: 32 };
    let qkv = values(2, 300 * width(&Attention::new(heads)));
    for (isa, mut cpu) in cpus(2) {
        let mut store = empty(heads);
        let want =
            run(&mut cpu, &Attention::new(heads), &mut store, &qkv, 0..300).split_off(21 * 64);
        let spoilt =
            run(&mut cpu, &Attention::new(heads), &mut store, &vec![f32::NAN; qkv.len()], 21..300);
        assert!(spoilt.iter().all(|value| value.is_nan()), "{isa}");
        let again: Vec<f32> = (21..300)
            .flat_map(|at| run(&mut cpu, &Attention::new(heads), &mut store, &qkv, at..at + 1))
            .collect();
        assert!(again == want, "{isa}");
    }
}

#[test]
fn equal_weights_on_huge_values_do_not_overflow() {
    let heads = Heads { query: 1, kv: 1, size: 16 };
    let row = [[0.0; 16], [1e6; 16], [-1e6; 16]];
    for (isa, mut cpu) in cpus(1) {
        let got = run(
            &mut cpu,
            &Attention::new(heads),
            &mut empty(heads),
            &row.as_flattened().repeat(TOKENS),
            0..TOKENS,
        );
        assert!(relative_error(&got, &vec![-1e6; got.len()]) < 1e-3, "{isa}");
    }
}
