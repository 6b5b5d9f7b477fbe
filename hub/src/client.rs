//! The hub's HTTP interface.

use std::{collections::BTreeSet, io::Read, sync::Arc};

use serde::{Deserialize, de::DeserializeOwned};
use ureq::{
    Agent, Body,
    config::RedirectAuthHeaders,
    http::{HeaderValue, Response, Uri},
    tls::{Certificate, RootCerts, TlsConfig},
};

use crate::{Hub, HubError, RepoId, hash::is_hex};

/// A page of the listing has up to 1,000 files.
const MOST_PAGES: usize = 100;

pub(crate) struct Client {
    agent: Agent,
    endpoint: String,
    /// What messages call the hub. Unlike the endpoint, it cannot hold a password.
    host: String,
    authorization: Option<HeaderValue>,
    repo: RepoId,
}

pub(crate) struct RemoteFile {
    pub name: String,
    pub size: u64,
    /// Also the name of its blob.
    pub hash: String,
}

#[derive(Deserialize)]
pub(crate) struct Revision {
    #[serde(rename = "sha")]
    pub commit: String,
    #[serde(default)]
    pub id: String,
    #[serde(default)]
    pub tags: Vec<String>,
}

#[derive(Deserialize)]
struct TreeEntry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    size: u64,
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
    size: u64,
}

impl Client {
    pub fn new(hub: &Hub, repo: &RepoId) -> Result<Self, HubError> {
        let address = hub.endpoint.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some());
        let mut host =
            address.as_ref().and_then(Uri::host).map(str::to_owned).ok_or_else(|| {
                let cause =
                    "HF_ENDPOINT is not an address such as https://huggingface.co".to_owned();
                HubError::Network { host: "the hub".to_owned(), cause }
            })?;
        if let Some(proxy) = &hub.proxy
            && address.is_some_and(|address| !proxy.is_no_proxy(&address))
        {
            host = format!("{host} through the proxy {}", proxy.host());
        }
        let bearer = hub.token().map(|token| HeaderValue::try_from(format!("Bearer {token}")));
        let mut authorization = bearer.transpose().map_err(|_| HubError::BadToken)?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));

        let agent = Agent::config_builder()
            .user_agent(concat!("mlxchat/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // Small files and renamed models redirect within the hub, weights to a storage host.
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .proxy(hub.proxy.clone())
            .tls_config(system_trust())
            .timeout_resolve(Some(hub.stall))
            .timeout_connect(Some(hub.stall))
            .timeout_per_read(Some(hub.stall))
            .timeout_per_write(Some(hub.stall))
            .build()
            .new_agent();
        Ok(Self { agent, endpoint: hub.endpoint.clone(), host, authorization, repo: repo.clone() })
    }

    pub fn revision(&self) -> Result<Revision, HubError> {
        let path = format!("api/models/{}/revision/{}", self.repo.id(), self.repo.revision());
        let revision: Revision = self.json(self.get(&path, 0)?)?;
        if !is_hex(&revision.commit, 40) {
            return Err(HubError::BadAnswer(format!("{:?} is not a commit", revision.commit)));
        }
        Ok(revision)
    }

    /// The files at the top of the repository and in the folders of `wanted`, with hashes as the hub
    /// gave them.
    pub fn files(&self, commit: &str, wanted: &[&str]) -> Result<Vec<RemoteFile>, HubError> {
        let top = self.entries(commit)?;
        let folders: BTreeSet<_> =
            wanted.iter().filter_map(|name| Some(name.rsplit_once('/')?.0)).collect();
        let mut files = Vec::new();
        for folder in folders {
            if top.iter().any(|entry| folder.split('/').next() == Some(&entry.path)) {
                files.extend(self.entries(&format!("{commit}/{folder}"))?);
            }
        }
        Ok(top.into_iter().chain(files).filter_map(TreeEntry::into_file).collect())
    }

    fn entries(&self, tree: &str) -> Result<Vec<TreeEntry>, HubError> {
        let mut entries = Vec::new();
        let mut query = String::new();
        for _ in 0..MOST_PAGES {
            let page = self.get(&format!("api/models/{}/tree/{tree}{query}", self.repo.id()), 0)?;
            let next = header(&page, "link").and_then(next_page_query);
            entries.extend(self.json::<Vec<TreeEntry>>(page)?);
            match next {
                Some(next) => query = next,
                None => return Ok(entries),
            }
        }
        Err(HubError::BadAnswer("its list of files has no end".to_owned()))
    }

    /// A file from byte `from` on, and where it really starts, since a server may ignore the range.
    pub fn open(
        &self,
        commit: &str,
        name: &str,
        from: u64,
    ) -> Result<(u64, impl Read + use<>), HubError> {
        let response = self.get(&self.file_path(commit, name), from)?;
        let start = if response.status() == 206 { from } else { 0 };
        Ok((start, response.into_body().into_reader()))
    }

    pub fn text(&self, commit: &str, name: &str) -> Result<String, HubError> {
        let text = self.body(self.get(&self.file_path(commit, name), 0)?)?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    pub fn failed(&self, error: impl Into<ureq::Error>) -> HubError {
        let (host, error) = (self.host.clone(), error.into());
        let tls = match &error {
            ureq::Error::Rustls(tls) => Some(tls),
            ureq::Error::Io(io) => io.get_ref().and_then(|inner| inner.downcast_ref()),
            _ => None,
        };
        if let Some(rustls::Error::InvalidCertificate(cause)) = tls {
            return HubError::Certificate { host, cause: cause.to_string() };
        }
        let cause = match error {
            ureq::Error::Io(io) => io.to_string(),
            ureq::Error::Timeout(_) => "it stopped answering".to_owned(),
            other => other.to_string(),
        };
        HubError::Network { host, cause }
    }

    fn file_path(&self, commit: &str, name: &str) -> String {
        format!("{}/resolve/{commit}/{name}", self.repo.id())
    }

    fn get(&self, path: &str, from: u64) -> Result<Response<Body>, HubError> {
        let mut request = self.agent.get(format!("{}/{path}", self.endpoint));
        request = request.header("accept-encoding", "identity");
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        if from > 0 {
            request = request.header("range", format!("bytes={from}-"));
        }
        let response = request.call().map_err(|error| self.failed(error))?;
        let repo = self.repo.clone();
        let says =
            |name, words| header(&response, name).is_some_and(|text| text.starts_with(words));
        Err(match response.status().as_u16() {
            200 | 206 => return Ok(response),
            401 if says("x-error-message", "Invalid credentials") => HubError::BadToken,
            401 | 403 if says("x-error-code", "GatedRepo") => HubError::Gated(repo),
            // The hub answers 401 for a model that does not exist, so as not to reveal private ones.
            401 if says("x-error-code", "RepoNotFound") => HubError::NotFound(repo),
            401 if says("x-error-message", "Invalid username") => HubError::NotFound(repo),
            401 | 403 => HubError::Gated(repo),
            404 => HubError::NotFound(repo),
            status => HubError::Status { host: self.host.clone(), status },
        })
    }

    fn body(&self, mut response: Response<Body>) -> Result<String, HubError> {
        response.body_mut().read_to_string().map_err(|error| self.failed(error))
    }

    fn json<T: DeserializeOwned>(&self, response: Response<Body>) -> Result<T, HubError> {
        let unreadable =
            |cause| HubError::BadAnswer(format!("it is not the JSON expected ({cause})"));
        serde_json::from_str(&self.body(response)?).map_err(unreadable)
    }
}

impl TreeEntry {
    /// Only plain names may become part of a path or a URL.
    fn into_file(self) -> Option<RemoteFile> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let is_name =
            |name: &str| !name.is_empty() && !name.starts_with('.') && name.bytes().all(is_plain);
        let is_wanted = self.kind == "file" && self.path.split('/').all(is_name);
        let (hash, size) = self.lfs.map_or((self.oid, self.size), |large| (large.oid, large.size));
        is_wanted.then_some(RemoteFile { name: self.path, size, hash })
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Only the query is taken, so that the next request goes to the same host.
fn next_page_query(link: &str) -> Option<String> {
    let (address, _) =
        link.split(',').find(|link| link.contains("rel=\"next\""))?.split_once('>')?;
    Some(address[address.find('?')?..].to_owned())
}

/// The system's certificates, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds far faster than aws-lc"
)]
pub fn system_trust() -> TlsConfig {
    let found = rustls_native_certs::load_native_certs();
    for error in &found.errors {
        tracing::warn!(%error, "cannot read trusted certificates");
    }
    let roots = found.certs.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
    TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots)))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build()
}
