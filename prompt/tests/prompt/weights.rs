use prompt::weight_files;
use serde_json::json;

use crate::folders::folder;

fn shard(n: u32, of: u32) -> String {
    format!("model-{n:05}-of-{of:05}.safetensors")
}

fn chosen(present: &[String], indexed: &[String]) -> Result<Vec<String>, String> {
    let map: serde_json::Map<_, _> =
        indexed.iter().map(|file| (file.clone(), json!(file))).collect();
    let index = json!({"weight_map": map}).to_string();
    let mut files: Vec<_> = present.iter().map(|name| (name.as_str(), "")).collect();
    files.push(("model.safetensors.index.json", &index));
    let files = weight_files(folder(&files).path()).map_err(|error| error.to_string())?;
    Ok(files.iter().map(|file| file.file_name().unwrap().to_str().unwrap().to_owned()).collect())
}

#[test]
fn a_stale_index_gives_way_to_the_files_that_are_there() {
    let stale: Vec<_> = (1..=5).map(|n| shard(n, 5)).collect();
    for present in [vec![shard(1, 2), shard(2, 2)], vec!["model.safetensors".to_owned()]] {
        assert_eq!(chosen(&present, &stale), Ok(present));
    }
}

#[test]
fn the_index_picks_among_several_sets() {
    let present =
        ["consolidated.safetensors", "part-a.safetensors", "part-b.safetensors"].map(String::from);
    assert_eq!(chosen(&present, &present[1..]).unwrap(), present[1..]);
}

#[test]
fn what_is_missing_is_named() {
    let missing = |present: &[String], indexed: &[String], name: &str| {
        let message = chosen(present, indexed).unwrap_err();
        assert!(message.contains(name), "{message}");
    };
    missing(&[shard(1, 2)], &[shard(1, 2), shard(2, 2)], &shard(2, 2));
    missing(&[shard(1, 3), shard(3, 3)], &[shard(1, 1)], &shard(2, 3));
    missing(&[], &[], "model.safetensors is missing");
    missing(&["pytorch_model.bin".to_owned()], &[], "PyTorch");
}
