//! What can go wrong on the engine thread, and how to say it to the user.

use std::{backtrace::Backtrace, fmt};

use prompt::{DoesNotFit, ModelError, PromptError};
use protocol::{Failure, FailureKind};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    Thrown(mlx_bridge::Error),
    Panicked {
        message: String,
        trace: Option<Backtrace>,
    },
    /// A cause that we found ourselves, already in the user's words.
    Known(Failure),
}

impl Error {
    pub fn not_a_number() -> Self {
        Self::Known(Failure::new(
            FailureKind::Backend,
            "the model's output is not a number (NaN)",
            "Its weights may be damaged: download it again, or try another model.",
        ))
    }

    /// The words of whatever failed, without ours around them.
    pub fn cause(&self) -> String {
        match self {
            Self::Thrown(error) => error.to_string(),
            Self::Panicked { message, .. } | Self::Known(Failure { message, .. }) => {
                message.clone()
            }
        }
    }

    pub fn backtrace(&self) -> Option<&Backtrace> {
        match self {
            Self::Thrown(error) => Some(error.backtrace()),
            Self::Panicked { trace, .. } => trace.as_ref(),
            Self::Known(_) => None,
        }
    }

    pub fn failure(&self) -> Failure {
        match self {
            Self::Thrown(error) => explain_throw(&error.to_string()),
            Self::Panicked { message, .. } => Failure::new(
                FailureKind::Panic,
                format!("the engine hit a bug: {message}"),
                "Try again. If it repeats, please report it with the backtrace from the log.",
            ),
            Self::Known(failure) => failure.clone(),
        }
    }
}

fn explain_throw(said: &str) -> Failure {
    let lower = said.to_lowercase();
    let mentions = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let failure = |what: &str, advice: &str| {
        Failure::new(FailureKind::Backend, format!("{what}: {said}"), advice)
    };
    if mentions(&["cache thrashing"]) {
        // MLX names the variable of the cache that is too small.
        let mut words = lower.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let knob =
            words.find_map(|word| word.strip_prefix("mlx_").filter(|key| key.ends_with("_size")));
        failure(
            "one of MLX's caches is too small",
            "Raise that cache's size, or turn the thrashing check off.",
        )
        .concerning(knob.unwrap_or("cuda_graph_cache_size"))
    } else if mentions(&[
        "out of memory",
        "outofmemory",
        "insufficient memory",
        "malloc",
        "bad_alloc",
    ]) {
        failure(
            "MLX ran out of memory",
            "Lower the cache limit or the context, or use fewer bits or a smaller model.",
        )
        .concerning("cache_limit")
    } else if mentions(&["timeout", "timed out"]) {
        failure("the GPU took too long", "Try again. If it repeats, send it less work at a time.")
            .concerning("max_ops_per_buffer")
    } else {
        failure("MLX failed", "Try again. If it repeats, the log has the details.")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failure().fmt(f)
    }
}

impl std::error::Error for Error {}

impl From<mlx_bridge::Error> for Error {
    fn from(error: mlx_bridge::Error) -> Self {
        Self::Thrown(error)
    }
}

macro_rules! known {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::Known(cause.into())
            }
        }
    )*};
}
known!(Failure, ModelError, PromptError, DoesNotFit);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throw_keeps_its_words_and_points_at_the_knob_that_concerns_it() {
        for (said, knob) in [
            (
                "Cache thrashing is happening, raise MLX_CUDA_SDPA_CACHE_SIZE.",
                Some("cuda_sdpa_cache_size"),
            ),
            ("[metal::malloc] Attempting to allocate 99 bytes", Some("cache_limit")),
            (
                "[METAL] Command buffer execution failed: Caused GPU Timeout Error",
                Some("max_ops_per_buffer"),
            ),
            ("[matmul] shapes differ", None),
        ] {
            let failure = Error::from(mlx_bridge::drill::try_throw(said).unwrap_err()).failure();
            assert!(failure.message.ends_with(said) && !failure.advice.is_empty());
            assert_eq!(failure.setting.as_deref(), knob);
        }
    }
}
