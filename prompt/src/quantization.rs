//! How a config says that its weights are quantized, and how large that makes them once packed.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{ModelError, files::Settings};

pub const AFFINE_BITS: [u8; 7] = [1, 2, 3, 4, 5, 6, 8];
pub const AFFINE_GROUPS: [usize; 3] = [32, 64, 128];
/// The microscaled modes, each with its only bits and group size.
const MICROSCALED: [(&str, u8, usize); 3] = [("mxfp4", 4, 32), ("nvfp4", 4, 16), ("mxfp8", 8, 32)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Scheme {
    bits: u8,
    group: usize,
    /// Whether a group has a scale of one byte, and not a scale and a bias in floats.
    microscaled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quantization {
    /// None keeps floats.
    default: Option<Scheme>,
    modules: BTreeMap<String, Option<Scheme>>,
    /// Modules that stay in floats with all that is under them. `*` stands for any one name.
    float_scopes: Vec<String>,
    /// Then scales are bfloat16, and a width that is no multiple of the group gets half the group.
    /// In a quantized checkpoint it stays in floats.
    is_at_load: bool,
}

impl Quantization {
    /// What a float checkpoint becomes when it is run at 4, 8 or 16 bits.
    pub(crate) fn at_load(bits: u8) -> Self {
        let default = (bits < 16).then_some(Scheme { bits, group: 64, microscaled: false });
        Self { default, modules: BTreeMap::new(), float_scopes: Vec::new(), is_at_load: true }
    }

    pub(crate) fn read(config: &Settings) -> Result<Option<Self>, ModelError> {
        // MLX writes both keys; other quantizers write the second, and name their method in it.
        let Some(section) =
            config.section("quantization")?.or(config.section("quantization_config")?)
        else {
            return config.section("text_config")?.map_or(Ok(None), |text| Self::read(&text));
        };
        let default = match section.get::<&str>("quant_method")? {
            Some("mxfp4") => Scheme::read(&section, "mxfp4")?,
            Some(method) => return Err(config.unsupported(format!("`{method}` quantization"))),
            None => {
                section.require::<u64>("bits")?;
                Scheme::read(&section, "affine")?
            }
        };
        let mut modules = BTreeMap::new();
        for (path, value) in &section.values {
            if let Value::Bool(false) | Value::Object(_) = value {
                let own = if value.is_object() { section.section(path)? } else { None };
                let scheme = own.map(|own| Scheme::read(&own, "affine")).transpose()?;
                modules.insert(unprefixed(path).to_owned(), scheme);
            }
        }
        let float_scopes = section.get("modules_to_not_convert")?.unwrap_or_default();
        Ok(Some(Self { default: Some(default), modules, float_scopes, is_at_load: false }))
    }

    /// The bits of the modules that have no setting of their own.
    pub fn bits(&self) -> u8 {
        self.default.map_or(16, |scheme| scheme.bits)
    }

    /// What a row of a module such as `model.layers.0.mlp.up_proj` takes once packed for the CPU,
    /// where codes have 4 or 8 bits.
    pub(crate) fn row_bytes(&self, module_path: &str, inputs: usize, float_bytes: u64) -> u64 {
        let floats = inputs as u64 * float_bytes;
        let Some(Scheme { bits, group, microscaled }) = self.scheme(unprefixed(module_path)) else {
            return floats;
        };
        let groups = match inputs.is_multiple_of(group) {
            true => inputs / group,
            false if self.is_at_load => inputs / (group / 2),
            false => return floats,
        } as u64;
        let scales = match (microscaled, self.is_at_load) {
            // After a float for the whole row.
            (true, _) => groups.next_multiple_of(4) + 4,
            (false, true) => groups * 4,
            (false, false) => groups * 2 * float_bytes,
        };
        inputs as u64 / 2 * u64::from(bits.div_ceil(4)) + scales
    }

    fn scheme(&self, path: &str) -> Option<Scheme> {
        let covers = |scope: &String| {
            let mut names = path.split('.');
            let mut wanted = unprefixed(scope).split('.');
            wanted.all(|wanted| names.next().is_some_and(|name| wanted == "*" || wanted == name))
        };
        let default = || self.default.filter(|_| !self.float_scopes.iter().any(covers));
        self.modules.get(path).copied().unwrap_or_else(default)
    }
}

/// Multimodal checkpoints nest the text model in several ways.
fn unprefixed(path: &str) -> &str {
    let inner = ["model.", "language_model."].iter().find_map(|prefix| path.strip_prefix(prefix));
    inner.map_or(path, unprefixed)
}

impl Scheme {
    fn read(section: &Settings, default_mode: &str) -> Result<Self, ModelError> {
        let mode = section.get("mode")?.unwrap_or(default_mode);
        let microscaled = MICROSCALED.iter().find(|known| known.0 == mode);
        let &(_, usual_bits, usual_group) = microscaled.unwrap_or(&("affine", 4, 64));
        let bits = section.get("bits")?.unwrap_or(usual_bits);
        let group = section.get("group_size")?.unwrap_or(usual_group);
        let refused = match microscaled {
            Some(_) if (bits, group) == (usual_bits, usual_group) => {
                return Ok(Self { bits, group, microscaled: true });
            }
            Some(_) => format!("{bits}-bit `{mode}` quantization in groups of {group}"),
            None if mode != "affine" => format!("`{mode}` quantization"),
            None if !AFFINE_BITS.contains(&bits) => format!("{bits}-bit quantization"),
            None if !AFFINE_GROUPS.contains(&group) => format!("quantization in groups of {group}"),
            None => return Ok(Self { bits, group, microscaled: false }),
        };
        Err(section.unsupported(refused))
    }
}
