use std::f64::consts::TAU;

use crate::{ModelError, files::Settings};

/// Rotary position embedding over the whole head, pairing dimension `i` with `i + head_dim / 2`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rope {
    base: f64,
    scaling: Scaling,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scaling {
    Linear {
        factor: f64,
    },
    /// Slows the pairs that turn fewer than `low` times in the `original` context, keeps those that
    /// turn more than `high` times, and blends between.
    Llama3 {
        factor: f64,
        low: f64,
        high: f64,
        original: f64,
    },
}

impl Rope {
    pub(crate) fn read(config: &Settings) -> Result<Self, ModelError> {
        let mut rope = Self { base: 10_000.0, scaling: Scaling::Linear { factor: 1.0 } };
        rope.read_base(config)?;
        for key in ["rope_parameters", "rope_scaling"] {
            if let Some(section) = config.section(key)? {
                rope.read_base(&section)?;
                rope.scaling = Scaling::read(&section)?;
            }
        }
        Ok(rope)
    }

    fn read_base(&mut self, settings: &Settings) -> Result<(), ModelError> {
        for key in ["rope_traditional", "rope_interleaved"] {
            if settings.get(key)? == Some(true) {
                return Err(settings.unsupported(format!("`{key}`")));
            }
        }
        if settings.positive("partial_rotary_factor", Some(1.0))? != 1.0 {
            return Err(settings.unsupported("`partial_rotary_factor`".to_owned()));
        }
        self.base = settings.positive("rope_theta", Some(self.base))?;
        Ok(())
    }

    /// Radians a position for each of the `head_dim / 2` pairs.
    pub fn inverse_frequencies(&self, head_dim: usize) -> Vec<f32> {
        let plain = |pair: usize| self.base.powf(-2.0 * pair as f64 / head_dim as f64);
        (0..head_dim / 2).map(|pair| self.scaling.apply(plain(pair)) as f32).collect()
    }
}

impl Scaling {
    fn read(section: &Settings) -> Result<Self, ModelError> {
        match section.get("rope_type")?.or(section.get("type")?).unwrap_or("default") {
            "default" => Ok(Self::Linear { factor: 1.0 }),
            "linear" => Ok(Self::Linear { factor: section.positive("factor", None)? }),
            "llama3" => Ok(Self::Llama3 {
                factor: section.positive("factor", None)?,
                low: section.positive("low_freq_factor", Some(1.0))?,
                high: section.positive("high_freq_factor", Some(4.0))?,
                original: section.positive("original_max_position_embeddings", Some(8192.0))?,
            }),
            other => Err(section.unsupported(format!("`{other}` RoPE scaling"))),
        }
    }

    fn apply(self, frequency: f64) -> f64 {
        match self {
            Self::Linear { factor } => frequency / factor,
            Self::Llama3 { factor, low, high, original } => {
                let kept = match original * frequency / TAU {
                    turns if turns <= low => 0.0,
                    turns if turns >= high => 1.0,
                    turns => (turns - low) / (high - low),
                };
                frequency * (kept + (1.0 - kept) / factor)
            }
        }
    }
}
