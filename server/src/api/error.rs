//! Errors in OpenAI's shape.

use std::fmt::Display;

use hyper::{StatusCode, header::HeaderValue};
use protocol::{Failure, FailureKind};
use serde_json::{Value, json};

use super::http::{self, Response};
use crate::switchboard::{MOST_REQUESTS, Refusal};

/// A message may quote a value from the request, which may be megabytes long.
const MOST_CHARACTERS: usize = 1000;

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub code: &'static str,
    message: String,
    /// The field at fault.
    param: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: shortened(message), param: None }
    }

    pub fn about(self, param: &str) -> Self {
        Self { param: Some(shortened(param)), ..self }
    }

    pub fn invalid(param: &str, problem: impl Display) -> Self {
        Self::of_field("invalid_value", param, problem)
    }

    pub fn missing(param: &str) -> Self {
        Self::of_field("missing_required_parameter", param, "is required")
    }

    pub fn unsupported(param: &str, problem: impl Display) -> Self {
        Self::of_field("unsupported_parameter", param, problem)
    }

    fn of_field(code: &'static str, param: &str, problem: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, format!("`{param}` {problem}.")).about(param)
    }

    pub fn no_model(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "model_not_found", message).about("model")
    }

    pub fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "server_stopping", "The server is stopping.")
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", cause)
    }

    pub fn body(&self) -> Value {
        let kind = match self.status.as_u16() {
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let Self { message, param, code, .. } = self;
        json!({ "error": { "message": message, "type": kind, "param": param, "code": code } })
    }

    pub fn response(&self) -> Response {
        let mut response = http::json(&self.body());
        *response.status_mut() = self.status;
        let hint = match (self.status.as_u16(), self.code) {
            (401, _) => Some(("www-authenticate", "Bearer")),
            // OpenAI's clients would otherwise retry, which cannot help.
            (_, "engine_halted" | "out_of_memory") => Some(("x-should-retry", "false")),
            (429 | 503, _) => Some(("retry-after", "1")),
            _ => None,
        };
        if let Some((name, value)) = hint {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

fn shortened(text: impl Display) -> String {
    text.to_string().chars().take(MOST_CHARACTERS).collect()
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let (status, code, param) = match failure.kind {
            FailureKind::BadInput => {
                let param = failure.setting.as_deref().map(|setting| match setting {
                    "schema" => "response_format",
                    other => other,
                });
                (StatusCode::BAD_REQUEST, "invalid_value", param)
            }
            FailureKind::TooLong => (StatusCode::BAD_REQUEST, "context_length_exceeded", None),
            FailureKind::Model => (StatusCode::BAD_REQUEST, "model_unusable", Some("model")),
            FailureKind::OtherModel => (StatusCode::SERVICE_UNAVAILABLE, "model_changed", None),
            FailureKind::Memory => (StatusCode::SERVICE_UNAVAILABLE, "out_of_memory", None),
            FailureKind::Halted => (StatusCode::SERVICE_UNAVAILABLE, "engine_halted", None),
            FailureKind::Backend
            | FailureKind::Panic
            | FailureKind::Crash
            | FailureKind::Remote => (StatusCode::INTERNAL_SERVER_ERROR, "engine_failure", None),
        };
        let message = format!("{}. {}", failure.message.trim_end_matches('.'), failure.advice);
        Self { param: param.map(str::to_owned), ..Self::new(status, code, message) }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let full = format!("The queue holds {MOST_REQUESTS} requests and is full. Try again soon.");
        match refusal {
            Refusal::Full => Self::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", full),
            Refusal::Closed => Self::stopping(),
        }
    }
}
