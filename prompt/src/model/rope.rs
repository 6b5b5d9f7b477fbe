use std::f64::consts::TAU;

use crate::{ModelError, files::Settings};

/// Rotary position embedding. Each of a head's first dimensions pairs with one among as many after them.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Radians a position, for each pair.
    pub inverse_frequencies: Vec<f32>,
    /// A factor for the dimensions that turn.
    pub magnitude: f32,
    /// Queries grow by this much with the logarithm of how many such contexts have passed.
    query_growth: Option<(f32, usize)>,
}

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";

impl Rope {
    pub(super) fn read(
        config: &Settings,
        sliding: bool,
        head_size: usize,
    ) -> Result<Self, ModelError> {
        let rope = &gather(config, sliding)?;
        for key in ["rope_traditional", "rope_interleaved"] {
            if rope.get(key)? == Some(true) {
                return Err(rope.unsupported(format!("`{key}`")));
            }
        }
        let kind = rope.get("rope_type")?.or(rope.get("type")?).unwrap_or("default");
        let share = rope.positive("partial_rotary_factor", Some(1.0))?;
        let turning = (head_size as f64 * share) as usize / 2;
        if !(1..=head_size / 2).contains(&turning) {
            return Err(rope.unsupported(format!("`partial_rotary_factor` of {share}")));
        }
        let pairs = if kind == "proportional" { head_size / 2 } else { turning };
        let base = rope.positive("rope_theta", Some(10_000.0))?;
        let mut frequencies: Vec<f64> =
            (0..pairs).map(|pair| base.powf(-(pair as f64) / pairs as f64)).collect();
        frequencies[turning..].fill(0.0);

        let mut magnitude = 1.0;
        match kind {
            // Text turns all of mrope's sections alike, and dynamic scaling starts past the model's context.
            "default" | "mrope" | "dynamic" => {}
            "linear" | "proportional" => {
                let factor = rope.positive("factor", (kind == "proportional").then_some(1.0))?;
                frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
            }
            "llama3" => llama3(rope, &mut frequencies)?,
            "yarn" if !rope.values.contains_key("long_factor") => {
                magnitude = yarn(rope, base, &mut frequencies)?
            }
            "longrope" | "su" | "yarn" => magnitude = long_rope(rope, &mut frequencies)?,
            other => return Err(rope.unsupported(format!("`{other}` RoPE scaling"))),
        }
        let mut query_growth = None;
        if let Some(growth) = rope.get("llama_4_scaling_beta")? {
            query_growth = Some((growth, rope.positive(ORIGINAL_CONTEXT, None)?.ceil() as usize));
        }
        Ok(Self {
            inverse_frequencies: frequencies
                .into_iter()
                .map(|frequency| frequency as f32)
                .collect(),
            magnitude: rope.positive("attention_factor", Some(magnitude))? as f32,
            query_growth,
        })
    }

    pub fn grows_queries(&self) -> bool {
        self.query_growth.is_some()
    }

    pub fn query_gain(&self, position: usize) -> f32 {
        self.query_growth
            .map_or(1.0, |(growth, context)| 1.0 + growth * ((position / context) as f32).ln_1p())
    }
}

/// One kind of layer's settings, from wherever older and newer configs keep them.
fn gather(config: &Settings, sliding: bool) -> Result<Settings, ModelError> {
    let mut rope = Settings { file: config.file.clone(), values: Default::default() };
    let top_level = [
        "rope_theta",
        "partial_rotary_factor",
        "rope_traditional",
        "rope_interleaved",
        "max_position_embeddings",
        ORIGINAL_CONTEXT,
    ];
    rope.values.extend(
        top_level.into_iter().filter_map(|key| Some((key.into(), config.values.get(key)?.clone()))),
    );
    let local_base = config.values.get("rope_local_base_freq").filter(|_| sliding);
    rope.values.extend(local_base.map(|base| ("rope_theta".into(), base.clone())));
    for key in ["rope_parameters", "rope_scaling"] {
        let Some(section) = config.section(key)? else { continue };
        match section.section(if sliding { "sliding_attention" } else { "full_attention" })? {
            Some(own) => rope.values.extend(own.values),
            None if local_base.is_none() => rope.values.extend(section.values),
            None => {}
        }
    }
    Ok(rope)
}

/// `kept` is 1 for a pair that stays as it is, and 0 for one that slows by all of `factor`.
fn slow(frequency: &mut f64, factor: f64, kept: f64) {
    let kept = kept.clamp(0.0, 1.0);
    *frequency *= kept + (1.0 - kept) / factor;
}

/// Slows the pairs that turn few times in the original context.
fn llama3(rope: &Settings, frequencies: &mut [f64]) -> Result<(), ModelError> {
    let (factor, original) =
        (rope.positive("factor", None)?, rope.positive(ORIGINAL_CONTEXT, Some(8192.0))?);
    let (low, high) = (
        rope.positive("low_freq_factor", Some(1.0))?,
        rope.positive("high_freq_factor", Some(4.0))?,
    );
    for frequency in frequencies {
        let turns = original * *frequency / TAU;
        slow(frequency, factor, (turns - low) / (high - low).max(f64::MIN_POSITIVE));
    }
    Ok(())
}

/// The same, with a blend that is even in the pairs' order. Returns the magnitude.
fn yarn(rope: &Settings, base: f64, frequencies: &mut [f64]) -> Result<f64, ModelError> {
    let factor = rope.positive("factor", None)?;
    let original = rope.positive(ORIGINAL_CONTEXT, rope.get("max_position_embeddings")?)?;
    let pairs = frequencies.len() as f64;
    let pair_with = |turns: f64| pairs * (original / (turns * TAU)).log(base);
    let mut first = pair_with(rope.positive("beta_fast", Some(32.0))?);
    let mut last = pair_with(rope.positive("beta_slow", Some(1.0))?);
    if rope.get("truncate")?.unwrap_or(true) {
        (first, last) = (first.floor(), last.ceil());
    }
    (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
    for (pair, frequency) in frequencies.iter_mut().enumerate() {
        slow(frequency, factor, 1.0 - (pair as f64 - first) / (last - first).max(0.001));
    }
    let growth = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
    Ok(match (rope.get("mscale")?, rope.get("mscale_all_dim")?) {
        (Some(own), Some(all)) if own != 0.0 && all != 0.0 => growth(own) / growth(all),
        _ => growth(1.0),
    })
}

/// A factor for each pair. The long ones apply at every length, since a cache cannot change its keys when
/// a chat outgrows the short ones. Returns the magnitude.
fn long_rope(rope: &Settings, frequencies: &mut [f64]) -> Result<f64, ModelError> {
    let factors: Vec<f64> = rope.require("long_factor")?;
    if factors.len() != frequencies.len() || factors.iter().any(|&factor| factor <= 0.0) {
        return Err(
            rope.damaged(format!("`long_factor` is not {} positive numbers", frequencies.len()))
        );
    }
    frequencies.iter_mut().zip(factors).for_each(|(frequency, factor)| *frequency /= factor);
    let original = rope.positive(ORIGINAL_CONTEXT, Some(4096.0))?;
    let longer = rope.positive("max_position_embeddings", None)? / original;
    Ok((1.0 + rope.positive("factor", Some(longer))?.max(1.0).log(original)).sqrt())
}
