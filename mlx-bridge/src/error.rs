use std::{backtrace::Backtrace, sync::Arc};

pub type Result<T> = std::result::Result<T, Error>;

/// What MLX threw, and the Rust call that it came out of.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    trace: Arc<Backtrace>,
    is_panic: bool,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            trace: Arc::new(Backtrace::force_capture()),
            is_panic: false,
        }
    }

    pub(crate) fn panicked(text: &str) -> Self {
        Self { is_panic: true, ..Self::new(format!("a kernel panicked: {text}")) }
    }

    pub fn is_panic(&self) -> bool {
        self.is_panic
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
