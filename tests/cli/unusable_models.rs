//! A model that cannot be had or run is refused with the cause and what to do.

use std::{fs, io::Read, net::TcpListener, os::unix::fs::symlink, path::PathBuf, thread};

use crate::support::{self, Home, Ran};

/// The test model without the file `name`, and where that file would be.
fn model_without(home: &Home, name: &str) -> PathBuf {
    let folder = home.path().join("model");
    fs::create_dir(&folder).unwrap();
    for file in fs::read_dir(support::model()).unwrap().flatten() {
        if file.file_name() != name {
            symlink(file.path(), folder.join(file.file_name())).unwrap();
        }
    }
    folder.join(name)
}

fn ask(home: &Home) -> Ran {
    Ran::of(home.command().args(["run", "Hi", "-m"]).arg(home.path().join("model")))
}

#[test]
fn no_model_yet() {
    let ran = Home::new().run(&["run", "--json", "Hi"]);
    ran.says(1, &["no model has been chosen", "-m HuggingFaceTB/"]);
    assert_eq!(ran.json()["finish_reason"], "error");
}

#[test]
fn a_missing_folder_or_file() {
    ask(&Home::new()).says(1, &["there is no folder", "/model"]);
    for name in ["model.safetensors", "tokenizer.json", "config.json"] {
        let home = Home::new();
        model_without(&home, name);
        ask(&home).says(1, &[name, "missing", "mlxchat pull"]);
        assert_eq!(home.paths().last_model(), None);
    }
}

#[test]
fn truncated_weights() {
    let (home, name) = (Home::new(), "model.safetensors");
    let mut start = fs::File::open(support::model().join(name)).unwrap().take(1 << 20);
    std::io::copy(&mut start, &mut fs::File::create(model_without(&home, name)).unwrap()).unwrap();
    ask(&home).says(1, &["model.safetensors is damaged", "mlxchat pull"]);
}

#[test]
fn an_unsupported_family() {
    let home = Home::new();
    fs::write(model_without(&home, "config.json"), r#"{"model_type": "mamba"}"#).unwrap();
    ask(&home).says(1, &["mamba", "not supported", "llama, mistral"]);
}

#[test]
fn too_little_memory() {
    let home = Home::new();
    model_without(&home, "nothing");
    home.write_config("mlx.memory_limit = '50 MB'");
    ask(&home).says(1, &["needs", "50.0 MB"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_limit_on_the_address_space() {
    let home = Home::new();
    let config = r#"{"model_type": "llama", "hidden_size": 4096, "intermediate_size": 16384,
                     "num_hidden_layers": 16, "num_attention_heads": 32, "vocab_size": 64}"#;
    fs::write(model_without(&home, "config.json"), config).unwrap();
    let script = r#"ulimit -v 4000000; "$0" run Hi -m ./model"#;
    let (sent, succeeded) = crate::on_terminal(&home, script, "");
    assert!(!succeeded && sent.contains("needs 4.9 GB of memory"), "{sent}");
}

#[test]
fn no_network() {
    let home = Home::new();
    let mut command = home.command();
    command.args(["run", "-m", "acme/absent", "Hi"]).env("HF_HOME", home.path());
    Ran::of(&mut command).says(1, &["acme/absent", "HF_HUB_OFFLINE"]);

    let hangs_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = hangs_up.local_addr().unwrap();
    thread::spawn(move || hangs_up.incoming().for_each(drop));
    command.env_remove("HF_HUB_OFFLINE").env_remove("HF_TOKEN").env("NO_PROXY", "*");
    let ran = Ran::of(command.env("HF_ENDPOINT", format!("http://{address}")));
    ran.says(1, &["cannot reach 127.0.0.1", "Check the network"]);
}
