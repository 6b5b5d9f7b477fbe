//! Tiny checkpoints with random weights, written by MLX's own conversions.

use std::{collections::BTreeMap, fs, path::Path};

use kernels::Isa;
use mlx_bridge::{Array, Dtype, try_array_to_raw_bytes};
use prompt::ModelConfig;
use safetensors::{SafeTensors, tensor::TensorView};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Result,
    backend::{Backend, LoadOptions},
    model::Blueprint,
};

/// No multiple of a panel's rows. Each token is one character; see [`text`].
pub const VOCABULARY: usize = 1001;
const HIDDEN: usize = 128;
const INTERMEDIATE: usize = 192;
const LAYERS: usize = 3;
const HEAD: usize = 32;
const FAMILIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/families");

#[derive(Clone)]
pub struct Tensor {
    pub dtype: safetensors::Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

pub struct Tiny {
    pub config: Value,
    pub tensors: BTreeMap<String, Tensor>,
    pub shards: usize,
    dtype: Dtype,
    random: fastrand::Rng,
}

impl Tiny {
    pub fn new() -> Self {
        Self::with(Dtype::Bfloat16, json!({}))
    }

    /// `changes` go into config.json, and the tensors follow it.
    pub fn with(dtype: Dtype, changes: Value) -> Self {
        let mut config = json!({
            "model_type": "llama", "hidden_size": HIDDEN, "intermediate_size": INTERMEDIATE, "vocab_size": VOCABULARY,
            "num_hidden_layers": LAYERS, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": HEAD,
            "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "rope_theta": 1000.0, "tie_word_embeddings": false,
        });
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let mut tiny = Self {
            config,
            tensors: BTreeMap::new(),
            shards: 1,
            dtype,
            random: fastrand::Rng::with_seed(1),
        };
        tiny.matrix("model.embed_tokens", VOCABULARY, HIDDEN, false);
        let [attention_bias, mlp_bias] =
            ["attention_bias", "mlp_bias"].map(|key| tiny.config[key] == true);
        for layer in 0..LAYERS {
            for (module, outputs, inputs, bias) in [
                ("self_attn.q_proj", 6 * HEAD, HIDDEN, attention_bias),
                ("self_attn.k_proj", 2 * HEAD, HIDDEN, attention_bias),
                ("self_attn.v_proj", 2 * HEAD, HIDDEN, attention_bias),
                ("self_attn.o_proj", HIDDEN, 6 * HEAD, attention_bias),
                ("mlp.gate_proj", INTERMEDIATE, HIDDEN, mlp_bias),
                ("mlp.up_proj", INTERMEDIATE, HIDDEN, mlp_bias),
                ("mlp.down_proj", HIDDEN, INTERMEDIATE, mlp_bias),
            ] {
                tiny.matrix(&format!("model.layers.{layer}.{module}"), outputs, inputs, bias);
            }
            for norm in ["input_layernorm", "post_attention_layernorm"] {
                tiny.floats(format!("model.layers.{layer}.{norm}.weight"), &[HIDDEN], 0.5, 1.5);
            }
        }
        tiny.floats("model.norm.weight".into(), &[HIDDEN], 0.5, 1.5);
        tiny.matrix("lm_head", VOCABULARY, HIDDEN, false);
        tiny
    }

    /// One of mlx-lm's tiny checkpoints, with our vocabulary in place of its own.
    pub fn family(name: &str) -> Self {
        let read = |file: &str| fs::read(Path::new(FAMILIES).join(name).join(file)).unwrap();
        let mut tiny = Self {
            config: serde_json::from_slice(&read("config.json")).unwrap(),
            tensors: BTreeMap::new(),
            shards: 1,
            dtype: Dtype::Bfloat16,
            random: fastrand::Rng::with_seed(1),
        };
        for key in [
            "/vocab_size",
            "/text_config/vocab_size",
            "/vocab_size_per_layer_input",
            "/text_config/vocab_size_per_layer_input",
        ] {
            tiny.config.pointer_mut(key).into_iter().for_each(|size| *size = VOCABULARY.into());
        }
        for (name, view) in SafeTensors::deserialize(&read("model.safetensors")).unwrap().tensors()
        {
            let shape = view.shape().to_vec();
            if name.contains("embed_tokens") || name.contains("lm_head") {
                tiny.floats(name, &[VOCABULARY, shape[1]], -0.4, 0.4);
            } else {
                tiny.tensors.insert(
                    name,
                    Tensor { dtype: view.dtype(), shape, bytes: view.data().to_vec() },
                );
            }
        }
        tiny
    }

    fn matrix(&mut self, module: &str, outputs: usize, inputs: usize, bias: bool) {
        let reach = 2.0 / (inputs as f32).sqrt();
        let all = &self.config["quantization"];
        let own = all.get(module).unwrap_or(all);
        match (own["bits"].as_u64(), own["group_size"].as_u64()) {
            (Some(bits), Some(group)) => {
                let shape = vec![outputs, inputs * bits as usize / 32];
                let bytes = (0..shape[0] * shape[1] * 4).map(|_| self.random.u8(..)).collect();
                self.tensors.insert(
                    format!("{module}.weight"),
                    Tensor { dtype: safetensors::Dtype::U32, shape, bytes },
                );
                // MLX's scales may be negative.
                let (groups, step) =
                    ([outputs, inputs / group as usize], -2.0 * reach / ((1 << bits) - 1) as f32);
                self.floats(format!("{module}.scales"), &groups, 0.9 * step, 1.1 * step);
                self.floats(format!("{module}.biases"), &groups, 0.9 * reach, 1.1 * reach);
            }
            _ => self.floats(format!("{module}.weight"), &[outputs, inputs], -reach, reach),
        }
        if bias {
            self.floats(format!("{module}.bias"), &[outputs], -0.5, 0.5);
        }
    }

    pub fn floats(&mut self, name: String, shape: &[usize], from: f32, to: f32) {
        let values: Vec<f32> =
            (0..shape.iter().product()).map(|_| from + self.random.f32() * (to - from)).collect();
        let array = Array::try_from_slice(&values, shape).unwrap().try_astype(self.dtype).unwrap();
        let dtype = match self.dtype {
            Dtype::Bfloat16 => safetensors::Dtype::BF16,
            Dtype::Float16 => safetensors::Dtype::F16,
            _ => safetensors::Dtype::F32,
        };
        self.tensors.insert(
            name,
            Tensor { dtype, shape: shape.to_vec(), bytes: try_array_to_raw_bytes(&array).unwrap() },
        );
    }

    pub fn write(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, value: &Value| {
            fs::write(folder.path().join(name), value.to_string()).unwrap()
        };
        write("config.json", &self.config);
        let words: BTreeMap<_, _> = (0..VOCABULARY).map(|id| (text(&[id as u32]), id)).collect();
        let tokenizer = json!({
            "version": "1.0", "truncation": null, "padding": null, "added_tokens": [], "normalizer": null,
            "pre_tokenizer": null, "post_processor": null, "decoder": {"type": "Fuse"},
            "model": {"type": "BPE", "vocab": words, "merges": []},
        });
        write("tokenizer.json", &tokenizer);
        let template = "{% for message in messages %}{{ message.content }}{% endfor %}";
        write("tokenizer_config.json", &json!({ "chat_template": template }));

        for shard in 0..self.shards {
            let name = match self.shards {
                1 => "model.safetensors".to_owned(),
                count => format!("model-{:05}-of-{count:05}.safetensors", shard + 1),
            };
            let tensors = self.tensors.iter().skip(shard).step_by(self.shards);
            let views = tensors.map(|(name, t)| {
                (name, TensorView::new(t.dtype, t.shape.clone(), &t.bytes).unwrap())
            });
            safetensors::serialize_to_file(views, None, &folder.path().join(name)).unwrap();
        }
        folder
    }
}

/// Each architecture by name. Sliding windows are 8 positions wide, and the context holds 2,048.
pub fn families() -> impl Iterator<Item = (&'static str, Tiny)> {
    let names = prompt::FAMILIES.iter().map(|family| family.model_types[0]);
    names.chain(["mistral3", "gemma4-moe"]).map(|name| (name, Tiny::family(name)))
}

pub fn options(isa: Isa, threads: usize) -> LoadOptions {
    LoadOptions::new(isa, threads).unwrap()
}

pub fn load<B: Backend>(folder: &Path, bits: u8, options: &LoadOptions) -> Result<B> {
    B::load(Blueprint::read(folder, &ModelConfig::read(folder)?, bits)?, options, &mut ())
}

pub fn text(tokens: &[u32]) -> String {
    tokens.iter().map(|token| char::from_u32('一' as u32 + token).unwrap()).collect()
}

pub fn tokens(seed: u64, len: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u32(..VOCABULARY as u32)).collect()
}
