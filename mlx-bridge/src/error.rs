use std::{backtrace::Backtrace, sync::Arc};

pub type Result<T> = std::result::Result<T, Error>;

/// What MLX threw, and the Rust call that it came out of.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    trace: Arc<Backtrace>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), trace: Arc::new(Backtrace::force_capture()) }
    }

    pub fn backtrace(&self) -> &Backtrace {
        &self.trace
    }
}

impl From<cxx::Exception> for Error {
    fn from(exception: cxx::Exception) -> Self {
        Self::new(exception.what())
    }
}
