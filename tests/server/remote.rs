//! The remote client, against a server that the test plays.

use std::{
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use protocol::{
    Command, Event, Failure, FailureKind, FinishReason, Handle, Input, Message, ModelSpec, Part,
    Remote, Request, RequestId, Role, Stats,
};
use serde_json::{Value, json};

use crate::{
    client::PATIENCE,
    scripted::{Engine, Rig, SHARED},
    support::{Home, Ran},
};

const STREAM: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n\r\n";

struct Far(TcpListener);

impl Far {
    fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    /// The next request's head and body, and the connection to answer on.
    fn hear(&self) -> (String, Value, TcpStream) {
        let mut stream = BufReader::new(self.0.accept().unwrap().0);
        stream.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(stream.read_line(&mut head).unwrap() > 0);
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).unwrap();
        (head, serde_json::from_slice(&body).unwrap_or_default(), stream.into_inner())
    }

    fn reply(&self, response: &str) -> (String, Value) {
        let (head, body, mut stream) = self.hear();
        stream.write_all(response.as_bytes()).unwrap();
        (head, body)
    }

    fn has_heard_nothing(&self) -> bool {
        self.0.set_nonblocking(true).unwrap();
        self.0.accept().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

fn remote(url: String) -> Remote {
    Remote { name: "lab".into(), url, key_variable: None, model: SHARED.into() }
}

fn request(url: String) -> Box<Request> {
    let spec = ModelSpec { remote: Some(remote(url)), ..ModelSpec::default() };
    let messages = vec![Message::new(Role::User, "Hi")];
    Box::new(Request::new(spec, Input::Chat { messages, reasoning: None }))
}

fn ask(request: Box<Request>) -> (Handle, RequestId) {
    let (handle, id) = (server::remote::handle(), request.id);
    handle.commands.send(Command::Generate(request));
    (handle, id)
}

/// The reasoning, the answer and how it ended.
fn follow(mut handle: Handle) -> ([String; 2], Result<(FinishReason, Stats), Failure>) {
    let mut texts = [String::new(), String::new()];
    let ending = loop {
        match handle.events.blocking_recv().unwrap() {
            Event::Text { part, text, .. } => texts[usize::from(part == Part::Answer)] += &text,
            Event::Finished { reason, stats, .. } => break Ok((reason, stats)),
            Event::Failed { failure, .. } => break Err(failure),
            _ => {}
        }
    };
    handle.commands.send(Command::Shutdown);
    assert_eq!(handle.events.blocking_recv(), None, "a request ends once");
    (texts, ending)
}

fn delta(field: &str, text: &str) -> String {
    format!("data: {}\r\n\r\n", json!({ "choices": [{ "delta": { field: text } }] }))
}

#[test]
fn a_reply_arrives_as_the_engines_events_and_only_what_is_set_is_sent() {
    let far = Far::new();
    let mut request = request(far.url());
    request.sampling.temperature = Some(0.7);
    let (handle, _) = ask(request);
    let ending = json!({
        "choices": [{ "delta": {}, "finish_reason": "length" }],
        "usage": { "prompt_tokens": 9, "completion_tokens": 5, "prompt_tokens_details": { "cached_tokens": 2 } },
    });
    let deltas =
        [("reasoning", "h"), ("reasoning_content", "m"), ("content", "😀"), ("content", " a")];
    let deltas: String = deltas.map(|(field, text)| delta(field, text)).concat();
    let (head, body) = far.reply(&format!("{STREAM}: ping\n\n{deltas}data:{ending}\n\n"));

    assert!(head.starts_with("POST /v1/chat/completions ") && !head.contains("authorization"));
    let want = json!({
        "model": SHARED, "messages": [{ "role": "user", "content": "Hi" }], "stream": true,
        "stream_options": { "include_usage": true }, "temperature": 0.7,
    });
    assert_eq!(body, want);
    let (texts, ending) = follow(handle);
    let (reason, stats) = ending.unwrap();
    assert_eq!((texts, reason), (["hm", "😀 a"].map(String::from), FinishReason::Length));
    assert_eq!([stats.prompt_tokens, stats.cached_tokens, stats.reply_tokens], [9, 2, 5]);
}

#[test]
fn reasoning_in_tags_is_set_apart_too() {
    let far = Far::new();
    let (handle, _) = ask(request(far.url()));
    let deltas =
        ["<th", "ink>\nhm</think", ">\n\nFour <"].map(|text| delta("content", text)).concat();
    far.reply(&format!("{STREAM}{deltas}data: [DONE]\n\n"));
    assert_eq!(follow(handle).0, ["hm", "Four <"]);
}

#[test]
fn each_way_of_failing_is_told_with_advice() {
    let elsewhere = Far::new();
    let refusal = |status: &str, body: &str| format!("HTTP/1.1 {status}\r\n\r\n{body}");
    let begun = format!("{STREAM}{}", delta("content", "So"));
    let chunked = STREAM.replace("OK", "OK\r\nTransfer-Encoding: chunked");
    for (response, kept, words) in [
        (
            refusal("429 No\r\nRetry-After: 7", r#"{"error":{"message":"slow down"}}"#),
            "",
            ["slow down", "7 s"],
        ),
        (refusal("401 No", "<html>"), "", ["401", "wants a key"]),
        (refusal("404 No", r#"{"error":"no such model"}"#), "", ["no such model", "/v1"]),
        (
            refusal(&format!("307 No\r\nLocation: {}", elsewhere.url()), ""),
            "",
            ["307", "not followed"],
        ),
        (refusal("200 OK", "<html>"), "", ["streamed reply", "OpenAI-compatible"]),
        (String::new(), "", ["cannot be reached", "running"]),
        (begun.clone(), "So", ["closed the connection", "Try again"]),
        (begun.clone() + "data: {\"cho", "So", ["closed the connection", "Try again"]),
        (chunked + "ff\r\ndata", "", ["closed the connection", "Try again"]),
        (begun.clone() + "data: {\"error\":{\"message\":\"oom\"}}\n\n", "So", ["oom", "Try again"]),
        (begun + "data: nonsense\n\n", "So", ["JSON", "OpenAI-compatible"]),
    ] {
        let far = Far::new();
        let (handle, _) = ask(request(far.url()));
        far.reply(&response);
        let ([_, answer], ending) = follow(handle);
        let Failure { kind, message, advice, .. } = ending.unwrap_err();
        let is_told = message.starts_with("lab") && message.contains(words[0]);
        assert!(is_told && advice.contains(words[1]), "{message}: {advice}");
        assert_eq!((kind, &*answer), (FailureKind::Remote, kept));
    }
    assert!(elsewhere.has_heard_nothing());
}

#[test]
fn a_stop_closes_the_connection_even_to_a_silent_server() {
    for sent in ["", STREAM] {
        let far = Far::new();
        let (handle, id) = ask(request(far.url()));
        let (.., mut stream) = far.hear();
        stream.write_all(sent.as_bytes()).unwrap();
        handle.commands.send(Command::Cancel(id));
        let end = stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset)), "{end:?}");
        assert_eq!(follow(handle).1.unwrap().0, FinishReason::Cancelled);
    }
}

#[test]
fn nothing_leaves_before_a_request_and_the_engine_hears_nothing_of_remotes() {
    let (far, (engine, _, mut chat)) = (Far::new(), Engine::start());
    let ahead = request(far.url());
    chat.commands.send(Command::Load(ahead.model.clone()));
    chat.commands.send(Command::ReadAhead(ahead));
    assert!(matches!(chat.events.blocking_recv(), Some(Event::Loaded(_))));

    let asked = Far::new();
    chat.commands.send(Command::Generate(request(asked.url())));
    asked.reply("");
    assert!(matches!(chat.events.blocking_recv(), Some(Event::Failed { .. })));
    assert!(far.has_heard_nothing() && engine.has_heard_nothing());
}

#[test]
fn another_mlxchat_is_a_remote_with_every_setting() {
    let rig = Rig::new();
    assert_eq!(server::remote::models(&remote(rig.server.url() + "/")).unwrap(), [SHARED]);
    let mut sent = request(rig.server.url());
    let messages = vec![Message::new(Role::User, "Hi"), Message::new(Role::Assistant, "Well")];
    sent.input = Input::Chat { messages, reasoning: Some(false) };
    (sent.sampling.top_k, sent.sampling.repetition_penalty) = (Some(4), Some(1.1));
    let (handle, _) = ask(sent.clone());
    let got = rig.engine.answer(" met");
    assert_eq!((got.input, got.sampling), (sent.input, sent.sampling));
    assert_eq!(follow(handle).0, ["", " met"]);
}

#[test]
fn a_bad_url_is_refused_without_being_repeated() {
    for url in ["localhost:11434", "ftp://lab.invalid", "http://", "https://me:hunter2@lab.invalid"]
    {
        let failure = server::remote::check_url(url).unwrap_err();
        assert!(!format!("{failure:?}").contains("hunter2"));
    }
}

#[test]
fn the_key_goes_to_the_server_and_nowhere_else() {
    let (far, home) = (Far::new(), Home::new());
    let remote = format!("[remotes.lab]\nurl = '{}'\napi_key_env = 'LAB_KEY'\n", far.url());
    home.write_config(&format!("log_level = 'debug'\n{remote}"));
    let run =
        |key| Ran::of(home.command().args(["run", "-m", "lab:big", "Hi"]).env("LAB_KEY", key));
    run("").says(1, &["no key", "LAB_KEY"]);
    let echo = "HTTP/1.1 401 No\r\n\r\n{\"error\":\"sesame is wrong\"}";
    let (ran, (head, _)) = thread::scope(|scope| {
        let heard = scope.spawn(|| far.reply(echo));
        (run("sesame"), heard.join().unwrap())
    });
    assert!(head.contains("authorization: Bearer sesame\r\n"));
    ran.says(1, &["[key] is wrong", "LAB_KEY"]);
    let log = home.run(&["logs"]).ok();
    assert!(log.contains("remote request failed") && !(log + &ran.stderr).contains("sesame"));
}
