//! `pull`, `models` and `rm`, against a hub on loopback.

#[path = "../../hub/tests/hub/mock.rs"]
mod mock;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use mock::{MODEL, Mishap, MockHub, WEIGHT_BYTES, WEIGHTS, model_files};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

use crate::support::{Home, Ran};

/// The binary with an empty home folder, and with `hub` as its only way out.
fn mlxchat(home: &Home, hub: &MockHub, arguments: &[&str]) -> Command {
    let mut command = home.command();
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if ["HF_", "HUGGING", "XDG_"].iter().any(|start| upper.starts_with(start))
            || upper.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command.env_remove("HF_HUB_OFFLINE").env("HOME", home.path()).env("HF_ENDPOINT", &hub.url);
    command.args(arguments);
    command
}

fn cached(home: &Home) -> PathBuf {
    home.path().join(".cache/huggingface/hub/models--acme--Tiny-Chat")
}

fn files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path())
}

#[track_caller]
fn assert_pulls(command: &mut Command) {
    let folder = PathBuf::from(Ran::of(command).ok().trim_end());
    assert!(fs::read(folder.join(WEIGHTS)).unwrap() == model_files()[WEIGHTS]);
}

#[test]
fn a_model_is_pulled_listed_used_offline_and_removed() {
    let (home, hub) = (Home::new(), MockHub::start());
    let command = |arguments: &[&str]| mlxchat(&home, &hub, arguments);
    let run = |arguments: &[&str]| Ran::of(&mut command(arguments));
    let suggested = |line: &str| line.contains("SmolLM2-1.7B-Instruct") && line.contains(" 3.7 GB");
    assert!(run(&["models"]).ok().lines().any(suggested));
    assert_pulls(&mut command(&["pull", MODEL]));
    hub.state().requests.clear();

    let table = run(&["models"]).ok();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, [MODEL, "1.0", "MB", "8", "2048", "cache", "fits"]);
    assert!(run(&["run", "-m", MODEL, "--print-prompt", "aa"]).ok().starts_with("aaa"));
    assert_pulls(command(&["pull", MODEL]).env("HF_HUB_OFFLINE", "1"));
    assert!(hub.state().requests.is_empty());

    run(&["rm", MODEL]).says(2, &["--yes"]);
    assert!(cached(&home).exists());
    run(&["rm", "--yes", MODEL]).says(0, &["freed 1.0 MB"]);
    assert_eq!(run(&["models", "--json"]).ok(), "[]\n");
    Ran::of(command(&["pull", MODEL]).env("HF_HUB_OFFLINE", "1")).says(1, &["HF_HUB_OFFLINE"]);
}

#[test]
fn a_named_draft_is_downloaded_and_refused_for_its_vocabulary() {
    let (home, hub) = (Home::new(), MockHub::start());
    let mut run = mlxchat(&home, &hub, &["run", "Hi", "--draft", MODEL, "-m"]);
    Ran::of(run.arg(crate::support::model())).says(1, &[MODEL, "another vocabulary", "`draft`"]);
    assert!(cached(&home).exists());
}

#[test]
fn models_elsewhere_are_listed_with_their_settings_and_never_removed() {
    let (home, hub) = (Home::new(), MockHub::start());
    let run = |arguments: &[&str]| Ran::of(&mut mlxchat(&home, &hub, arguments));
    let (folder, odd) =
        (home.path().join("mine").join(MODEL), home.path().join("mine/a\x1b[2J\nb"));
    fs::create_dir_all(&folder).unwrap();
    fs::create_dir_all(&odd).unwrap();
    model_files().iter().for_each(|(name, content)| fs::write(folder.join(name), content).unwrap());
    fs::write(odd.join("chat.gguf"), "").unwrap();
    home.write_config("model_folders = [\"~/mine\"]\nbits = 4\ncontext = 1000\n");

    let listed = &run(&["models", "--json"]).json()[1];
    assert_eq!([&listed["name"], &listed["status"]], [MODEL, "fits"]);
    assert_eq!([&listed["bits"], &listed["context"]], [4, 1000]);
    run(&["models"]).says(0, &["1 more on disk cannot run"]);
    let all = run(&["models", "--all"]).ok();
    let on_disk = all.lines().skip(1).filter(|line| !line.contains("suggested")).count();
    assert!(all.contains("GGUF") && !all.contains('\x1b') && on_disk == 2, "{all}");

    run(&["rm", "--yes", MODEL]).says(1, &["not in the Hugging Face cache"]);
    run(&["rm", "--yes", folder.to_str().unwrap()]).says(2, &["not a hub id"]);
    assert!(folder.join(WEIGHTS).exists());
}

#[test]
fn after_a_kill_at_half_only_the_rest_is_asked_for() {
    let (home, hub) = (Home::new(), MockHub::start());
    let half = WEIGHT_BYTES / 2;
    hub.state().mishaps.push_back(Mishap {
        cut_after: Some(half),
        stall: true,
        ..Mishap::default()
    });
    let mut pull = mlxchat(&home, &hub, &["pull", MODEL]);
    let mut child =
        pull.env("HF_HUB_DOWNLOAD_TIMEOUT", "600").stderr(Stdio::null()).spawn().unwrap();
    let is_half = |blob: PathBuf| blob.metadata().is_ok_and(|blob| blob.len() == half as u64);
    let deadline = Instant::now() + Duration::from_secs(60);
    while !files(&cached(&home).join("blobs")).any(is_half) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait().unwrap();

    let listed = Ran::of(&mut mlxchat(&home, &hub, &["models", "--json"])).json();
    assert_eq!(listed[0]["status"], "incomplete");
    assert_pulls(&mut mlxchat(&home, &hub, &["pull", MODEL]));
    assert_eq!(hub.weight_requests(), [0, half]);
}

#[test]
#[allow(deprecated, reason = "the same TLS provider as the client's")]
fn a_private_ca_works_once_it_is_trusted() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let names = CertificateParams::new(["127.0.0.1", "localhost"].map(String::from)).unwrap();
    let chain = vec![names.signed_by(&key, &authority).unwrap().der().clone()];
    let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(
        tls.with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap(),
    );
    let hub = MockHub::over("https", move |stream| {
        StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream)
    });

    let home = Home::new();
    let mut pull = mlxchat(&home, &hub, &["pull", MODEL]);
    Ran::of(&mut pull).says(1, &["certificate of 127.0.0.1", "SSL_CERT_FILE"]);
    let trusted = home.path().join("ca.pem");
    fs::write(&trusted, authority.pem()).unwrap();
    assert_pulls(pull.env("SSL_CERT_FILE", trusted));
}

#[test]
fn a_gated_model_says_what_to_do_and_the_token_is_never_logged() {
    let (home, hub) = (Home::new(), MockHub::start());
    hub.state().token = Some("hf_secret".to_owned());
    home.write_config("log_level = \"debug\"\n");
    let mut pull = mlxchat(&home, &hub, &["pull", MODEL]);
    Ran::of(&mut pull).says(1, &["Accept its terms", "HF_TOKEN"]);
    let ran = Ran::of(pull.env("HF_TOKEN", "hf_secret"));
    ran.says(0, &["Ready"]);
    let log: String =
        files(&home.paths().logs()).map(|file| fs::read_to_string(file).unwrap()).collect();
    assert!(log.contains(MODEL) && !format!("{log}{ran:?}").contains("secret"), "{log}");
}

#[test]
fn the_proxy_variables_are_honoured() {
    let (home, hub, proxy) = (Home::new(), MockHub::start(), MockHub::start());
    let mut pull = mlxchat(&home, &hub, &["pull", MODEL]);
    assert_pulls(pull.env("http_proxy", &proxy.url));
    assert!(hub.state().requests.is_empty());
    proxy.state().requests.clear();
    assert_pulls(pull.env("no_proxy", "127.0.0.1,localhost"));
    assert!(proxy.state().requests.is_empty());
}
