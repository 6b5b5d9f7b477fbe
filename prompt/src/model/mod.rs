//! From a config to a [`Graph`], without a weight. So a model is refused, or its memory known, before it
//! is downloaded.

mod builder;
mod families;
mod graph;
mod parts;
mod rope;
mod sizes;

use builder::Builder;
pub use families::{FAMILIES, Family};
pub use graph::*;
pub use rope::Rope;
use serde_json::Value as Json;

use self::{
    parts::Parts,
    sizes::{MAX_WIDTH, WIDTH_MULTIPLE},
};
use crate::{ModelError, files::Settings};

/// The family, and its text model's settings with the family's defaults.
pub(crate) fn text_model(config: &Settings) -> Result<(&'static Family, Settings), ModelError> {
    let mut text = Settings { file: config.file.clone(), values: config.values.clone() };
    let mut model_type: &str = config.require("model_type")?;
    let nested = config.section("text_config")?;
    if let Some(nested) = &nested {
        text.values.retain(|key, _| ["vocab_size", "tie_word_embeddings"].contains(&key.as_str()));
        text.values.extend(nested.values.clone());
        if model_type == "mistral3" {
            model_type = nested.get("model_type")?.unwrap_or("mistral");
        }
    }
    let unknown = |name: &str| config.unsupported(format!("the `{name}` architecture"));
    let family = FAMILIES.iter().find(|family| family.model_types.contains(&model_type));
    let family = family.ok_or_else(|| unknown(model_type))?;
    // Classifiers and reward models share the model type, but have no head that predicts tokens.
    for class in config.get::<Vec<&str>>("architectures")?.unwrap_or_default() {
        if !class.ends_with("ForCausalLM") && !class.ends_with("ForConditionalGeneration") {
            return Err(unknown(class));
        }
    }
    if let Some(tied) = text.values.get("tie_embedding").cloned() {
        text.values.insert("tie_word_embeddings".to_owned(), tied);
    }
    for (key, default) in Settings::parse(family.defaults, &config.file)?.values {
        text.values.entry(key).or_insert(default);
    }
    Ok((family, text))
}

impl Family {
    pub(crate) fn graph(&self, config: &Settings) -> Result<Graph, ModelError> {
        for key in ["attn_logit_softcapping", "use_bidirectional_attention", "clip_qkv"] {
            // Images alone may look both ways.
            let harmless = [Json::Null, false.into(), "vision".into()];
            if config.values.get(key).is_some_and(|value| !harmless.contains(value)) {
                return Err(config.unsupported(format!("`{key}`")));
            }
        }
        let mut parts = Parts::new(config)?;
        (self.build)(&mut parts)?;
        let graph = parts.g.finish();
        let fits =
            |width: usize| (1..=MAX_WIDTH).contains(&width) && width.is_multiple_of(WIDTH_MULTIPLE);
        match graph.matrices.iter().find(|matrix| !fits(matrix.inputs)) {
            Some(Matrix { parts, inputs, .. }) => Err(config.unsupported(format!(
                "a width of {inputs} in {}, where the kernels take multiples of {WIDTH_MULTIPLE},",
                parts[0].0
            ))),
            None => Ok(graph),
        }
    }
}
