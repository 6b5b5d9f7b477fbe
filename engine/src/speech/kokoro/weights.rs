//! Layers from the nodes of Kokoro's ONNX export.

use kernels::{Cpu, FilterShape, Float, Sweep};
use speech::kokoro::Onnx;

use crate::speech::{
    Loaded,
    layers::{Conv, Dense, Norm, Signal},
};

pub struct Weights<'a> {
    pub onnx: Onnx,
    pub cpu: &'a mut Cpu,
    /// Of the layers made so far.
    pub bytes: usize,
}

impl Weights<'_> {
    /// Durations are rounded, and pitch is summed into phase, so what leads to them stays in float32.
    pub fn dense(&mut self, weights: &[f32], inputs: usize, bias: Option<Vec<f32>>) -> Dense {
        let layer = Dense::new(self.cpu, Float::F32, weights, inputs, bias);
        self.bytes += layer.bytes();
        layer
    }

    /// Linear layers of one shape, stacked.
    pub fn linear(
        &mut self,
        module: &str,
        parts: &[&str],
        outputs: usize,
        inputs: usize,
    ) -> Loaded<Dense> {
        let (mut weights, mut bias) = (Vec::new(), Vec::new());
        for part in parts {
            weights.append(&mut self.onnx.matrix(
                &format!("{module}/{part}/MatMul"),
                outputs,
                inputs,
            )?);
            bias.append(&mut self.onnx.input(&format!("{module}/{part}/Add"), 0, &[outputs])?);
        }
        Ok(self.dense(&weights, inputs, Some(bias)))
    }

    pub fn embeddings(&self, module: &str, rows: usize, width: usize) -> Loaded<Signal> {
        Ok(Signal::new(self.onnx.input(&format!("{module}/Gather"), 0, &[rows, width])?, width))
    }

    pub fn layer_norm(&self, module: &str, width: usize, eps: f32) -> Loaded<Norm> {
        let [gain, shift] = [1, 2]
            .map(|index| self.onnx.input(&format!("{module}/LayerNormalization"), index, &[width]));
        Ok(Norm { gain: gain?, shift: shift?, eps: Some(eps) })
    }

    /// Of `[outputs, inputs, taps]`.
    pub fn conv(
        &mut self,
        module: &str,
        shape: [usize; 3],
        stride: usize,
        dilation: usize,
    ) -> Loaded<Conv> {
        let bias = self.onnx.input(&format!("{module}/Conv"), 2, &shape[..1])?;
        self.conv_with(module, shape, &bias).map(|conv| Conv::new(conv.filter, stride, dilation))
    }

    pub fn conv_with(&mut self, module: &str, shape: [usize; 3], bias: &[f32]) -> Loaded<Conv> {
        let ([outputs, inputs, taps], node) = (shape, format!("{module}/Conv"));
        let filter = self.cpu.filter(
            FilterShape { outputs, inputs, taps },
            &self.onnx.input(&node, 1, &shape)?,
            bias,
        );
        self.bytes += filter.bytes();
        Ok(Conv::new(filter, 1, 1))
    }

    /// A transposed convolution that halves the channels. Each of its rows holds `stride` moments.
    pub fn upsampling(&mut self, module: &str, outputs: usize, stride: usize) -> Loaded<Conv> {
        let (node, inputs, taps) = (&format!("{module}/ConvTranspose"), 2 * outputs, 2 * stride);
        let (weights, bias) = (
            self.onnx.input(node, 1, &[inputs, outputs, taps])?,
            self.onnx.input(node, 2, &[outputs])?,
        );
        let filter =
            self.cpu.upsampling_filter(FilterShape { outputs, inputs, taps }, &weights, &bias);
        self.bytes += filter.bytes();
        Ok(Conv { filter, sweep: Sweep { stride: 1, dilation: 1, padding: 1 } })
    }
}
