//! Clients that leave, dawdle or crowd in, and the chat that shares the engine with them.

use std::net::{TcpListener, TcpStream};

use protocol::{Command, Event, FinishReason, Input, ModelSpec, Part, Request};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::{client::*, scripted::*};

#[test]
fn a_client_that_leaves_cancels_its_request_at_any_stage() {
    let rig = Rig::new();
    for (stream, has_started) in [(false, false), (false, true), (true, false), (true, true)] {
        let waiting = rig.client.begin(CHAT, &saying("Hi", json!({ "stream": stream })));
        let id = if has_started { rig.engine.accept() } else { rig.engine.request() }.id;
        match stream && has_started {
            true => assert!(waiting.answer().event().is_some()),
            false => drop(waiting),
        }
        assert_eq!(rig.engine.command(), Command::Cancel(id));
        rig.engine.finish(id, FinishReason::Cancelled);
    }
    wait_until(|| rig.server.active() == 0);
}

#[test]
fn slow_clients_stall_nobody_and_lose_nothing() {
    let rig = Rig::new();
    let _half_sent = rig.client.send(&format!("POST {CHAT}"), &["Content-Length: 99"], b"{");
    let not_reading = rig.client.begin(CHAT, &saying("Hi", json!({ "stream": true })));
    let id = rig.engine.accept().id;
    // More than the sockets' buffers hold.
    (0..800).for_each(|_| rig.engine.say(id, Part::Answer, &"a".repeat(10_000)));
    rig.engine.finish(id, FinishReason::Length);
    rig.request_for(CHAT, &saying("Hi", json!({})));
    assert_eq!(gathered(&not_reading.answer().events(), "content").len(), 8_000_000);
}

#[test]
fn a_full_queue_refuses_at_once_and_takes_requests_again() {
    let rig = Rig::new();
    let _waiting = [(); 4].map(|()| rig.client.begin(CHAT, &saying("Hi", json!({ "n": 16 }))));
    let ids = [(); 64].map(|()| rig.engine.request().id);
    let refusal = rig.client.send(&format!("POST {CHAT}"), &["Content-Length: 99"], b"").answer();
    assert_eq!(refusal.header("retry-after"), Some("1"));
    assert_eq!(refusal.error(429)["code"], "queue_full");

    rig.engine.finish(ids[0], FinishReason::Stop);
    wait_until(|| rig.client.health()["requests"] == 63);
    rig.client.chat("Hi", json!({ "n": 2 })).error(429);
    rig.request_for(CHAT, &saying("Hi", json!({})));
}

#[test]
fn a_connection_too_many_is_refused_until_another_closes() {
    // Both ends are in this process, which macOS allows only 256 files at first.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.current.max(Some(1024)), ..files })
        .unwrap();
    let rig = Rig::new();
    let mut open: Vec<_> = (0..192).map(|_| rig.client.get("/health")).collect();
    assert!(open.iter().all(|answer| answer.status == 200));
    assert_eq!(rig.client.get("/health").error(503)["code"], "too_many_connections");
    open.pop();
    wait_until(|| rig.client.get("/health").status == 200);
}

#[test]
fn a_large_body_is_refused_however_it_is_sent() {
    let (rig, start) = (Rig::new(), format!("POST {CHAT}"));
    let large = vec![b' '; 8_000_001];
    let chunked = [format!("{:x}\r\n", large.len()).as_bytes(), &large, b"\r\n0\r\n\r\n"].concat();
    rig.client.send(&start, &["Content-Length: 9000000000"], b"").answer().error(413);
    rig.client.send(&start, &[], &large).answer().error(413);
    rig.client.send(&start, &["Transfer-Encoding: chunked"], &chunked).answer().error(413);
}

#[test]
fn a_body_of_too_many_values_is_refused_and_text_does_not_count() {
    let (rig, numbers) = (Rig::new(), json!(vec![0; 500_001]));
    rig.client.chat("\\", json!({ "metadata": numbers })).error(413);
    rig.request_for(CHAT, &saying(&format!("\"{numbers}"), json!({})));
}

#[test]
fn the_chat_and_the_server_each_hear_their_own_requests() {
    let mut rig = Rig::new();
    let own = Request::new(ModelSpec::default(), Input::Text("mine".into()));
    rig.chat.commands.send(Command::Generate(Box::new(own.clone())));
    assert_eq!(rig.engine.request(), own);
    rig.request_for(CHAT, &saying("Hi", json!({})));
    rig.engine.finish(own.id, FinishReason::Stop);
    assert_eq!(rig.chat.events.blocking_recv().as_ref().and_then(Event::ends), Some(own.id));
}

#[test]
fn only_the_chats_model_is_shared_and_a_switch_is_followed() {
    let mut rig = Rig::new();
    let error = rig.client.chat("Hi", json!({ "model": "maker/other" })).error(404);
    assert!(error["message"].as_str().unwrap().contains(SHARED));
    rig.load("maker/other", false);
    let listed = rig.client.get("/v1/models").ok();
    assert_eq!(listed["data"], json!([rig.client.get("/v1/models/maker%2Fother").ok()]));
    rig.client.chat("Hi", json!({ "model": SHARED })).error(404);
    for name in ["maker/other", "default"] {
        let request = rig.request_for(CHAT, &saying("Hi", json!({ "model": name })));
        assert_eq!(request.model.name, "maker/other");
    }
}

#[test]
fn stopping_frees_the_port_and_tells_the_clients() {
    let Rig { client, engine, server, .. } = Rig::new();
    let _idle = TcpStream::connect(&client.address).unwrap();
    let waiting = client.begin(CHAT, &saying("Hi", json!({ "stream": true })));
    let id = engine.accept().id;
    let stream = waiting.answer();
    drop(server);
    TcpListener::bind(&client.address).unwrap();
    assert_eq!(stream.events().last().unwrap()["error"]["code"], "server_stopping");
    assert_eq!(engine.command(), Command::Cancel(id));
}
