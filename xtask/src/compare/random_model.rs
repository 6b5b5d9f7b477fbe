//! A model folder of any architecture, in MLX's layout, with random weights.

use std::{borrow::Cow, collections::BTreeMap, fs, path::Path};

use anyhow::Result;
use half::bf16;
use prompt::{ModelConfig, model::Vector};
use safetensors::{Dtype, View};
use serde_json::{Value, json};

/// About the largest weight, which keeps activations in their usual range.
const REACH: f32 = 0.02;

/// Made only when it is written, since all of them would not fit in memory twice.
struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    /// In each pair of bytes: the bits that are random, and the others that are set.
    pattern: (u16, u16),
}

impl View for Tensor {
    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8
    }

    fn data(&self) -> Cow<'_, [u8]> {
        // A prime number of pairs, so that no two rows are alike.
        let pair = |_| (fastrand::u16(..) & self.pattern.0 | self.pattern.1).to_le_bytes();
        let period: Vec<u8> = (0..(self.data_len() / 2 + 1).min(65_521)).flat_map(pair).collect();
        let mut bytes = period.repeat(self.data_len().div_ceil(period.len()));
        bytes.truncate(self.data_len());
        bytes.into()
    }
}

fn constant(value: f32, shape: &[usize]) -> Tensor {
    Tensor {
        dtype: Dtype::BF16,
        shape: shape.to_vec(),
        pattern: (0, bf16::from_f32(value).to_bits()),
    }
}

/// The tensors of one module, by suffix.
fn module(format: &Value, rows: &[usize], inputs: usize) -> Vec<(&'static str, Tensor)> {
    let shape = |columns: usize| [rows, &[columns]].concat();
    let Some((bits, group)) = format["bits"].as_u64().zip(format["group_size"].as_u64()) else {
        return vec![(
            "weight",
            Tensor { pattern: (0x807f, 0x3c00), ..constant(0.0, &shape(inputs)) },
        )];
    };
    let groups = shape(inputs / group as usize);
    let codes = |random| Tensor {
        dtype: Dtype::U32,
        shape: shape(inputs * bits as usize / 32),
        pattern: (random, 0),
    };
    let scales = |byte| Tensor {
        dtype: Dtype::U8,
        shape: groups.clone(),
        pattern: (0, u16::from_le_bytes([byte; 2])),
    };
    match format["mode"].as_str() {
        Some("mxfp4") => vec![("weight", codes(!0)), ("scales", scales(119))],
        Some("nvfp4") => vec![("weight", codes(!0)), ("scales", scales(8))],
        // Without the codes that mean NaN.
        Some("mxfp8") => vec![("weight", codes(0xbfbf)), ("scales", scales(121))],
        _ => {
            let step = 2.0 * REACH / ((1 << bits) - 1) as f32;
            vec![
                ("weight", codes(!0)),
                ("scales", constant(step, &groups)),
                ("biases", constant(-REACH, &groups)),
            ]
        }
    }
}

pub fn write(folder: &Path, json: &Value, config: &ModelConfig) -> Result<()> {
    let mut tensors = Vec::new();
    for matrix in &config.graph.matrices {
        for (path, outputs) in &matrix.parts {
            let rows: Vec<usize> =
                matrix.experts.iter().map(|experts| experts.count).chain([*outputs]).collect();
            let bias = matrix.has_bias.then(|| ("bias", constant(0.0, &rows)));
            let own = module(&json["quantization"], &rows, matrix.inputs).into_iter().chain(bias);
            tensors.extend(own.map(|(suffix, tensor)| (format!("{path}.{suffix}"), tensor)));
        }
    }
    tensors.extend(config.graph.vectors.iter().filter_map(|vector| match vector {
        Vector::Constant { .. } => None,
        Vector::Tensor { name, len, .. } => Some((name.clone(), constant(0.5, &[*len]))),
        Vector::Taps { name, channels, taps } => {
            Some((name.clone(), constant(0.5, &[*channels, *taps, 1])))
        }
    }));
    fs::create_dir(folder)?;
    safetensors::serialize_to_file(tensors, None, &folder.join("model.safetensors"))?;
    fs::write(folder.join(prompt::CONFIG), json.to_string())?;
    let words: BTreeMap<_, _> = (0..config.vocabulary).map(|id| (format!("{id} "), id)).collect();
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": words, "merges": []},
    });
    Ok(fs::write(folder.join(prompt::TOKENIZER), tokenizer.to_string())?)
}
