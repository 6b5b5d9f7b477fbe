use std::collections::BTreeMap;

use serde_json::Value;

use crate::{ModelError, files::Settings};

/// MLX's affine format: `scale × q + bias`, with a scale and a bias for each `group` of weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affine {
    pub bits: u8,
    pub group: usize,
}

/// How an MLX checkpoint is quantized.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quantization {
    default: Affine,
    modules: BTreeMap<String, Option<Affine>>,
}

impl Quantization {
    pub(crate) fn read(config: &Settings) -> Result<Option<Self>, ModelError> {
        // MLX writes both keys; other quantizers write the second, and name their method in it.
        let Some(section) =
            config.section("quantization")?.or(config.section("quantization_config")?)
        else {
            return Ok(None);
        };
        if let Some(method) = section.get::<&str>("quant_method")? {
            return Err(config.unsupported(format!("`{method}` quantization")));
        }
        section.require::<u64>("bits")?;
        let mut modules = BTreeMap::new();
        for (path, value) in &section.values {
            if let Value::Bool(false) | Value::Object(_) = value {
                let own = if value.is_object() { section.section(path)? } else { None };
                modules.insert(path.clone(), own.as_ref().map(Affine::read).transpose()?);
            }
        }
        Ok(Some(Self { default: Affine::read(&section)?, modules }))
    }

    /// The format of a module such as `model.layers.0.mlp.up_proj`, if it is quantized.
    /// A module whose tensors include no `scales` is in floats whatever this says.
    pub fn of(&self, module_path: &str) -> Option<Affine> {
        self.modules.get(module_path).copied().unwrap_or(Some(self.default))
    }

    /// The bits of the modules that have no setting of their own.
    pub fn bits(&self) -> u8 {
        self.default.bits
    }
}

impl Affine {
    fn read(section: &Settings) -> Result<Self, ModelError> {
        let mode = section.get("mode")?.unwrap_or("affine");
        let bits = section.get("bits")?.unwrap_or(4);
        let group = section.get("group_size")?.unwrap_or(64);
        let refused = match (mode, bits, group) {
            ("affine", 4 | 8, 32 | 64 | 128) => return Ok(Self { bits, group }),
            ("affine", 4 | 8, _) => format!("quantization in groups of {group}"),
            ("affine", ..) => format!("{bits}-bit quantization"),
            _ => format!("`{mode}` quantization"),
        };
        Err(section.unsupported(refused))
    }
}
