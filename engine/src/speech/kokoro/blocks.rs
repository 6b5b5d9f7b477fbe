//! Kokoro's recurring parts: LSTMs, norms that a style steers, and two kinds of residual block.

use std::f32::consts::FRAC_1_SQRT_2;

use futures_lite::future::yield_now;
use kernels::{Curve, Write};
use speech::kokoro::STYLE;

use super::weights::Weights;
use crate::speech::{
    Loaded,
    layers::{AS_IS, Conv, Dense, Norm, Runner, Signal},
};

pub const NORM_EPS: f32 = 1e-5;
pub const LEAKY: Curve<'static> = Curve::Leaky(0.2);
/// Of each direction of an LSTM.
const STATE: usize = 256;

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

pub fn scaled(factor: f32, width: usize) -> Norm {
    Norm { gain: vec![factor; width], shift: vec![0.0; width], eps: None }
}

/// Forwards and backwards.
pub struct Lstm {
    from_input: Dense,
    from_state: [Dense; 2],
}

impl Lstm {
    pub fn load(w: &mut Weights<'_>, module: &str, inputs: usize) -> Loaded<Self> {
        const GATES: usize = 4 * STATE;
        let node = &format!("{module}/LSTM");
        let (from_input, from_state) = (
            w.onnx.input(node, 1, &[2, GATES, inputs])?,
            w.onnx.input(node, 2, &[2, GATES, STATE])?,
        );
        let biases = w.onnx.input(node, 3, &[2, 2 * GATES])?;
        let bias =
            |direction: usize, part: usize| &biases[(2 * direction + part) * GATES..][..GATES];
        Ok(Self {
            from_input: w.dense(&from_input, inputs, Some([bias(0, 0), bias(1, 0)].concat())),
            from_state: [0, 1].map(|direction| {
                let weights = &from_state[direction * GATES * STATE..][..GATES * STATE];
                w.dense(weights, STATE, Some(bias(direction, 1).to_vec()))
            }),
        })
    }

    pub async fn run(&self, run: &Runner, x: &Signal) -> Signal {
        let (driven, rows) = (run.dense(&self.from_input, &x.values, None), x.rows());
        let mut out = Signal::zeros(rows, 2 * STATE);
        for (direction, driven) in driven.split::<2>().into_iter().enumerate() {
            yield_now().await;
            let (mut state, mut cell) = ([0.0; STATE], [0.0; STATE]);
            for step in 0..rows {
                let row = if direction == 0 { step } else { rows - 1 - step };
                let gates = run.dense(&self.from_state[direction], &state, Some(driven.row(row)));
                let [input, output, forget, candidate] = gates.split().map(|gate| gate.row(0));
                for i in 0..STATE {
                    cell[i] =
                        sigmoid(forget[i]) * cell[i] + sigmoid(input[i]) * candidate[i].tanh();
                    state[i] = sigmoid(output[i]) * cell[i].tanh();
                }
                out.values[(2 * row + direction) * STATE..][..STATE].copy_from_slice(&state);
            }
        }
        out
    }
}

/// A norm whose gain and shift come from half of a style.
pub struct StyledNorm(Dense);

impl StyledNorm {
    pub fn load(w: &mut Weights<'_>, module: &str, width: usize) -> Loaded<Self> {
        let node = &format!("{module}/fc/Gemm");
        let (weights, bias) =
            (w.onnx.input(node, 1, &[2 * width, STYLE / 2])?, w.onnx.input(node, 2, &[2 * width])?);
        Ok(Self(w.dense(&weights, STYLE / 2, Some(bias))))
    }

    /// Normalizes each row over its channels.
    pub fn of_rows(&self, run: &Runner, style: &[f32]) -> Norm {
        let mut gain = run.dense(&self.0, style, None).values;
        let shift = gain.split_off(gain.len() / 2);
        gain.iter_mut().for_each(|gain| *gain += 1.0);
        Norm { gain, shift, eps: Some(NORM_EPS) }
    }

    /// Normalizes each channel of `x` over its rows.
    fn of_channels(&self, run: &Runner, style: &[f32], x: &Signal) -> Norm {
        let Norm { mut gain, mut shift, .. } = self.of_rows(run, style);
        for (i, (mean, variance)) in run.cpu().moments(&x.values, x.width).into_iter().enumerate() {
            gain[i] /= (variance + NORM_EPS).sqrt();
            shift[i] -= mean * gain[i];
        }
        Norm { gain, shift, eps: None }
    }
}

/// It may change the channels, and double the rows.
pub struct LeakyBlock {
    norms: [StyledNorm; 2],
    convs: [Conv; 2],
    shortcut: Option<Conv>,
    doubling: Option<Doubling>,
}

/// A transposed convolution of each channel by itself.
struct Doubling {
    /// `[channels, 3]`
    taps: Vec<f32>,
    bias: Vec<f32>,
}

impl LeakyBlock {
    pub fn load(
        w: &mut Weights<'_>,
        module: &str,
        inputs: usize,
        outputs: usize,
        doubles: bool,
    ) -> Loaded<Self> {
        let part = |name: &str| format!("{module}/{name}");
        let doubling = || {
            let node = &part("pool/ConvTranspose");
            Loaded::Ok(Doubling {
                taps: w.onnx.input(node, 1, &[inputs, 1, 3])?,
                bias: w.onnx.input(node, 2, &[inputs])?,
            })
        };
        Ok(Self {
            doubling: doubles.then(doubling).transpose()?,
            norms: [
                StyledNorm::load(w, &part("norm1"), inputs)?,
                StyledNorm::load(w, &part("norm2"), outputs)?,
            ],
            convs: [
                w.conv(&part("conv1"), [outputs, inputs, 3], 1, 1)?,
                w.conv(&part("conv2"), [outputs, outputs, 3], 1, 1)?,
            ],
            shortcut: (inputs != outputs)
                .then(|| w.conv_with(&part("conv1x1"), [outputs, inputs, 1], &[]))
                .transpose()?,
        })
    }

    pub async fn run(&self, run: &Runner, x: &Signal, style: &[f32]) -> Signal {
        yield_now().await;
        let norm = self.norms[0].of_channels(run, style, x);
        let mut hidden = run.transform(norm.then(LEAKY), x);
        let mut out =
            self.shortcut.as_ref().map_or_else(|| x.clone(), |conv| run.conv(conv, AS_IS, x));
        if let Some(doubling) = &self.doubling {
            hidden = doubling.run(&hidden);
            out.values = Signal::side_by_side(&[&out, &out]).values;
        }
        let hidden = run.conv(&self.convs[0], AS_IS, &hidden);
        let norm = self.norms[1].of_channels(run, style, &hidden);
        run.conv_into(&self.convs[1], norm.then(LEAKY), &hidden, &mut out, Write::Add);
        run.transform(scaled(FRAC_1_SQRT_2, out.width).alone(), &out)
    }
}

impl Doubling {
    fn run(&self, x: &Signal) -> Signal {
        let (width, mut out) = (x.width, Signal::zeros(2 * x.rows(), x.width));
        for (row, pair) in out.values.chunks_exact_mut(2 * width).enumerate() {
            let (now, next) = (x.row(row), &x.values[(row + 1) * width..]);
            for (i, [early, middle, late]) in self.taps.as_chunks().0.iter().enumerate() {
                pair[i] = self.bias[i] + middle * now[i];
                pair[width + i] =
                    self.bias[i] + late * now[i] + early * next.get(i).unwrap_or(&0.0);
            }
        }
        out
    }
}

/// Three residual rounds, of a dilated convolution and a plain one.
pub struct SnakeBlock(Vec<[SnakeLayer; 2]>);

struct SnakeLayer {
    norm: StyledNorm,
    alphas: Vec<f32>,
    conv: Conv,
}

impl SnakeBlock {
    pub fn load(w: &mut Weights<'_>, module: &str, width: usize, taps: usize) -> Loaded<Self> {
        let name = module.trim_start_matches('/').replace('/', ".");
        let mut layer = |half: usize, round: usize, dilation: usize| {
            Loaded::Ok(SnakeLayer {
                norm: StyledNorm::load(w, &format!("{module}/adain{half}.{round}"), width)?,
                alphas: w.onnx.named(&format!("{name}.alpha{half}.{round}"), &[1, width, 1])?,
                conv: w.conv(
                    &format!("{module}/convs{half}.{round}"),
                    [width, width, taps],
                    1,
                    dilation,
                )?,
            })
        };
        let rounds = (0..3).map(|round| Ok([layer(1, round, 2 * round + 1)?, layer(2, round, 1)?]));
        rounds.collect::<Loaded<_>>().map(Self)
    }

    pub async fn run(&self, run: &Runner, x: &mut Signal, hidden: &mut Signal, style: &[f32]) {
        for [dilated, plain] in &self.0 {
            dilated.run(run, style, x, hidden, Write::Over).await;
            plain.run(run, style, hidden, x, Write::Add).await;
        }
    }
}

impl SnakeLayer {
    async fn run(&self, run: &Runner, style: &[f32], x: &Signal, out: &mut Signal, write: Write) {
        yield_now().await;
        let norm = self.norm.of_channels(run, style, x);
        run.conv_into(&self.conv, norm.then(Curve::Snake(&self.alphas)), x, out, write);
    }
}
