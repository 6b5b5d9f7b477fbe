//! A remote's HTTP interface, and its failures in words.

use std::{
    fmt::Display,
    io::{BufRead, BufReader},
    time::Duration,
};

use protocol::{Failure, Remote};
use serde_json::Value;
use ureq::{
    Agent, Body, Proxy, RequestBuilder,
    http::{HeaderValue, Response, Uri},
};

use super::failure;
use crate::{is_loopback, key_in};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const MOST_ERROR_BYTES: u64 = 100_000;
const MOST_QUOTED_CHARACTERS: usize = 400;

/// It has no `Debug`, since it holds the key.
pub struct Endpoint {
    pub agent: Agent,
    remote: Remote,
    base: Uri,
    key: Option<String>,
}

/// Checks a remote's URL, without any request.
pub fn check_url(url: &str) -> Result<(), Failure> {
    parse(url).map(drop)
}

/// The URL is never quoted, since a mistaken one may hold a password.
fn parse(url: &str) -> Result<Uri, Failure> {
    let uri = url.trim().parse::<Uri>().ok().filter(|uri| {
        let has_host = uri.host().is_some_and(|host| !host.is_empty());
        has_host && matches!(uri.scheme_str(), Some("http" | "https"))
    });
    let uri = uri.ok_or_else(|| {
        let advice = "Write it as in https://example.com/v1 or http://localhost:11434/v1.";
        failure("the remote's url is not an http:// or https:// address", advice)
    })?;
    if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        let advice =
            "Put the key in an environment variable, and name that in the remote's section.";
        return Err(failure("the remote's url holds a user name or a password", advice));
    }
    Ok(uri)
}

impl Endpoint {
    /// `patience` is how long the server may stay silent.
    pub fn new(remote: &Remote, patience: Duration) -> Result<Self, Failure> {
        let base = parse(&remote.url)?;
        let key = remote.key_variable.as_ref().map(|variable| {
            let key = key_in(variable).filter(|key| HeaderValue::from_str(key).is_ok());
            key.ok_or_else(|| {
                let message = format!("there is no key for {} in {variable}", remote.name);
                failure(message, "Export that variable, then start mlxchat again.")
            })
        });
        let is_near = base.host().is_some_and(is_loopback);
        let mut settings = Agent::config_builder()
            .user_agent(concat!("mlxchat/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // The chat, like the key, goes only where the user has said.
            .max_redirects(0)
            .proxy(Proxy::try_from_env().filter(|_| !is_near))
            .timeout_resolve(Some(CONNECT_PATIENCE))
            .timeout_connect(Some(CONNECT_PATIENCE))
            .timeout_per_read(Some(patience))
            .timeout_per_write(Some(patience));
        // Reading the system's certificates takes longer than a whole request to a near server.
        if base.scheme_str() == Some("https") || !is_near {
            settings = settings.tls_config(hub::system_trust());
        }
        let agent = settings.build().new_agent();
        Ok(Self { agent, remote: remote.clone(), base, key: key.transpose()? })
    }

    pub fn models(&self) -> Result<Vec<String>, Failure> {
        let mut response = self.accept(self.signed(self.agent.get(self.url("models"))).call())?;
        let text = response.body_mut().read_to_vec().map_err(|error| self.lost(error))?;
        let list = serde_json::from_slice::<Value>(&text).unwrap_or_default();
        let models = list["data"].as_array().or(list.as_array());
        let models = models.ok_or_else(|| self.foreign("a list of models"))?;
        Ok(models.iter().filter_map(|model| Some(model["id"].as_str()?.to_owned())).collect())
    }

    /// The event stream that answers `body`.
    pub fn chat(&self, body: &Value) -> Result<impl BufRead + use<>, Failure> {
        let request = self.signed(self.agent.post(self.url("chat/completions")));
        let request =
            request.content_type("application/json").header("accept", "text/event-stream");
        let response = self.accept(request.send(body.to_string()))?;
        if response.body().mime_type() != Some("text/event-stream") {
            return Err(self.foreign("a streamed reply"));
        }
        Ok(BufReader::new(response.into_body().into_reader()))
    }

    fn url(&self, route: &str) -> String {
        let path = self.base.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        let path = if path.is_empty() { "/v1" } else { path };
        let query = self.base.query().map(|query| format!("?{query}")).unwrap_or_default();
        let scheme = self.base.scheme_str().unwrap_or_default();
        format!("{scheme}://{}{path}/{route}{query}", self.authority())
    }

    fn authority(&self) -> &str {
        self.base.authority().map_or("", |authority| authority.as_str())
    }

    fn signed<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        let bearer = self.key.as_ref().map(|key| HeaderValue::try_from(format!("Bearer {key}")));
        let Some(Ok(mut bearer)) = bearer else { return request };
        bearer.set_sensitive(true);
        request.header("authorization", bearer)
    }

    fn accept(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>, Failure> {
        let mut response = sent.map_err(|error| self.lost(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let wait = header("retry-after").and_then(|seconds| seconds.parse::<u32>().ok());
        let advice = match (status.as_u16(), &self.remote.key_variable, wait) {
            (300..400, ..) => format!(
                "Redirects are not followed. If you trust {}, make it the remote's url.",
                self.quote(header("location").unwrap_or("the new address"))
            ),
            (401 | 403, Some(variable), _) => format!("Check the key in {variable}."),
            (401 | 403, None, _) => {
                "It wants a key: name its variable in the remote's section.".into()
            }
            (404 | 405, ..) => {
                "Check the model's name, and the url, which usually ends in /v1.".into()
            }
            (429 | 503, _, Some(seconds)) => format!("It is busy. Try again in {seconds} s."),
            (429, ..) => "It is busy, or your quota is spent. Wait, then try again.".into(),
            (400..500, ..) => "Shorten the chat, or unset the setting that it names.".into(),
            _ => "Try again, or look in that server's log.".into(),
        };
        let body = response.body_mut().with_config().limit(MOST_ERROR_BYTES).read_to_vec();
        let body = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
        let said = self.complaint(&body).map(|said| format!(": {said}")).unwrap_or_default();
        Err(self.failed(format!("answered {status}{said}"), advice))
    }

    /// The message of an error, wherever OpenAI, ollama, vLLM or FastAPI puts it.
    pub fn complaint(&self, body: &Value) -> Option<String> {
        let places = [&body["error"]["message"], &body["error"], &body["message"], &body["detail"]];
        places.into_iter().find_map(Value::as_str).map(|text| self.quote(text))
    }

    /// Some servers repeat a key that they refuse.
    pub fn quote(&self, text: &str) -> String {
        let text = self.key.iter().fold(text.to_owned(), |text, key| text.replace(key, "[key]"));
        text.chars().take(MOST_QUOTED_CHARACTERS).collect()
    }

    pub fn lost(&self, error: impl Into<ureq::Error>) -> Failure {
        let cause = match error.into() {
            ureq::Error::Timeout(_) => {
                return self.failed("stopped answering", "Check the server, then try again.");
            }
            ureq::Error::Io(error) => error.to_string(),
            other => other.to_string(),
        };
        let advice = if cause.contains("certificate") {
            "If its authority is a private one, add that to the system's store or to SSL_CERT_FILE."
        } else {
            "Check that the server is running and the url is right, then try again."
        };
        self.failed(format!("cannot be reached: {cause}"), advice)
    }

    pub fn foreign(&self, wanted: &str) -> Failure {
        let advice =
            "Check that the url is that of an OpenAI-compatible API; it usually ends in /v1.";
        self.failed(format!("did not answer with {wanted}"), advice)
    }

    pub fn failed(&self, what: impl Display, advice: impl Into<String>) -> Failure {
        failure(format!("{} ({}) {what}", self.remote.name, self.authority()), advice)
    }
}
