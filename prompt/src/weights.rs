//! Which files hold a model's weights.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use crate::{
    ModelError, WEIGHT_INDEX,
    files::{LFS_POINTER, read_if_present},
};

const SINGLE_FILE: &str = "model.safetensors";
const LARGEST_POINTER: u64 = 1024;

/// The safetensors files to load, in order.
pub fn weight_files(folder: &Path) -> Result<Vec<PathBuf>, ModelError> {
    let index = read_if_present(&folder.join(WEIGHT_INDEX))?;
    let names = choose_weights(folder, &file_names(folder)?, index.as_deref())?;
    let checked = |file: PathBuf| match is_pointer(&file) {
        true => Err(ModelError::Pointer(file)),
        false => Ok(file),
    };
    names.iter().map(|name| checked(folder.join(name))).collect()
}

fn is_pointer(file: &Path) -> bool {
    file.metadata().is_ok_and(|about| about.len() <= LARGEST_POINTER)
        && fs::read(file).is_ok_and(|bytes| bytes.starts_with(LFS_POINTER.as_bytes()))
}

/// Picks the weights among `names`, the files of `folder`, which need not be on this disk.
///
/// Converters copy the index of the model that they started from, so a stale or unreadable one
/// gives way to a full set of shards.
pub fn choose_weights(
    folder: &Path,
    names: &[String],
    index: Option<&str>,
) -> Result<Vec<String>, ModelError> {
    let present: BTreeSet<&str> = names.iter().map(String::as_str).collect();
    let is_present = |name: &&String| present.contains(name.as_str());
    if present.contains(SINGLE_FILE) {
        return Ok(vec![SINGLE_FILE.to_owned()]);
    }
    let numbered: BTreeSet<_> = present.iter().filter_map(|name| shard_count(name)).collect();
    let shards =
        |count| (1..=count).map(move |n| format!("model-{n:05}-of-{count:05}.safetensors"));
    let mut sets: Vec<Vec<String>> = numbered.into_iter().map(|n| shards(n).collect()).collect();
    // An index can have megabytes, and has nothing to add where there is one full set and no more.
    let all = present.iter().filter(|name| name.ends_with(".safetensors"));
    if !sets.first().is_some_and(|set| set.iter().eq(all)) {
        sets.splice(..0, index.and_then(indexed_files));
    }

    if let Some(whole) = sets.iter().find(|set| set.iter().all(|name| is_present(&name))) {
        return Ok(whole.clone());
    }
    let begun = sets.iter().find(|set| set.iter().any(|name| is_present(&name)));
    if let (None, Some(format)) = (begun, foreign_format(names)) {
        return Err(ModelError::unsupported(folder, format));
    }
    let missing = begun.or(sets.first()).and_then(|set| set.iter().find(|name| !is_present(name)));
    Err(ModelError::Missing(folder.join(missing.map_or(SINGLE_FILE, String::as_str))))
}

fn indexed_files(index: &str) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let index: Index = serde_json::from_str(index).ok()?;
    let files: BTreeSet<_> = index.weight_map.into_values().collect();
    (!files.is_empty()).then(|| files.into_iter().collect())
}

/// 5 for `model-00002-of-00005.safetensors`.
fn shard_count(name: &str) -> Option<u16> {
    let (_, count) =
        name.strip_prefix("model-")?.strip_suffix(".safetensors")?.split_once("-of-")?;
    count.parse().ok().filter(|&count| count > 0)
}

/// The weight format that we cannot read, if one of `names` is in such a format.
pub(crate) fn foreign_format(names: &[impl AsRef<str>]) -> Option<&'static str> {
    names.iter().find_map(|name| match name.as_ref().to_lowercase().rsplit_once('.')? {
        (_, "gguf") => Some("the GGUF format"),
        (_, "onnx") => Some("the ONNX format"),
        (_, "pth") => Some("PyTorch's pickle format"),
        (stem, "bin") if stem.contains("pytorch_model") => Some("PyTorch's pickle format"),
        _ => None,
    })
}

/// A link whose target is gone is not a file.
pub(crate) fn file_names(folder: &Path) -> Result<Vec<String>, ModelError> {
    let entries = fs::read_dir(folder).map_err(|cause| ModelError::io(folder, cause))?;
    let files = entries.flatten().filter(|entry| entry.path().is_file());
    Ok(files.filter_map(|entry| entry.file_name().into_string().ok()).collect())
}
