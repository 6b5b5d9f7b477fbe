//! The models that we suggest, with sizes enough to say whether they fit before they are downloaded.

use prompt::{Footprint, ModelError};

use crate::{Hub, Listed, RepoId, Source, listing::Shape};

#[derive(Debug, PartialEq)]
pub(crate) struct Suggestion {
    id: &'static str,
    note: &'static str,
    bytes: u64,
    /// `None` for bf16.
    stored_bits: Option<u8>,
    /// Of the layers that see the whole context.
    kv_per_token: u64,
    pub max_positions: usize,
    draft: Option<SuggestedDraft>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SuggestedDraft {
    pub id: &'static str,
    pub bytes: u64,
}

const SMOLLM2_DRAFT: SuggestedDraft =
    SuggestedDraft { id: "HuggingFaceTB/SmolLM2-135M-Instruct", bytes: 271_170_520 };
const QWEN3_DRAFT: SuggestedDraft =
    SuggestedDraft { id: "mlx-community/Qwen3-0.6B-4bit", bytes: 342_884_352 };

/// The one that we know best, and then the largest first.
static SUGGESTIONS: [Suggestion; 11] = [
    Suggestion {
        draft: Some(SMOLLM2_DRAFT),
        ..bf16(
            "HuggingFaceTB/SmolLM2-1.7B-Instruct",
            "recommended",
            3_424_887_967,
            [24, 32, 64],
            8192,
        )
    },
    mlx(
        "mlx-community/Qwen3.6-35B-A3B-4bit",
        "3B active for each token",
        20_401_929_952,
        [10, 2, 256],
    ),
    mlx(
        "mlx-community/gemma-4-26b-a4b-it-4bit",
        "4B active for each token",
        15_608_614_044,
        [5, 2, 512],
    ),
    mlx("mlx-community/gpt-oss-20b-MXFP4-Q8", "always reasons", 12_025_908_224, [12, 8, 64]),
    mlx("mlx-community/Qwen3.5-9B-4bit", "can reason", 5_950_062_560, [8, 4, 256]),
    Suggestion {
        draft: Some(QWEN3_DRAFT),
        ..mlx("mlx-community/Qwen3-8B-4bit", "can reason", 4_600_000_000, [36, 8, 128])
    },
    mlx("mlx-community/gemma-4-e4b-it-4bit", "can reason", 5_216_992_212, [4, 2, 512]),
    mlx(
        "mlx-community/Qwen3-4B-Instruct-2507-4bit",
        "answers at once",
        2_280_000_000,
        [36, 8, 128],
    ),
    mlx("mlx-community/Llama-3.2-3B-Instruct-4bit", "answers at once", 1_863_319_552, [28, 8, 128]),
    bf16("HuggingFaceTB/SmolLM3-3B", "can reason", 6_167_533_167, [36, 4, 128], 65_536),
    bf16("HuggingFaceTB/SmolLM2-360M-Instruct", "for a quick try", 725_784_865, [32, 5, 64], 8192),
];

const fn bf16(
    id: &'static str,
    note: &'static str,
    bytes: u64,
    [full_layers, kv_heads, head_size]: [u64; 3],
    max_positions: usize,
) -> Suggestion {
    let kv_per_token = full_layers * kv_heads * 2 * (head_size * 2 + 4);
    Suggestion { id, note, bytes, stored_bits: None, kv_per_token, max_positions, draft: None }
}

/// A 4-bit conversion. Each can see at least the default context.
const fn mlx(id: &'static str, note: &'static str, bytes: u64, attention: [u64; 3]) -> Suggestion {
    Suggestion { stored_bits: Some(4), ..bf16(id, note, bytes, attention, 32_768) }
}

impl Suggestion {
    pub fn run_bits(&self, requested: Option<u8>) -> Result<u8, ModelError> {
        prompt::run_bits(self.stored_bits, requested)
    }

    pub fn footprint(&self, bits: u8) -> Footprint {
        let weights = match (self.stored_bits, u64::from(bits)) {
            // Scales and biases take half a bit for each weight.
            (None, bits @ ..16) => self.bytes / 32 * (2 * bits + 1),
            _ => self.bytes,
        };
        Footprint::new(weights, self.kv_per_token)
    }
}

pub(crate) fn draft_for(repo: &RepoId) -> Option<SuggestedDraft> {
    SUGGESTIONS.iter().find(|one| one.id.eq_ignore_ascii_case(&repo.id()))?.draft
}

pub(crate) fn draft_named(id: &str) -> Option<SuggestedDraft> {
    SUGGESTIONS.iter().filter_map(|one| one.draft).find(|draft| draft.id == id)
}

impl Hub {
    /// The models that we suggest and that are not on disk yet.
    pub fn suggested(&self) -> Vec<Listed> {
        let is_missing =
            |id: &str| id.parse().is_ok_and(|repo| self.cached(&repo).whole_snapshot().is_none());
        let listed = |one: &'static Suggestion| Listed {
            name: one.id.to_owned(),
            source: Source::Suggested,
            folder: None,
            bytes: one.bytes
                + one.draft.filter(|draft| is_missing(draft.id)).map_or(0, |draft| draft.bytes),
            note: one.note,
            shape: Ok(Shape::Suggested(one)),
        };
        SUGGESTIONS.iter().filter(|one| is_missing(one.id)).map(listed).collect()
    }
}
