//! A config's sizes, checked against what the kernels can do.

use crate::{ModelError, files::Settings};

/// Far above any published model, and low enough that products of sizes fit in 64 bits.
pub const MAX_WIDTH: usize = 1 << 20;
const MAX_COUNT: usize = 1 << 10;
const MAX_POSITIONS: usize = 1 << 30;
const MAX_HEAD_SIZE: usize = 512;
/// The kernels work on whole blocks.
pub const WIDTH_MULTIPLE: usize = 32;
const HEAD_MULTIPLE: usize = 16;

impl Settings {
    fn size(
        &self,
        key: &str,
        default: Option<usize>,
        most: usize,
        multiple: usize,
    ) -> Result<usize, ModelError> {
        match self.get(key)?.or(default).map_or_else(|| self.require(key), Ok)? {
            value if !(1..=most).contains(&value) => {
                Err(self.unsupported(format!("`{key}` of {value}")))
            }
            value if !value.is_multiple_of(multiple) => Err(self
                .unsupported(format!("`{key}` of {value}, which is no multiple of {multiple},"))),
            value => Ok(value),
        }
    }

    pub(super) fn width(&self, key: &str) -> Result<usize, ModelError> {
        self.size(key, None, MAX_WIDTH, WIDTH_MULTIPLE)
    }

    pub(super) fn head_size(&self, key: &str, default: Option<usize>) -> Result<usize, ModelError> {
        self.size(key, default, MAX_HEAD_SIZE, HEAD_MULTIPLE)
    }

    pub(super) fn count(&self, key: &str, default: Option<usize>) -> Result<usize, ModelError> {
        self.size(key, default, MAX_COUNT, 1)
    }

    /// A number of heads that `sharers` heads share evenly.
    pub(super) fn shared_heads(
        &self,
        key: &str,
        default: usize,
        sharers: usize,
    ) -> Result<usize, ModelError> {
        let heads = self.count(key, Some(default))?;
        let refusal = || self.unsupported(format!("`{key}` of {heads} with {sharers} heads"));
        sharers.is_multiple_of(heads).then_some(heads).ok_or_else(refusal)
    }

    pub(crate) fn large(&self, key: &str) -> Result<usize, ModelError> {
        self.size(key, None, MAX_WIDTH, 1)
    }

    pub(crate) fn positions(&self, key: &str) -> Result<usize, ModelError> {
        self.size(key, None, MAX_POSITIONS, 1)
    }

    pub(super) fn is_on(&self, key: &str) -> Result<bool, ModelError> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    /// A list with an entry for each of `layers`, if there is one.
    pub(super) fn by_layer<'a, T: serde::Deserialize<'a>>(
        &'a self,
        key: &str,
        layers: usize,
    ) -> Result<Option<Vec<T>>, ModelError> {
        match self.get::<Vec<T>>(key)? {
            Some(list) if list.len() < layers => {
                Err(self.damaged(format!("`{key}` lists {} of {layers} layers", list.len())))
            }
            list => Ok(list),
        }
    }
}
