use std::{fs, path::Path};

use prompt::{ModelError, read_text};
use serde::de::DeserializeOwned;

pub fn read(file: &Path) -> Result<Vec<u8>, ModelError> {
    fs::read(file).map_err(|cause| ModelError::io(file, cause))
}

pub fn read_json<T: DeserializeOwned>(file: &Path) -> Result<T, ModelError> {
    serde_json::from_str(&read_text(file)?).map_err(|cause| ModelError::damaged(file, cause))
}
