//! What a folder's settings say of replies: the tokens that end one, and how to sample it.

use std::collections::{BTreeMap, BTreeSet};

use protocol::Sampling;
use serde_json::Value;

use crate::{ModelError, files::Settings};

/// `bos_token` and its like, each stored as a string or as an object with `content`.
pub(crate) fn named_tokens(settings: &Settings) -> BTreeMap<String, String> {
    let named = settings.values.iter().filter(|(name, _)| name.ends_with("_token"));
    let spelling = |token: &Value| Some(token.get("content").unwrap_or(token).as_str()?.to_owned());
    named.filter_map(|(name, token)| Some((name.clone(), spelling(token)?))).collect()
}

pub(crate) fn end_ids(settings: &Settings) -> Result<BTreeSet<u32>, ModelError> {
    let key = "eos_token_id";
    let ids: Vec<i64> = match settings.values.get(key) {
        Some(Value::Array(_)) => settings.require(key)?,
        _ => settings.get(key)?.into_iter().collect(),
    };
    // Some configs write -1 for none.
    Ok(ids.into_iter().filter_map(|id| id.try_into().ok()).collect())
}

/// Values that no sampler could use are left unset.
pub(crate) fn sampling(generation: &Settings) -> Result<Sampling, ModelError> {
    let ranged = |key, least: f32, most: f32| {
        Ok::<_, ModelError>(generation.get(key)?.filter(|value| (least..=most).contains(value)))
    };
    let greedy = generation.get("do_sample")? == Some(false);
    Ok(Sampling {
        temperature: if greedy { Some(0.0) } else { ranged("temperature", 0.0, f32::MAX)? },
        top_k: generation.get::<i64>("top_k")?.map(|k| k.try_into().unwrap_or(0)),
        top_p: ranged("top_p", f32::MIN_POSITIVE, 1.0)?,
        min_p: ranged("min_p", 0.0, 1.0)?,
        repetition_penalty: ranged("repetition_penalty", f32::MIN_POSITIVE, f32::MAX)?,
        seed: None,
    })
}
