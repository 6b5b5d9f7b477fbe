//! Row-wise operations, experts and the recurrent layers.

use bytemuck::cast_slice;
use kernels::{
    Buffer, Convolution, Cpu, DeltaRule, Experts, Float, Floats, Format, Gating, Layout, Linear,
    Norm, Rows, Rowwise, Source, State, Stored,
};

use crate::{cpus, relative_error, values};

const TOKENS: usize = 11;

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn rowwise_operations_match_their_formulas() {
    const WIDTH: usize = 48;
    let large = |seed| values(seed, TOKENS * WIDTH).iter().map(|x| x * 9.0).collect::<Vec<_>>();
    let (x, gates, residual, weight) =
        (large(1), large(2), values(3, TOKENS * WIDTH), values(4, 16));
    let (all, first) = (Rows::whole(&gates, WIDTH), Rows::whole(&gates, WIDTH).columns(0, 1));
    let gelu = |x: f32| 0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044715 * x.powi(3))).tanh());
    let root = |run: &[f32]| (dot(run, run) / 16.0 + 0.5).sqrt();
    let cases: [(Rowwise<'_>, &dyn Fn(usize) -> f32); 8] = [
        (Rowwise::Norm(Norm { weight: &weight, eps: 0.5 }), &|i| {
            x[i] * weight[i % 16] / root(&x[i - i % 16..][..16])
        }),
        (Rowwise::Scale(0.3), &|i| x[i] * 0.3),
        (Rowwise::SoftCap(4.0), &|i| 4.0 * (x[i] / 4.0).tanh()),
        (Rowwise::Gate(Gating::Plain, all), &|i| x[i] * gates[i]),
        (Rowwise::Gate(Gating::Sigmoid, first), &|i| x[i] * sigmoid(gates[i - i % WIDTH])),
        (Rowwise::Gate(Gating::Silu, all), &|i| x[i] * gates[i] * sigmoid(gates[i])),
        (Rowwise::Gate(Gating::Gelu, all), &|i| x[i] * gelu(gates[i])),
        (Rowwise::Gate(Gating::Clamped { steepness: 1.7, limit: 7.0 }, all), &|i| {
            (x[i].clamp(-7.0, 7.0) + 1.0) * gates[i].min(7.0) * sigmoid(1.7 * gates[i].min(7.0))
        }),
    ];
    for (isa, mut cpu) in cpus(2) {
        for (case, (op, formula)) in cases.into_iter().enumerate() {
            let want: Vec<f32> = (0..x.len()).map(|i| formula(i) + residual[i]).collect();
            let mut got = vec![f32::NAN; x.len()];
            cpu.rowwise(op, Rows::whole(&x, WIDTH), Some(&residual), &mut got);
            assert!(relative_error(&got, &want) < 1e-5, "{isa}, case {case}");
        }
    }
}

#[test]
fn experts_give_the_weighted_sum_of_the_chosen_ones() {
    const WIDTH: usize = 32;
    const COUNT: usize = 5;
    let (x, scores, gains) =
        (values(1, TOKENS * WIDTH), values(2, TOKENS * COUNT), values(3, COUNT));
    let layouts = [true, false].map(|gated| Layout {
        format: Format::Float(Float::F32),
        inputs: WIDTH,
        outputs: WIDTH,
        gated,
    });
    for ((isa, mut cpu), renormalized) in
        cpus(2).chain(cpus(1)).zip([true, false].into_iter().cycle())
    {
        let mut pack = |seed: usize, layout: Layout| {
            let rows = WIDTH << usize::from(layout.gated);
            let (weights, mut packed) =
                (values(seed as u64, rows * WIDTH), vec![0; layout.bytes()]);
            let stored = Stored::Float(Floats { kind: Float::F32, bytes: cast_slice(&weights) });
            cpu.pack(&layout, &[Source { rows, inputs: WIDTH, step: 1, stored }], &mut packed);
            packed
        };
        let packed: Vec<_> =
            (0..COUNT).map(|expert| layouts.map(|layout| pack(10 + expert, layout))).collect();
        let layers = |expert: usize| [0, 1].map(|i| Linear::new(layouts[i], &packed[expert][i]));

        let mut want = x.clone();
        for (token, scores) in scores.chunks(COUNT).enumerate() {
            let mut ranked: Vec<usize> = (0..COUNT).collect();
            ranked.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            let total: f32 = ranked[..if renormalized { 2 } else { COUNT }]
                .iter()
                .map(|&e| scores[e].exp())
                .sum();
            for &expert in &ranked[..2] {
                let (mut inner, mut result) = ([0.0; WIDTH], [0.0; WIDTH]);
                cpu.linear(&layers(expert)[0], &x[token * WIDTH..][..WIDTH], &mut inner);
                cpu.linear(&layers(expert)[1], &inner, &mut result);
                for (want, value) in want[token * WIDTH..].iter_mut().zip(result) {
                    *want += value * gains[expert] * scores[expert].exp() / total;
                }
            }
        }
        let experts = Experts {
            layers: &layers,
            chosen: 2,
            renormalized,
            gains: Some(&gains),
            residual: Some(&x),
        };
        let mut got = vec![f32::NAN; x.len()];
        cpu.experts(&experts, Rows::whole(&scores, COUNT), Rows::whole(&x, WIDTH), &mut got);
        assert!(relative_error(&got, &want) < 1e-5, "{isa}");
    }
}

/// `step` is given its first token. Every split has to give exactly the same.
fn check_recurrent(
    state_len: usize,
    want: &[f32],
    step: impl Fn(&mut Cpu, State<'_>, usize, &mut [f32]),
) {
    let width = want.len() / TOKENS;
    for (isa, mut cpu) in cpus(3) {
        let results = [TOKENS, 1, 2, 5].map(|chunk| {
            let (mut state, mut got) = (vec![0.0; state_len], vec![f32::NAN; want.len()]);
            for (index, out) in got.chunks_mut(chunk * width).enumerate() {
                let mut aligned = Buffer::default();
                let new = aligned.reuse(state_len);
                new.fill(f32::NAN);
                step(&mut cpu, State { old: &state, new }, index * chunk, out);
                state.copy_from_slice(aligned.values());
            }
            got
        });
        assert!(relative_error(&results[0], want) < 1e-5, "{isa}");
        assert!(results.iter().all(|result| *result == results[0]), "{isa}");
    }
}

#[test]
fn the_convolution_carries_its_inputs_from_step_to_step() {
    const CHANNELS: usize = 32;
    let (x, weight, bias) =
        (values(1, TOKENS * CHANNELS), values(2, 4 * CHANNELS), values(3, CHANNELS));
    let output = |i: usize| {
        let term =
            |back: usize| x[i - back * CHANNELS] * weight[(3 - back) * CHANNELS + i % CHANNELS];
        let sum = bias[i % CHANNELS] + (0..=3.min(i / CHANNELS)).map(term).sum::<f32>();
        sum * sigmoid(sum)
    };
    let layer = Convolution { weight: &weight, bias: Some(&bias), activated: true };
    check_recurrent(
        3 * CHANNELS,
        &(0..x.len()).map(output).collect::<Vec<_>>(),
        |cpu, state, first, out| {
            cpu.convolution(layer, state, Rows::whole(&x, CHANNELS).skip(first), out);
        },
    );
}

#[test]
fn the_delta_rule_matches_the_slow_one() {
    let (heads, key_heads, key_size, value_size) = (4, 2, 16, 32);
    let width = 2 * key_heads * key_size + heads * value_size;
    let (qkv, controls) = (values(1, TOKENS * width), values(2, TOKENS * 2 * heads));
    let (rates, biases) = (values(3, heads), values(4, heads));
    let (mut memory, mut want) = (vec![vec![0.0; key_size]; heads * value_size], Vec::new());
    for (row, controls) in qkv.chunks(width).zip(controls.chunks(2 * heads)) {
        for (column, memory) in memory.iter_mut().enumerate() {
            let head = column / value_size;
            let [query, key] = [0, key_heads].map(|first| {
                let raw = &row[(first + head / 2) * key_size..][..key_size];
                raw.iter().map(|x| x / dot(raw, raw).sqrt()).collect::<Vec<_>>()
            });
            let decay =
                (-rates[head].exp() * (controls[heads + head] + biases[head]).exp().ln_1p()).exp();
            memory.iter_mut().for_each(|x| *x *= decay);
            let change = (row[2 * key_heads * key_size + column] - dot(memory, &key))
                * sigmoid(controls[head]);
            memory.iter_mut().zip(&key).for_each(|(x, key)| *x += change * key);
            want.push(dot(memory, &query) / 4.0);
        }
    }
    let layer = DeltaRule {
        key_heads,
        key_size,
        value_size,
        log_decay_rates: &rates,
        step_biases: &biases,
    };
    check_recurrent(heads * value_size * key_size, &want, |cpu, state, first, out| {
        let controls = Rows::whole(&controls, 2 * heads).skip(first);
        cpu.delta_rule(layer, state, Rows::whole(&qkv, width).skip(first), controls, out);
    });
}
