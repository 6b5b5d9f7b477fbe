//! Who is answered at all.

use hyper::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, HOST, ORIGIN},
    http::uri::Authority,
};
use subtle::ConstantTimeEq;

use super::error::ApiError;
use crate::is_loopback;

pub fn check(headers: &HeaderMap, key: Option<&str>) -> Result<(), ApiError> {
    // A browser sends no Origin for an image or a script, but says where the request came from.
    let site = headers.get("sec-fetch-site");
    if headers.contains_key(ORIGIN) || site.is_some_and(|site| site != "none") {
        let message = "Requests from web pages are refused.";
        return Err(ApiError::new(StatusCode::FORBIDDEN, "origin_not_allowed", message));
    }
    match key {
        Some(key) => check_key(headers, key),
        None => check_host(headers),
    }
}

fn check_key(headers: &HeaderMap, key: &str) -> Result<(), ApiError> {
    let given = headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    let (scheme, token) = given.split_at_checked("Bearer ".len()).unwrap_or_default();
    if scheme.eq_ignore_ascii_case(b"Bearer ") && token.trim_ascii().ct_eq(key.as_bytes()).into() {
        return Ok(());
    }
    let message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.";
    Err(ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message))
}

/// A page whose own name has been pointed at this machine is not cross-origin, but sends that name.
fn check_host(headers: &HeaderMap) -> Result<(), ApiError> {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if host.is_some_and(|host| is_loopback(host.host())) {
        return Ok(());
    }
    let message = "Without an API key, the Host must be localhost or a loopback address.";
    Err(ApiError::new(StatusCode::FORBIDDEN, "host_not_allowed", message))
}
