use kernels::Sampler;
use protocol::{Failure, FailureKind, Sampling};

/// Fills in our defaults. Returns the settings in force, for the front end and for the kernels.
pub fn resolve(asked: Sampling) -> Result<(Sampling, Sampler), Failure> {
    let sampler = Sampler {
        temperature: asked.temperature.unwrap_or(Sampling::DEFAULT_TEMPERATURE),
        top_k: asked.top_k.unwrap_or(Sampling::DEFAULT_TOP_K),
        top_p: asked.top_p.unwrap_or(Sampling::DEFAULT_TOP_P),
        min_p: asked.min_p.unwrap_or(Sampling::DEFAULT_MIN_P),
        repetition_penalty: asked
            .repetition_penalty
            .unwrap_or(Sampling::DEFAULT_REPETITION_PENALTY),
        // Short enough to be typed back in.
        seed: asked.seed.unwrap_or_else(|| fastrand::u32(..).into()),
    };
    let Sampler { temperature, top_k, top_p, min_p, repetition_penalty, seed } = sampler;
    for (name, value, allowed, wanted) in [
        ("temperature", temperature, 0.0..=1e3, "from 0 to 1000"),
        ("top_p", top_p, 0.0..=1.0, "from 0 to 1"),
        ("min_p", min_p, 0.0..=1.0, "from 0 to 1"),
        ("repetition_penalty", repetition_penalty, 1e-3..=1e3, "from 0.001 to 1000"),
    ] {
        if !allowed.contains(&value) {
            return Err(Failure::new(
                FailureKind::BadInput,
                format!("{name} cannot be {value}"),
                format!("Set it {wanted}."),
            ));
        }
    }
    let in_force = Sampling {
        temperature: Some(temperature),
        top_k: Some(top_k),
        top_p: Some(top_p),
        min_p: Some(min_p),
        repetition_penalty: Some(repetition_penalty),
        seed: Some(seed),
    };
    Ok((in_force, sampler))
}
