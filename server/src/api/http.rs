//! Bodies, in and out.

use std::{io, time::Duration};

use futures_util::{Stream, StreamExt};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    StatusCode,
    body::{Body, Bytes, Frame, Incoming},
    header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue},
};
use serde_json::Value;
use tokio::time::timeout;

use super::error::ApiError;

/// How long a client may keep the server waiting, to send or to read.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// A body that says it is too large is refused unread.
pub async fn read(mut body: Incoming, limit: u64) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    while bytes.len() as u64 + body.size_hint().lower() <= limit {
        let frame = timeout(PATIENCE, body.frame()).await.map_err(|_| {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "The body stopped arriving.")
        })?;
        let Some(frame) = frame else { return Ok(bytes) };
        let frame = frame.map_err(|error| malformed(format!("it broke off ({error})")))?;
        bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    Err(too_large(format!("is larger than {}", hub::size(limit))))
}

pub fn too_large(how: String) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", format!("The body {how}."))
}

pub fn malformed(cause: impl std::fmt::Display) -> ApiError {
    let message = format!("The body cannot be read: {cause}.");
    ApiError::new(StatusCode::BAD_REQUEST, "invalid_body", message)
}

pub fn json(value: &Value) -> Response {
    whole("application/json", value.to_string())
}

pub fn whole(kind: &'static str, bytes: impl Into<Bytes>) -> Response {
    typed(kind, Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync())
}

/// The stream is dropped when the client leaves. An error breaks the connection off.
pub fn streamed<B: Into<Bytes>>(
    kind: &'static str,
    pieces: impl Stream<Item = io::Result<B>> + Send + 'static,
) -> Response {
    let frames = pieces.map(|piece| piece.map(|bytes| Frame::data(bytes.into())));
    typed(kind, StreamBody::new(frames).boxed_unsync())
}

/// One server-sent event. JSON never holds a bare line break.
pub fn event(data: &Value) -> String {
    format!("data: {data}\n\n")
}

fn typed(kind: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
