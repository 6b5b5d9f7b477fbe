use super::*;

const GPU: &str = "[remotes.gpu]\nurl = 'http://localhost:8000/v1'\napi_key_env = 'GPU_KEY'\n";

#[test]
fn only_a_remotes_name_and_a_colon_make_a_remote_model() {
    let config = Home::with(GPU).load();
    let spec = config.remote_model("GPU:org/llama:8b").unwrap();
    let remote = spec.remote.unwrap();
    assert_eq!((&*spec.name, &*remote.model), ("gpu:org/llama:8b", "org/llama:8b"));
    assert_eq!(remote.key_variable.as_deref(), Some("GPU_KEY"));
    for local in ["gpu", "gpu:", "gpu/llama", "other:llama", "./gpu:llama"] {
        assert_eq!(config.remote_model(local), None, "{local}");
    }
}

#[test]
fn a_remote_with_a_mistake_is_dropped_and_no_secret_is_repeated() {
    for (text, says) in [
        (GPU.replace("http://", ""), "needs a line like url"),
        (GPU.replace("url", "base_url"), "a remote takes `url`"),
        (GPU.replace("localhost", "me:secret@localhost"), "holds a password"),
        (GPU.replace("GPU_KEY", "sk-secret"), "put the key in an environment variable"),
        (GPU.replace("gpu", "https"), "cannot name a remote"),
        (GPU.replace(".gpu", ""), "put it under [remotes.NAME]"),
        ("server.api_key_env = 'sk-secret'".into(), "the name of an environment variable"),
    ] {
        let home = Home::with(GPU);
        let mut config = home.load();
        home.write(&text);
        config.reload();
        let said = problems(&config).concat();
        assert!(said.contains(says) && !said.contains("secret"), "{said}");
        assert_eq!(config.remotes(), []);
    }
}
