//! Which handler a request goes to, and `/health`.

use std::sync::Arc;

use hyper::{Method, StatusCode, header::HeaderValue};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::{
    Service, access, chat, completions,
    error::ApiError,
    fields::Fields,
    http::{self, Request, Response},
    speak, transcriptions,
};
use crate::switchboard::{MOST_REQUESTS, Refusal};

const MOST_JSON_BYTES: u64 = 8_000_000;

enum Route {
    Health,
    Models,
    Model(String),
    Chat,
    Completions,
    Transcriptions,
    Speech,
}

impl Route {
    fn find(path: &str) -> Option<(&'static str, Self)> {
        Some(match path.trim_end_matches('/') {
            "/health" | "/v1/health" => ("GET", Self::Health),
            "/v1/models" => ("GET", Self::Models),
            "/v1/chat/completions" => ("POST", Self::Chat),
            "/v1/completions" => ("POST", Self::Completions),
            "/v1/audio/transcriptions" => ("POST", Self::Transcriptions),
            "/v1/audio/speech" => ("POST", Self::Speech),
            other => {
                let name = percent_decode_str(other.strip_prefix("/v1/models/")?);
                ("GET", Self::Model(name.decode_utf8_lossy().into_owned()))
            }
        })
    }
}

pub async fn answer(service: Arc<Service>, request: Request) -> Response {
    let route = Route::find(request.uri().path());
    let allowed = route.as_ref().map(|(method, _)| HeaderValue::from_static(method));
    dispatch(service, route, request).await.unwrap_or_else(|error| {
        // Its message may quote the request, which stays out of the log.
        tracing::info!(status = error.status.as_u16(), code = error.code, "API request refused");
        let mut response = error.response();
        if let (StatusCode::METHOD_NOT_ALLOWED, Some(allowed)) = (error.status, allowed) {
            response.headers_mut().insert("allow", allowed);
        }
        response
    })
}

async fn dispatch(
    service: Arc<Service>,
    route: Option<(&str, Route)>,
    request: Request,
) -> Result<Response, ApiError> {
    access::check(request.headers(), service.key.as_deref())?;
    let path = request.uri().path();
    let (method, route) = route.ok_or_else(|| {
        let message = format!("There is nothing at {path}. A client's base URL ends in /v1.");
        ApiError::new(StatusCode::NOT_FOUND, "unknown_url", message)
    })?;
    let is_head = request.method() == Method::HEAD && method == "GET";
    if request.method() != method && !is_head {
        let message = format!("{path} takes {method}.");
        return Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message));
    }
    if method == "POST" && service.board.guests() >= MOST_REQUESTS {
        return Err(Refusal::Full.into());
    }
    let fields = async |request: Request| {
        Fields::parse(&http::read(request.into_body(), MOST_JSON_BYTES).await?)
    };
    match route {
        Route::Health => Ok(health(&service)),
        Route::Models => {
            Ok(http::json(&json!({ "object": "list", "data": service.models().await? })))
        }
        Route::Model(name) => {
            let mut models = service.models().await?.into_iter();
            let found = models.find(|model| model["id"] == name);
            let missing = || ApiError::no_model(format!("The model `{name}` is not served here."));
            Ok(http::json(&found.ok_or_else(missing)?))
        }
        Route::Chat => chat::answer(service, fields(request).await?).await,
        Route::Transcriptions => transcriptions::answer(service, request).await,
        Route::Speech => speak::answer(service, fields(request).await?).await,
        Route::Completions => completions::answer(service, fields(request).await?).await,
    }
}

fn health(service: &Service) -> Response {
    let condition = service.board.condition();
    let halt = condition.halt.map(ApiError::from);
    let mut body = json!({
        "status": match (&halt, condition.is_loading) {
            (Some(_), _) => "halted",
            (None, true) => "loading",
            (None, false) => "ok",
        },
        "model": condition.loaded.as_ref().map(|info| &info.spec.name),
        "context": condition.loaded.as_ref().map(|info| info.context),
        "requests": service.board.guests(),
        "engine_pid": condition.pid,
    });
    if let Some(halt) = &halt {
        body["error"] = halt.body()["error"].take();
    }
    let mut response = http::json(&body);
    *response.status_mut() = halt.map_or(StatusCode::OK, |halt| halt.status);
    response
}
