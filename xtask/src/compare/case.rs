//! Which rows there are, and which of them `--only` picks.

use std::fmt;

use anyhow::{Result, ensure};

pub const SMALL: &str = "135M";
pub const MEDIUM: &str = "360M";
pub const LARGE: &str = "1.7B";
const SIZES: &[&str] = &[SMALL, MEDIUM, LARGE];
const BITS: &[u8] = &[4, 8, 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Model {
    pub size: &'static str,
    pub bits: u8,
}

pub const DRAFT: Model = Model { size: SMALL, bits: 4 };

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}-bit", self.size, self.bits)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Prefill,
    Decode,
    Depth,
    Reply,
    Cost,
    Rewrite,
    Launch,
    Memory,
    Concurrent,
}

/// Each kind with its name, and the sizes and bits that it runs at by default.
const KINDS: [(Kind, &str, &[&str], &[u8]); 9] = [
    (Kind::Prefill, "prefill", SIZES, BITS),
    (Kind::Decode, "decode", SIZES, BITS),
    (Kind::Depth, "depth", &[MEDIUM], &[4]),
    (Kind::Reply, "reply", &[LARGE], &[4]),
    (Kind::Cost, "cost", &[SMALL], &[4, 8]),
    (Kind::Rewrite, "rewrite", &[LARGE], &[4]),
    (Kind::Launch, "launch", &[LARGE], &[4, 8]),
    (Kind::Memory, "memory", &[LARGE], &[4, 8]),
    (Kind::Concurrent, "concurrent", &[LARGE], &[4, 8]),
];

/// The kinds to run on each model, the quickest models first.
pub fn select(only: &[String]) -> Result<Vec<(Model, Vec<Kind>)>> {
    let names: [Vec<String>; 3] = [
        KINDS.iter().map(|(_, name, ..)| name.to_string()).collect(),
        SIZES.iter().map(ToString::to_string).collect(),
        BITS.iter().map(ToString::to_string).collect(),
    ];
    let known = names.concat();
    for word in only {
        ensure!(known.contains(word), "`{word}` is none of {}", known.join(", "));
    }
    let [by_kind, by_size, by_bits] =
        names.map(|group| group.iter().any(|name| only.contains(name)));
    let wants = |any_named: bool, name: &str, is_default: bool| match any_named {
        true => only.iter().any(|word| word == name) && (is_default || by_kind),
        false => is_default,
    };
    let models = SIZES.iter().flat_map(|&size| BITS.iter().map(move |&bits| Model { size, bits }));
    let kinds_of = |model: Model| -> Vec<Kind> {
        let wanted = KINDS.iter().filter(|(_, name, sizes, bits)| {
            wants(by_kind, name, true)
                && wants(by_size, model.size, sizes.contains(&model.size))
                && wants(by_bits, &model.bits.to_string(), bits.contains(&model.bits))
        });
        wanted.map(|&(kind, ..)| kind).collect()
    };
    Ok(models
        .map(|model| (model, kinds_of(model)))
        .filter(|(_, kinds)| !kinds.is_empty())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::{Kind::*, *};

    #[test]
    fn names_narrow_the_table_and_a_named_kind_goes_beyond_it() {
        let only = |words: &[&str]| select(&words.iter().map(|&w| w.into()).collect::<Vec<_>>());
        let at = |size, bits, kinds: &[Kind]| (Model { size, bits }, kinds.to_vec());
        assert_eq!(only(&[]).unwrap().len(), 9);
        assert_eq!(only(&["135M", "4"]).unwrap(), [at(SMALL, 4, &[Prefill, Decode, Cost])]);
        assert_eq!(
            only(&["depth", "reply", "8"]).unwrap(),
            [at(MEDIUM, 8, &[Depth]), at(LARGE, 8, &[Reply])]
        );
        assert!(only(&["7B"]).unwrap_err().to_string().contains("`7B` is none of prefill"));
    }
}
