use kernels::{Curve, FilterShape, Filtering, Scaling, Sweep, Transform, Write};

use crate::{cpus, relative_error, values};

fn slow_curve(curve: Curve<'_>, channel: usize, x: f32) -> f32 {
    let x = f64::from(x);
    let y = match curve {
        Curve::Gelu => {
            let density = |step| (-(x * (f64::from(step) + 0.5) / 400.0).powi(2) / 2.0).exp();
            let area = (0..400).map(density).sum::<f64>() * x / 400.0;
            x * (0.5 + area / std::f64::consts::TAU.sqrt())
        }
        Curve::TanhGelu => 0.5 * x * (1.0 + (0.797_884_56 * (x + 0.044_715 * x.powi(3))).tanh()),
        Curve::Leaky(slope) => x * if x < 0.0 { f64::from(slope) } else { 1.0 },
        Curve::Snake(alphas) => {
            x + (f64::from(alphas[channel]) * x).sin().powi(2) / f64::from(alphas[channel])
        }
    };
    y as f32
}

fn slow_moments(values: impl Iterator<Item = f32> + Clone) -> (f32, f32) {
    let count = values.clone().count() as f64;
    let mean = values.clone().map(f64::from).sum::<f64>() / count;
    (mean as f32, (values.map(|x| (f64::from(x) - mean).powi(2)).sum::<f64>() / count) as f32)
}

fn slow_transform(transform: &Transform<'_>, x: &[f32], width: usize) -> Vec<f32> {
    let mut out = Vec::new();
    for row in x.chunks(width) {
        let (mean, variance) = slow_moments(row.iter().copied());
        for (channel, &(mut x)) in row.iter().enumerate() {
            if let Some(Scaling { layer_norm, gain, shift }) = transform.scaling {
                x = layer_norm.map_or(x, |eps| (x - mean) / (variance + eps).sqrt());
                x = x * gain[channel] + shift[channel];
            }
            out.push(transform.curve.map_or(x, |curve| slow_curve(curve, channel, x)));
        }
    }
    out
}

#[test]
fn each_norm_and_curve_equals_its_formula() {
    for width in [5, 32, 70] {
        let x: Vec<f32> = values(1, 9 * width).iter().map(|x| 7.0 * x + 1.0).collect();
        let (gain, shift, alphas) = (values(2, width), values(3, width), values(4, width));
        let scaling = |layer_norm| Some(Scaling { layer_norm, gain: &gain, shift: &shift });
        for scaling in [None, scaling(None), scaling(Some(1e-5))] {
            for curve in [Curve::Gelu, Curve::TanhGelu, Curve::Leaky(0.2), Curve::Snake(&alphas)] {
                let transform = Transform { scaling, curve: Some(curve) };
                let want = slow_transform(&transform, &x, width);
                for (name, mut cpu) in cpus(2) {
                    let mut got = vec![f32::NAN; x.len()];
                    cpu.transform(&transform, &x, width, &mut got, Write::Over);
                    assert!(relative_error(&got, &want) < 1e-5, "{name}, width {width}");
                }
            }
        }
    }
}

#[test]
fn moments_survive_a_mean_far_from_zero() {
    let (rows, width) = (7000, 22);
    let x: Vec<f32> = values(5, rows * width).iter().map(|x| x + 1000.0).collect();
    for (name, mut cpu) in cpus(3) {
        for (channel, (mean, variance)) in cpu.moments(&x, width).into_iter().enumerate() {
            let want = slow_moments(x.iter().copied().skip(channel).step_by(width));
            assert!((mean - want.0).abs() < 1e-3 && (variance - want.1).abs() < 1e-5, "{name}");
        }
    }
}

#[test]
fn a_convolution_equals_the_slow_one_and_adds_to_what_is_there() {
    for (rows, [outputs, inputs, taps], [stride, dilation, padding]) in [
        (1, [1, 1, 3], [2, 1, 1]),
        (2, [3, 4, 5], [1, 1, 0]),
        (53, [150, 64, 1], [1, 1, 0]),
        (61, [40, 22, 12], [6, 1, 3]),
        (20, [22, 35, 7], [1, 5, 15]),
    ] {
        let (x, weights) = (values(1, rows * inputs), values(2, outputs * inputs * taps));
        let (bias, gain, shift) = (values(3, outputs), values(4, inputs), values(5, inputs));
        let scaling = Some(Scaling { layer_norm: None, gain: &gain, shift: &shift });
        let before = Transform { scaling, curve: Some(Curve::Leaky(0.1)) };
        let input = slow_transform(&before, &x, inputs);
        let mut want = Vec::new();
        let fits = |first: &usize| first + (taps - 1) * dilation < rows + 2 * padding;
        for first in (0..).step_by(stride).take_while(fits) {
            for output in 0..outputs {
                let product = |at: usize| {
                    let row = (first + at % taps * dilation).checked_sub(padding)?;
                    Some(
                        input.get(row * inputs + at / taps)? * weights[output * inputs * taps + at],
                    )
                };
                want.push(1.0 + bias[output] + (0..inputs * taps).filter_map(product).sum::<f32>());
            }
        }
        for (name, mut cpu) in cpus(2) {
            let filter = &cpu.filter(FilterShape { outputs, inputs, taps }, &weights, &bias);
            let layer = Filtering { filter, sweep: Sweep { stride, dilation, padding }, before };
            let mut got = vec![1.0; layer.output_rows(rows) * outputs];
            cpu.convolve(&layer, &x, &mut got, Write::Add);
            assert!(got == want || relative_error(&got, &want) < 2e-4, "{name}, {rows} rows");
        }
    }
}

#[test]
fn an_upsampling_filter_is_a_transposed_convolution() {
    let (rows, outputs, inputs, stride) = (9, 5, 18, 3);
    let (x, weights) = (values(1, rows * inputs), values(2, inputs * outputs * 2 * stride));
    let bias = values(3, outputs);
    let mut want = bias.repeat((rows + 1) * stride);
    for (at, x) in x.iter().enumerate() {
        let weights = &weights[at % inputs * outputs * 2 * stride..][..outputs * 2 * stride];
        for (index, weight) in weights.iter().enumerate() {
            let (output, tap) = (index / (2 * stride), index % (2 * stride));
            want[(at / inputs * stride + tap) * outputs + output] += x * weight;
        }
    }
    for (name, mut cpu) in cpus(2) {
        let shape = FilterShape { outputs, inputs, taps: 2 * stride };
        let filter = &cpu.upsampling_filter(shape, &weights, &bias);
        let sweep = Sweep { stride: 1, dilation: 1, padding: 1 };
        let mut got = vec![0.0; want.len()];
        let layer = Filtering { filter, sweep, before: Transform::default() };
        cpu.convolve(&layer, &x, &mut got, Write::Over);
        assert!(relative_error(&got, &want) < 2e-4, "{name}");
    }
}

#[test]
fn the_largest_products_do_not_overflow_and_nan_is_not_hidden() {
    let inputs = 5120;
    let rows =
        [vec![3.0; inputs], vec![-3.0; inputs], [vec![f32::NAN], vec![1.0; inputs - 1]].concat()];
    for (name, mut cpu) in cpus(1) {
        let filter = &cpu.filter(FilterShape { outputs: 1, inputs, taps: 1 }, &rows[0], &[]);
        let sweep = Sweep { stride: 1, dilation: 1, padding: 0 };
        let layer = Filtering { filter, sweep, before: Transform::default() };
        let mut got = [0.0; 3];
        cpu.convolve(&layer, &rows.concat(), &mut got, Write::Over);
        let most = 9.0 * inputs as f32;
        assert!(relative_error(&got[..2], &[most, -most]) < 2e-3 && got[2].is_nan(), "{name}");
    }
}
