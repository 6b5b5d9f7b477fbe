//! Who is answered, and which models they can name.

use std::os::unix::fs::symlink;

use serde_json::json;
use server::{Options, Server, StartError};

use crate::{
    client::*,
    scripted::*,
    support::{self, Home},
};

#[test]
fn a_web_page_is_refused() {
    let rig = Rig::new();
    let ask = |header: &str| rig.client.send("GET /health", &[header], b"").answer();
    for header in ["Host: localhost:1", "Host: LOCALHOST", "Host: [::1]:80", "Sec-Fetch-Site: none"]
    {
        ask(header).ok();
    }
    for header in [
        "Origin: https://page.test",
        "Origin: http://localhost:3000",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Host: page.test",
        "Host: localhost.page.test",
        "Host: 127.0.0.1.page.test:80",
        "Host: ",
    ] {
        let answer = ask(header);
        assert_eq!(answer.header("access-control-allow-origin"), None);
        answer.error(403);
    }
}

#[test]
fn a_key_is_asked_of_every_request_and_lets_any_host_name_in() {
    let rig = Rig::with(Home::new(), Some("sesame"));
    let ask = |headers: &[&str]| rig.client.send("GET /v1/models", headers, b"").answer();
    ask(&["Authorization: bearer sesame", "Host: box.test"]).ok();
    ask(&["Authorization: Bearer sesame", "Origin: https://page.test"]).error(403);
    for given in ["Bearer sesam", "Bearer sesame1", "Bearer", "sesame", "Basic  sesame"] {
        let error = ask(&[&format!("Authorization: {given}")]).error(401);
        assert!(error["code"] == "invalid_api_key" && !error.to_string().contains("sesam"));
    }
    rig.client.get("/health").error(401);
}

#[test]
fn an_exposed_address_needs_a_key_and_a_taken_port_is_named() {
    let rig = Rig::new();
    let start = |address: &str| {
        let options = Options { address: address.parse().unwrap(), ..options(&rig.home) };
        Server::share(&Engine::start().1, options).err().unwrap()
    };
    for address in ["0.0.0.0:0", "[::]:0"] {
        assert!(start(address).to_string().contains("MLXCHAT_API_KEY"));
    }
    assert!(matches!(start(&rig.client.address), StartError::PortInUse(_)));
}

#[test]
fn unknown_paths_and_methods_get_errors_in_the_same_shape() {
    let rig = Rig::new();
    assert_eq!(rig.client.get("/chat/completions").error(404)["code"], "unknown_url");
    rig.client.get("/v1/models/none").error(404);
    let answer = rig.client.get(CHAT);
    assert_eq!(answer.header("allow"), Some("POST"));
    answer.error(405);
}

#[test]
fn a_request_names_only_models_in_the_known_folders() {
    let home = Home::new();
    std::fs::create_dir(home.path().join("models")).unwrap();
    symlink(support::model(), home.path().join("models/Small")).unwrap();
    symlink(support::model(), home.path().join("hidden")).unwrap();
    home.write_config("model_folders = ['models']\n[remotes.lab]\nurl = 'http://lab.invalid'\n");
    let (engine, board, _chat) = Engine::start();
    let server = Server::open(&board, options(&home), None).unwrap();
    let client = Client::of(&server.url());

    assert_eq!(client.get("/v1/models").ok()["data"][0]["id"], "Small");
    assert_eq!(client.chat("Hi", json!({})).error(400)["param"], "model");
    let path = support::model().to_str().unwrap();
    for name in [path, "~/hidden", "../hidden", "Small/../../hidden", support::MODEL, "lab:big"] {
        assert_eq!(
            client.chat("Hi", json!({ "model": name })).error(404)["code"],
            "model_not_found"
        );
    }
    assert!(engine.has_heard_nothing());

    let waiting = client.begin(CHAT, &saying("Hi", json!({ "model": "small" })));
    let request = engine.answer("ok");
    assert!(request.model.folder.ends_with("models/Small") && !request.keep_model);
    assert_eq!(waiting.answer().ok()["model"], "Small");
}
