//! `quantize FOLDER BITS OUT` writes the codes, scales and biases that a bfloat16 checkpoint's matrices get
//! at load, so that scripts/reference_logits.py can run mlx-lm on the same values.

use std::{env, error::Error, fs, path::Path, thread};

use kernels::{Cpu, Float, Floats, Isa, Source, Stored};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, folder, bits, out] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: quantize FOLDER BITS OUT".into());
    };
    let mut cpu = Cpu::new(Isa::best(), thread::available_parallelism()?.get())?;
    let mut matrices = Vec::new();
    for file in prompt::weight_files(Path::new(folder))? {
        for (name, tensor) in SafeTensors::deserialize(&fs::read(file)?)?.iter() {
            if let (Dtype::BF16, &[rows, inputs]) = (tensor.dtype(), tensor.shape()) {
                let stored = Stored::Float(Floats { kind: Float::Bf16, bytes: tensor.data() });
                let source = Source { rows, inputs, step: 1, stored };
                matrices.push((name.to_owned(), cpu.quantize(&source, bits.parse()?)));
            }
        }
    }
    let mut views = Vec::new();
    for (name, matrix) in &matrices {
        let Source { rows, stored: Stored::Affine { codes, scales, biases, .. }, .. } =
            matrix.source()
        else {
            continue;
        };
        for (suffix, dtype, bytes) in [
            ("", Dtype::U32, codes),
            (".scales", Dtype::BF16, scales.bytes),
            (".biases", Dtype::BF16, biases.bytes),
        ] {
            let shape = vec![rows, bytes.len() * 8 / dtype.bitsize() / rows];
            views.push((format!("{name}{suffix}"), TensorView::new(dtype, shape, bytes)?));
        }
    }
    Ok(safetensors::serialize_to_file(views, None, Path::new(out))?)
}
