//! Layers from the tensors of a transformers checkpoint.

use kernels::{Cpu, FilterShape, Float};

use crate::{
    model::Checkpoint,
    speech::{
        Loaded,
        layers::{Conv, Dense, Norm},
    },
};

const NORM_EPS: f32 = 1e-5;

pub struct Weights<'a> {
    pub checkpoint: Checkpoint,
    pub cpu: &'a mut Cpu,
    pub width: usize,
    /// Of the layers made so far.
    pub bytes: usize,
}

impl Weights<'_> {
    pub fn values(&self, name: &str, shape: &[usize]) -> Loaded<Vec<f32>> {
        self.checkpoint.values(&format!("model.{name}"), shape)
    }

    pub fn norm(&self, module: &str) -> Loaded<Norm> {
        let [gain, shift] =
            ["weight", "bias"].map(|part| self.values(&format!("{module}.{part}"), &[self.width]));
        Ok(Norm { gain: gain?, shift: shift?, eps: Some(NORM_EPS) })
    }

    pub fn conv(&mut self, module: &str, inputs: usize, stride: usize) -> Loaded<Conv> {
        let shape = FilterShape { outputs: self.width, inputs, taps: 3 };
        let weights = self.values(&format!("{module}.weight"), &[self.width, inputs, 3])?;
        let bias = self.values(&format!("{module}.bias"), &[self.width])?;
        Ok(self.packed(shape, &weights, &bias, stride))
    }

    /// Linear layers of one `shape`, stacked, for all the rows of a window at once.
    pub fn pointwise(&mut self, module: &str, parts: &[&str], shape: [usize; 2]) -> Loaded<Conv> {
        let (weights, bias) = self.stacked(module, parts, shape)?;
        Ok(self.packed(
            FilterShape { outputs: bias.len(), inputs: shape[1], taps: 1 },
            &weights,
            &bias,
            1,
        ))
    }

    /// The same for a token at a time.
    pub fn dense(&mut self, module: &str, parts: &[&str], shape: [usize; 2]) -> Loaded<Dense> {
        let (weights, bias) = self.stacked(module, parts, shape)?;
        Ok(self.halved(&weights, shape[1], Some(bias)))
    }

    pub fn embeddings(&mut self, name: &str, rows: usize) -> Loaded<Dense> {
        Ok(self.halved(&self.values(name, &[rows, self.width])?, self.width, None))
    }

    /// Whisper was trained in float16, so that type holds its weights without loss.
    fn halved(&mut self, weights: &[f32], inputs: usize, bias: Option<Vec<f32>>) -> Dense {
        let layer = Dense::new(self.cpu, Float::F16, weights, inputs, bias);
        self.bytes += layer.bytes();
        layer
    }

    fn packed(&mut self, shape: FilterShape, weights: &[f32], bias: &[f32], stride: usize) -> Conv {
        let filter = self.cpu.filter(shape, weights, bias);
        self.bytes += filter.bytes();
        Conv::new(filter, stride, 1)
    }

    fn stacked(
        &self,
        module: &str,
        parts: &[&str],
        shape: [usize; 2],
    ) -> Loaded<(Vec<f32>, Vec<f32>)> {
        let (mut weights, mut bias) = (Vec::new(), Vec::new());
        for &part in parts {
            weights.append(&mut self.values(&format!("{module}.{part}.weight"), &shape)?);
            bias.append(&mut match part {
                "k_proj" => vec![0.0; shape[0]],
                _ => self.values(&format!("{module}.{part}.bias"), &shape[..1])?,
            });
        }
        Ok((weights, bias))
    }
}
