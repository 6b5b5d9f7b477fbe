//! The half of Kokoro that works on frames: pitch and energy, then a decoder, then the generator that
//! stretches its output into short spectra.

use futures_lite::future::yield_now;
use kernels::{Curve, Write};
use speech::kokoro::{HARMONICS, SAMPLES_PER_FRAME, SPECTRUM, STYLE, excitation, synthesize};

use super::{
    blocks::{LeakyBlock, Lstm, SnakeBlock, scaled},
    text::{PROSODY, WIDTH},
    weights::Weights,
};
use crate::speech::{
    Loaded,
    layers::{AS_IS, Conv, Runner, Signal, curved},
};

const DECODER: &str = "/decoder/decoder";
const GENERATOR: &str = "/decoder/decoder/generator";
const HIDDEN: usize = 2 * WIDTH;
/// What is left of the content in the input of each of the decoder's later blocks.
const REMINDER: usize = 64;

pub struct Vocoder {
    shared: Lstm,
    pitch: Contour,
    energy: Contour,
    first: LeakyBlock,
    reminder: Conv,
    later: Vec<LeakyBlock>,
    harmonics: Vec<f32>,
    harmonics_bias: f32,
    stages: [Stage; 2],
    to_spectra: Conv,
}

impl Vocoder {
    pub fn load(w: &mut Weights<'_>) -> Loaded<Self> {
        let later = |index: usize| {
            let (module, is_last) = (format!("{DECODER}/decode.{index}"), index == 3);
            LeakyBlock::load(
                w,
                &module,
                HIDDEN + REMINDER + 2,
                if is_last { WIDTH } else { HIDDEN },
                is_last,
            )
        };
        let source = format!("{GENERATOR}/m_source/l_linear");
        Ok(Self {
            later: (0..4).map(later).collect::<Loaded<_>>()?,
            shared: Lstm::load(w, "/encoder/shared", PROSODY)?,
            pitch: Contour::load(w, "F0")?,
            energy: Contour::load(w, "N")?,
            first: LeakyBlock::load(w, &format!("{DECODER}/encode"), WIDTH + 2, HIDDEN, false)?,
            reminder: w.conv(
                &format!("{DECODER}/asr_res/asr_res.0"),
                [REMINDER, WIDTH, 1],
                1,
                1,
            )?,
            harmonics: w.onnx.matrix(&format!("{source}/MatMul"), 1, HARMONICS)?,
            harmonics_bias: w.onnx.input(&format!("{source}/Add"), 0, &[1])?[0],
            stages: [Stage::load(w, 0)?, Stage::load(w, 1)?],
            to_spectra: w.conv(
                &format!("{GENERATOR}/conv_post"),
                [SPECTRUM, WIDTH / 4, 7],
                1,
                1,
            )?,
        })
    }

    pub async fn run(
        &self,
        run: &Runner,
        prosody: &Signal,
        content: &Signal,
        style: &[f32],
    ) -> Vec<f32> {
        let (timbre, manner) = style.split_at(STYLE / 2);
        let shared = self.shared.run(run, prosody).await;
        let [pitches, pitch] = self.pitch.run(run, &shared, manner).await;
        let [_, energy] = self.energy.run(run, &shared, manner).await;

        let mut x = Signal::side_by_side(&[content, &pitch, &energy]);
        x = self.first.run(run, &x, timbre).await;
        let reminder = run.conv(&self.reminder, AS_IS, content);
        for block in &self.later {
            x = Signal::side_by_side(&[&x, &reminder, &pitch, &energy]);
            x = block.run(run, &x, timbre).await;
        }

        yield_now().await;
        let source = excitation(&pitches.values, &self.harmonics, self.harmonics_bias);
        let source = Signal::new(source, SPECTRUM);
        for stage in &self.stages {
            x = stage.run(run, &x, &source, timbre).await;
        }
        yield_now().await;
        let spectra = run.conv(&self.to_spectra, curved(Curve::Leaky(0.01)), &x);
        let mut samples = vec![0.0; content.rows() * SAMPLES_PER_FRAME];
        synthesize(&spectra.values, &mut samples);
        samples
    }
}

/// Predicts pitch or energy.
struct Contour {
    blocks: [LeakyBlock; 3],
    project: Conv,
    halve: Conv,
}

impl Contour {
    fn load(w: &mut Weights<'_>, name: &str) -> Loaded<Self> {
        let mut block = |index: usize, inputs, outputs| {
            LeakyBlock::load(
                w,
                &format!("/encoder/{name}.{index}"),
                inputs,
                outputs,
                inputs != outputs,
            )
        };
        Ok(Self {
            blocks: [
                block(0, WIDTH, WIDTH)?,
                block(1, WIDTH, WIDTH / 2)?,
                block(2, WIDTH / 2, WIDTH / 2)?,
            ],
            project: w.conv(&format!("/encoder/{name}_proj"), [1, WIDTH / 2, 1], 1, 1)?,
            halve: w.conv(&format!("{DECODER}/{name}_conv"), [1, 1, 3], 2, 1)?,
        })
    }

    /// At two values to a frame, and at one.
    async fn run(&self, run: &Runner, x: &Signal, style: &[f32]) -> [Signal; 2] {
        let mut x = x.clone();
        for block in &self.blocks {
            x = block.run(run, &x, style).await;
        }
        let fine = run.conv(&self.project, AS_IS, &x);
        let coarse = run.conv(&self.halve, AS_IS, &fine);
        [fine, coarse]
    }
}

/// Stretches a signal, adds the source to it, and averages three blocks' views of the sum.
struct Stage {
    stride: usize,
    stretch: Conv,
    source: Conv,
    source_block: SnakeBlock,
    blocks: Vec<SnakeBlock>,
}

impl Stage {
    fn load(w: &mut Weights<'_>, index: usize) -> Loaded<Self> {
        let (width, stride) = [(WIDTH / 2, 10), (WIDTH / 4, 6)][index];
        let (source_taps, source_stride, block_taps) = [(12, 6, 7), (1, 1, 11)][index];
        let part = |name: &str, index: usize| format!("{GENERATOR}/{name}.{index}");
        let block = |(taps, at)| SnakeBlock::load(w, &part("resblocks", at), width, taps);
        Ok(Self {
            blocks: [3, 7, 11].into_iter().zip(3 * index..).map(block).collect::<Loaded<_>>()?,
            stride,
            stretch: w.upsampling(&part("ups", index), width, stride)?,
            source: w.conv(
                &part("noise_convs", index),
                [width, SPECTRUM, source_taps],
                source_stride,
                1,
            )?,
            source_block: SnakeBlock::load(w, &part("noise_res", index), width, block_taps)?,
        })
    }

    async fn run(&self, run: &Runner, x: &Signal, source: &Signal, style: &[f32]) -> Signal {
        yield_now().await;
        let (mut mixed, mut hidden) = (run.conv(&self.source, AS_IS, source), Signal::default());
        self.source_block.run(run, &mut mixed, &mut hidden, style).await;

        yield_now().await;
        let (width, mut stretched) =
            (mixed.width, run.conv(&self.stretch, curved(Curve::Leaky(0.1)), x));
        // Half a stride is cut from each end. The last stage's source is a row longer, and the signal
        // is mirrored at its start to match.
        let (start, mirrored) = (self.stride / 2, mixed.rows() - x.rows() * self.stride);
        stretched.values.copy_within((start + 1) * width..(start + 2) * width, (start - 1) * width);
        run.add(&stretched.values[(start - mirrored) * width..][..mixed.values.len()], &mut mixed);

        let (mut view, mut mean) =
            (Signal { width, ..stretched }, Signal::zeros(mixed.rows(), width));
        let share = scaled(1.0 / self.blocks.len() as f32, width);
        for block in &self.blocks {
            view.values.clone_from(&mixed.values);
            block.run(run, &mut view, &mut hidden, style).await;
            run.cpu().transform(&share.alone(), &view.values, width, &mut mean.values, Write::Add);
        }
        mean
    }
}
