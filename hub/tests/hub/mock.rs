//! A hub on loopback that serves one tiny model, and misbehaves on request.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::json;

pub const MODEL: &str = "acme/Tiny-Chat";
pub const WEIGHTS: &str = "model.safetensors";
pub const WEIGHT_BYTES: usize = 1 << 20;
const FILES_A_PAGE: usize = 3;

pub struct MockHub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub id: String,
    /// Another model with the same files.
    pub second_id: Option<String>,
    /// Files that only the first model has, in place of any of the same name.
    pub own_files: BTreeMap<String, Vec<u8>>,
    pub tags: Vec<String>,
    pub commit: String,
    pub files: BTreeMap<String, Vec<u8>>,
    /// Set for a gated model.
    pub token: Option<String>,
    /// Replace what the listing says of the weights.
    pub listed_size: Option<u64>,
    pub listed_hash: Option<String>,
    /// What happens to the next requests for weights.
    pub mishaps: VecDeque<Mishap>,
    pub requests: Vec<Request>,
}

#[derive(Clone, Copy, Default)]
pub struct Mishap {
    pub status: Option<u16>,
    /// Sends only this many bytes, then hangs up or, with `stall`, goes silent.
    pub cut_after: Option<usize>,
    pub stall: bool,
    pub ignore_range: bool,
}

pub struct Request {
    pub path: String,
    pub headers: BTreeMap<String, String>,
}

#[derive(Default)]
struct Response {
    status: u16,
    header: String,
    body: Vec<u8>,
    mishap: Mishap,
}

pub fn model_files() -> BTreeMap<String, Vec<u8>> {
    let config = json!({"model_type": "llama", "hidden_size": 64, "intermediate_size": 128,
                        "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 64});
    let tokenizer = json!({"version": "1.0", "added_tokens": [],
                           "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}});
    let files: [(_, Vec<u8>); _] = [
        ("config.json", config.to_string().into()),
        ("tokenizer.json", tokenizer.to_string().into()),
        ("chat_template.jinja", "a{{ messages[-1].content }}".into()),
        ("README.md", "unneeded".into()),
        ("pytorch_model.bin", "unneeded".into()),
        (WEIGHTS, (0..WEIGHT_BYTES).map(|at| (at % 251) as u8).collect()),
    ];
    files.into_iter().map(|(name, content)| (name.to_owned(), content)).collect()
}

impl MockHub {
    pub fn start() -> Self {
        Self::over("http", |stream| stream)
    }

    /// `wrap` can put TLS on each connection.
    pub fn over<S: Read + Write + Send + 'static>(
        scheme: &str,
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = State {
            id: MODEL.to_owned(),
            commit: "c".repeat(40),
            files: model_files(),
            ..State::default()
        };
        let state = Arc::new(Mutex::new(state));
        // The same server under another name stands for the storage host.
        let (shared, storage) = (state.clone(), format!("{scheme}://localhost:{port}/storage"));
        thread::spawn(move || {
            for stream in listener.incoming().flatten().map(wrap) {
                let (state, storage) = (shared.clone(), storage.clone());
                thread::spawn(move || serve(stream, &state, &storage));
            }
        });
        Self { url: format!("{scheme}://127.0.0.1:{port}"), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The first byte that each request for weights asked for.
    pub fn weight_requests(&self) -> Vec<usize> {
        let state = self.state();
        let to_storage =
            state.requests.iter().filter(|request| request.path.starts_with("/storage"));
        to_storage.map(Request::first_byte).collect()
    }
}

impl Request {
    fn first_byte(&self) -> usize {
        let start = |range: &String| range["bytes=".len()..].trim_end_matches('-').parse().unwrap();
        self.headers.get("range").map_or(0, start)
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>, storage: &str) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let mut lines =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let Some(first) = lines.next() else { return Ok(()) };
    let target = first.split(' ').nth(1).unwrap_or_default();
    // As a proxy, it is given whole addresses.
    let after_host = target.strip_prefix("http://").and_then(|rest| Some(&rest[rest.find('/')?..]));
    let header =
        |line: String| line.split_once(": ").map(|(k, v)| (k.to_lowercase(), v.to_owned()));
    let headers = lines.filter_map(header).collect();
    let request = Request { path: after_host.unwrap_or(target).to_owned(), headers };

    let Response { status, header, body, mishap } = {
        let mut state = state.lock().unwrap();
        let response = state.answer(&request, storage);
        state.requests.push(request);
        response
    };
    let (status, length, stream) = (mishap.status.unwrap_or(status), body.len(), reader.get_mut());
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n");
    let header = if header.is_empty() { header } else { header + "\r\n" };
    stream.write_all(format!("{head}{header}\r\n").as_bytes())?;
    stream.write_all(&body[..mishap.cut_after.unwrap_or(length)])?;
    stream.flush()?;
    if mishap.stall {
        io::copy(stream, &mut io::sink())?;
    }
    Ok(())
}

impl State {
    fn answer(&mut self, request: &Request, storage: &str) -> Response {
        let with = |status, header: &str| Response {
            status,
            header: header.into(),
            ..Response::default()
        };
        let ok = |body: Vec<u8>| Response { status: 200, body, ..Response::default() };
        let (path, query) = request.path.split_once("?cursor=").unwrap_or((&request.path, "0"));
        let find = |owner, name| {
            let mut ids = [&self.id].into_iter().chain(&self.second_id);
            ids.find(|id| format!("{owner}/{name}").eq_ignore_ascii_case(id))
        };
        let given = request.headers.get("authorization");
        let may_read = self.token.as_ref().is_none_or(|t| given == Some(&format!("Bearer {t}")));
        match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["api", "models", owner, name, "revision", _] if let Some(id) = find(owner, name) => {
                ok(json!({"id": id, "sha": self.commit, "tags": self.tags}).to_string().into())
            }
            ["api", "models", _, _, "tree", _, ref folder @ ..] => {
                let first: usize = query.parse().unwrap();
                let prefix: String = folder.iter().map(|part| format!("{part}/")).collect();
                let all = self.files.iter().filter(|(name, _)| name.starts_with(&prefix));
                let page = all.skip(first).take(FILES_A_PAGE).map(|(name, content)| {
                    match name[prefix.len()..].split_once('/').filter(|(top, _)| *top != "..") {
                        Some((top, _)) => json!({"type": "directory", "path": top, "oid": ""}),
                        None => self.entry(name, content),
                    }
                });
                let page: Vec<_> = page.collect();
                let mut response = ok(json!(page).to_string().into());
                let next = first + FILES_A_PAGE;
                if next < self.files.len() {
                    response.header = format!("link: <{storage}?cursor={next}>; rel=\"next\"");
                }
                response
            }
            [_, _, "resolve", _, _] | ["resolve-cache", _] if !may_read => {
                with(if given.is_some() { 403 } else { 401 }, "x-error-code: GatedRepo")
            }
            [_, _, "resolve", _, name] if name.ends_with(".safetensors") => {
                with(302, &format!("location: {storage}/{name}"))
            }
            [owner, model, "resolve", _, name]
                if format!("{owner}/{model}") == self.id && self.own_files.contains_key(name) =>
            {
                ok(self.own_files[name].clone())
            }
            [_, _, "resolve", _, name] => with(307, &format!("location: /resolve-cache/{name}")),
            [_, _, "resolve", _, folder, name] => {
                ok(self.files[&format!("{folder}/{name}")].clone())
            }
            ["resolve-cache", name] => ok(self.files[name].clone()),
            ["storage", name] => {
                let mishap = self.mishaps.pop_front().unwrap_or_default();
                let start = if mishap.ignore_range { 0 } else { request.first_byte() };
                let (status, body) =
                    (if start > 0 { 206 } else { 200 }, self.files[name][start..].into());
                Response { status, body, mishap, ..Response::default() }
            }
            _ => with(401, "x-error-message: Invalid username or password."),
        }
    }

    fn entry(&self, name: &str, content: &[u8]) -> serde_json::Value {
        let hex = |algorithm, bytes: &[u8]| -> String {
            digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
        };
        let object = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
        let oid = hex(&SHA1_FOR_LEGACY_USE_ONLY, &object);
        let mut entry = json!({"type": "file", "path": name, "size": content.len(), "oid": oid});
        if name.ends_with(".safetensors") {
            entry["lfs"] = json!({
                "oid": self.listed_hash.clone().unwrap_or_else(|| hex(&SHA256, content)),
                "size": self.listed_size.unwrap_or(content.len() as u64),
            });
        }
        entry
    }
}
