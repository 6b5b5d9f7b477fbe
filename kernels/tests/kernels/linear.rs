use bytemuck::cast_slice;
use kernels::{Cpu, Float, Floats, Format, Layout, Linear, Norm, Source, Stored};

use crate::{coarseness, cpus, relative_error, values};

const INPUTS: usize = 256;

fn formats() -> Vec<Format> {
    let affine = |(bits, group, scales)| Format::Affine { bits, group, scales };
    let affines =
        [(4, 32, Float::F32), (4, 64, Float::Bf16), (4, 128, Float::F16), (8, 64, Float::Bf16)];
    [Float::Bf16, Float::F16, Float::F32]
        .map(Format::Float)
        .into_iter()
        .chain(affines.map(affine))
        .collect()
}

fn float_source(weights: &[f32]) -> Source<'_> {
    let stored = Stored::Float(Floats { kind: Float::F32, bytes: cast_slice(weights) });
    Source { rows: weights.len() / INPUTS, inputs: INPUTS, step: 1, stored }
}

fn pack(cpu: &mut Cpu, layout: &Layout, sources: &[Source<'_>]) -> Vec<u8> {
    let mut packed = vec![0; layout.bytes()];
    cpu.pack(layout, sources, &mut packed);
    packed
}

/// The values that `source` has once it is packed in `format`.
fn round_trip(cpu: &mut Cpu, format: Format, source: Source<'_>) -> Vec<f32> {
    let layout = Layout { format, inputs: INPUTS, outputs: source.rows, gated: false };
    let packed = pack(cpu, &layout, &[source]);
    let mut rows = vec![0.0; source.rows * INPUTS];
    rows.chunks_mut(INPUTS)
        .enumerate()
        .for_each(|(row, values)| layout.unpack_row(&packed, row, values));
    rows
}

fn run(cpu: &mut Cpu, layer: &Linear<'_>, x: &[f32]) -> Vec<f32> {
    let mut out = vec![f32::NAN; x.len() / INPUTS * layer.layout.outputs];
    cpu.linear(layer, x, &mut out);
    out
}

fn slow(layer: &Linear<'_>, weights: &[f32], x: &[f32]) -> Vec<f32> {
    let mut out = Vec::new();
    for token in x.chunks(INPUTS) {
        let mut token = token.to_vec();
        if let Some(Norm { weight, eps }) = layer.norm {
            let size =
                (token.iter().map(|value| value * value).sum::<f32>() / INPUTS as f32 + eps).sqrt();
            token.iter_mut().zip(weight).for_each(|(value, weight)| *value *= weight / size);
        }
        let row = |row: usize| {
            let dot: f32 = weights[row * INPUTS..]
                .iter()
                .zip(&token)
                .map(|(weight, value)| weight * value)
                .sum();
            dot + layer.bias.map_or(0.0, |bias| bias[row])
        };
        let outputs = layer.layout.outputs;
        for i in 0..outputs {
            let value = if layer.layout.gated {
                row(i) / (1.0 + (-row(i)).exp()) * row(outputs + i)
            } else {
                row(i)
            };
            out.push(value + layer.residual.map_or(0.0, |residual| residual[out.len()]));
        }
    }
    out
}

#[test]
fn packing_keeps_each_weight_within_half_a_step() {
    let weights = values(1, 37 * INPUTS);
    for (isa, mut cpu) in cpus(2) {
        for format in formats() {
            let slack = match format {
                Format::Float(Float::F32) => 0.0,
                Format::Float(_) | Format::Micro(_) => 1.0 / 512.0,
                // A search may cut off a little more at the ends.
                Format::Affine { bits: 4, .. } => 1.5 / 15.0,
                // The second term is for the rounding of the scale to bfloat16.
                Format::Affine { .. } => 1.0 / 255.0 + 1.0 / 256.0,
            };
            let got = round_trip(&mut cpu, format, float_source(&weights));
            assert!(
                got.iter().zip(&weights).all(|(got, want)| (got - want).abs() <= slack),
                "{isa} {format:?}"
            );
        }
    }
}

#[test]
fn quantizing_for_mlx_gives_the_values_that_packing_does() {
    let weights = values(2, 20 * INPUTS);
    for (isa, mut cpu) in cpus(2) {
        for bits in [4, 8] {
            let format = Format::quantized(bits, INPUTS);
            let want = round_trip(&mut cpu, format, float_source(&weights));
            let quantized = cpu.quantize(&float_source(&weights), bits);
            assert_eq!(
                round_trip(&mut cpu, format, quantized.source()),
                want,
                "{isa}, {bits} bits"
            );
        }
    }
}

#[test]
fn the_search_beats_even_steps_from_least_to_greatest() {
    let bell = |three: &[f32]| three.iter().sum();
    let mut weights: Vec<f32> = values(8, 3 * 100 * INPUTS).chunks(3).map(bell).collect();
    // Groups with one value, and with two.
    weights[..64].fill(0.5);
    weights[64..127].fill(0.0);
    let even = |group: &[f32]| {
        let least = group.iter().copied().fold(f32::MAX, f32::min);
        let step = (group.iter().copied().fold(f32::MIN, f32::max) - least).max(1e-9) / 15.0;
        group
            .iter()
            .map(|value| least + ((value - least) / step).round() * step)
            .collect::<Vec<_>>()
    };
    let even: Vec<f32> = weights.chunks(64).flat_map(even).collect();
    for (isa, mut cpu) in cpus(2) {
        let got = round_trip(&mut cpu, Format::quantized(4, INPUTS), float_source(&weights));
        assert!(relative_error(&got, &weights) < 0.97 * relative_error(&even, &weights), "{isa}");
        assert!(relative_error(&got[..128], &weights[..128]) < 0.005, "{isa}");
    }
}

#[test]
fn a_column_that_stands_out_is_kept_more_exactly() {
    let mut weights = values(9, 100 * INPUTS);
    weights.iter_mut().step_by(INPUTS).for_each(|weight| *weight *= 0.1);
    for (isa, mut cpu) in cpus(2) {
        let got = round_trip(&mut cpu, Format::quantized(4, INPUTS), float_source(&weights));
        let error = |column: usize| -> f32 {
            (column..got.len()).step_by(INPUTS).map(|at| (got[at] - weights[at]).abs()).sum()
        };
        assert!(error(0) < error(1) / 2.0, "{isa}");
    }
}

#[test]
fn bands_in_any_formats_make_one_layer() {
    const ROWS: usize = 3 * 24;
    let (weights, x, gain) = (values(1, ROWS * INPUTS), values(2, 5 * INPUTS), values(3, INPUTS));
    let (bias, residual) = (values(4, ROWS), values(5, 5 * ROWS));
    let formats =
        [Format::quantized(4, INPUTS), Format::Float(Float::F16), Format::quantized(8, INPUTS)];
    let bands = formats.map(|format| Layout { format, inputs: INPUTS, outputs: 24, gated: false });
    for (isa, mut cpu) in cpus(2) {
        let (mut packed, mut kept) = (Vec::new(), Vec::new());
        for (band, rows) in bands.iter().zip(weights.chunks(24 * INPUTS)) {
            packed.extend(pack(&mut cpu, band, &[float_source(rows)]));
            kept.extend(round_trip(&mut cpu, band.format, float_source(rows)));
        }
        for (outputs, gated) in [(ROWS, false), (ROWS / 2, true)] {
            let layer = Linear {
                bands: &bands,
                norm: Some(Norm { weight: &gain, eps: 0.1 }),
                bias: Some(&bias),
                residual: Some(&residual),
                ..Linear::new(Layout { outputs, gated, ..bands[0] }, &packed)
            };
            let error = relative_error(&run(&mut cpu, &layer, &x), &slow(&layer, &kept, &x));
            assert!(error < 0.015, "{isa}, gated {gated}: {error}");
        }
    }
}

#[test]
fn a_fused_layer_matches_the_slow_one_and_each_token_its_own_run() {
    const TOKENS: usize = 15;
    let (x, gain) = (values(3, TOKENS * INPUTS), values(4, INPUTS));
    for ((isa, mut cpu), (_, mut single)) in cpus(3).zip(cpus(1)) {
        for format in formats() {
            for (outputs, gated, fused) in
                [(1, false, false), (53, false, true), (40, true, true), (64, true, false)]
            {
                let rows = if gated { 2 * outputs } else { outputs };
                let (weights, bias, residual) =
                    (values(5, rows * INPUTS), values(6, rows), values(7, TOKENS * outputs));
                let layout = Layout { format, inputs: INPUTS, outputs, gated };
                let (first, second) = weights.split_at(rows / 2 * INPUTS);
                let layer = Linear {
                    layout,
                    bands: &[],
                    packed: &pack(&mut cpu, &layout, &[float_source(first), float_source(second)]),
                    norm: fused.then_some(Norm { weight: &gain, eps: 0.1 }),
                    bias: fused.then_some(&bias),
                    gating: kernels::Gating::Silu,
                    residual: fused.then_some(&residual),
                };
                let got = run(&mut cpu, &layer, &x);
                let kept =
                    [first, second].map(|rows| round_trip(&mut cpu, format, float_source(rows)));
                let want = slow(&layer, &kept.concat(), &x);
                let rounds_inputs = matches!(format, Format::Affine { .. })
                    || (isa == "avx512-bf16" && format == Format::Float(Float::Bf16));
                let error = relative_error(&got, &want);
                assert!(
                    error < if rounds_inputs { 0.015 * coarseness(isa, format) } else { 1e-5 },
                    "{isa} {layout:?}: {error}"
                );
                for tokens in 0..=7 {
                    let fewer = run(&mut single, &layer, &x[..tokens * INPUTS]);
                    assert_eq!(fewer, got[..tokens * outputs], "{isa} {layout:?}, {tokens} tokens");
                }
            }
        }
    }
}

#[test]
fn extreme_codes_do_not_overflow_and_nan_is_not_hidden() {
    let weights: Vec<f32> =
        (0..INPUTS).map(|input| if input % 64 == 0 { 0.0 } else { 1.0 }).collect();
    for (isa, mut cpu) in cpus(1) {
        for format in formats() {
            let layout = Layout { format, inputs: INPUTS, outputs: 1, gated: false };
            let packed = pack(&mut cpu, &layout, &[float_source(&weights)]);
            let layer = Linear::new(layout, &packed);
            for value in [1e6, -1e6] {
                let error =
                    relative_error(&run(&mut cpu, &layer, &[value; INPUTS]), &[252.0 * value]);
                assert!(error < 0.01, "{isa} {format:?}: {error}");
            }
            assert_eq!(run(&mut cpu, &layer, &[0.0; INPUTS]), [0.0]);

            let mut broken = weights.clone();
            broken[5] = f32::NAN;
            assert!(run(&mut cpu, &layer, &broken)[0].is_nan(), "{isa} {format:?}: NaN input");
            let packed = pack(&mut cpu, &layout, &[float_source(&broken)]);
            assert!(
                run(&mut cpu, &Linear { packed: &packed, ..layer }, &weights)[0].is_nan(),
                "{isa} {format:?}"
            );
        }
    }
}
