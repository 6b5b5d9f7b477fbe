use std::os::unix::fs::PermissionsExt;

use protocol::{Input, Message, Role};

use super::*;

fn knob(config: &Config, variable: &str) -> Option<String> {
    config.engine_settings(None).knobs.remove(variable).map(|knob| knob.value)
}

#[test]
fn each_layer_outranks_the_next() {
    let home = Home::with("context = 100\n[models.\"org/a.b\"]\ncontext = 200\n");
    let context = |config: &Config, model| shown(config, "context", Some(model));
    assert_eq!(context(&Home::with("").load(), "org/a.b"), ("".into(), Source::Default));
    assert_eq!(context(&home.load(), "other"), ("100".into(), Source::Config));
    assert_eq!(context(&home.load(), "org/a.b"), ("200".into(), Source::ModelSection));

    let exported = [("MLXCHAT_CONTEXT", "300")];
    let mut flags = Flags::default();
    let config = home.load_with(flags.clone(), &exported);
    assert_eq!(context(&config, "org/a.b"), ("300".into(), Source::Environment));
    flags.set(setting("context"), "400").unwrap();
    let mut config = home.load_with(flags, &exported);
    assert_eq!(context(&config, "org/a.b"), ("400".into(), Source::Flag));

    config.set(setting("context"), &model("org/a.b"), "500").unwrap();
    assert_eq!(context(&config, "org/a.b"), ("500".into(), Source::Panel));
    assert_eq!(context(&config, "other"), ("400".into(), Source::Flag));
    let next_launch = home.load_with(Flags::default(), &exported);
    assert_eq!(context(&next_launch, "org/a.b"), ("300".into(), Source::Environment));
    config.unset(setting("context"), &model("org/a.b")).unwrap();
    assert_eq!(context(&config, "org/a.b"), ("400".into(), Source::Flag));
}

#[test]
fn a_models_section_is_found_however_its_name_is_spelt() {
    let folder = std::env::home_dir().unwrap().join("m").display().to_string();
    for (written, name) in [("org/tiny-1b", "Org/Tiny-1B"), ("~/m/", &folder)] {
        let home = Home::with(&format!("[models.'{written}']\nbits = 4\n"));
        assert_eq!(shown(&home.load(), "bits", Some(name)), ("4".into(), Source::ModelSection));
        home.load().set(setting("bits"), &model(name), "16").unwrap();
        assert_eq!(home.read(), format!("[models.'{written}']\nbits = 16\n"));
    }
}

#[test]
fn a_request_carries_its_models_settings() {
    let home = Home::with(
        "system = 'All'\nbits = 4\n[sampling]\ntop_k = 3\ntemperature = 1\nmax_tokens = 9\n\
         [models.a]\nsystem = 'Own'\nreasoning = false\nthreads = 2\nsampling.temperature = 0.25\n\
         [models.b]\nsystem = ''",
    );
    let config = home.load();
    let question = Message::new(Role::User, "Hi");
    let request =
        |name| config.request(config.model_spec(name, "".as_ref()), vec![question.clone()]);
    let own = request("a");
    let messages = vec![Message::new(Role::System, "Own"), question.clone()];
    assert_eq!(own.input, Input::Chat { messages, reasoning: Some(false) });
    assert_eq!((own.sampling.temperature, own.sampling.top_k), (Some(0.25), Some(3)));
    assert_eq!((own.sampling.top_p, own.max_tokens, own.model.bits), (None, Some(9), Some(4)));
    assert_eq!(
        request("b").input,
        Input::Chat { messages: vec![question.clone()], reasoning: None }
    );
    assert_eq!(config.engine_settings(Some("a")).threads, Some(2));
}

#[test]
fn by_default_only_the_thrashing_check_and_private_cache_folders_are_set() {
    let home = Home::with("");
    let settings = home.load().engine_settings(None);
    let names: Vec<_> = settings.knobs.keys().collect();
    assert_eq!(
        names,
        ["MLX_CPU_CACHE_DIR", "MLX_ENABLE_CACHE_THRASHING_CHECK", "MLX_PTX_CACHE_DIR"]
    );
    assert_eq!(settings.knobs[names[1]].value, "0");
    let kernels = [names[0], names[2]].map(|name| PathBuf::from(&settings.knobs[name].value));
    for folder in kernels.iter().chain([&settings.weight_cache.unwrap()]) {
        assert!(folder.starts_with(home.paths().cache()));
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[test]
fn mlx_gets_what_the_user_meant() {
    const CHECK: &str = "MLX_ENABLE_CACHE_THRASHING_CHECK";
    for (file, variable, exported, want, complaints) in [
        ("enable_cache_thrashing_check = true", CHECK, "", Some("1"), 0),
        ("", CHECK, "", Some("0"), 0),
        ("enable_cache_thrashing_check = false", CHECK, "1", Some("1"), 0),
        ("", CHECK, "2", Some("2"), 0),
        ("", CHECK, "true", Some("1"), 0),
        ("", "MLX_CPU_CACHE_DIR", "mine", Some("mine"), 0),
        ("", "MLX_BFS_MAX_WIDTH", "0", Some("20"), 1),
        ("bfs_max_width = 7", "MLX_BFS_MAX_WIDTH", "many", Some("7"), 1),
        ("bfs_max_width = 0", "MLX_BFS_MAX_WIDTH", "", None, 1),
        ("bfs_max_width = 4294967296", "MLX_BFS_MAX_WIDTH", "", None, 1),
        ("", "MLX_CUDA_GRAPH_CACHE_SIZE", "0", Some("400"), 1),
        ("", "MLX_MAX_OPS_PER_BUFFER", "0", Some(""), 1),
        ("disable_compile = false", "MLX_DISABLE_COMPILE", "", Some(""), 0),
        ("", "MLX_DISABLE_COMPILE", "0", Some("1"), 0),
    ] {
        let home = Home::with(&format!("[mlx]\n{file}"));
        let config = home.load_with(Flags::default(), &[(variable, exported)]);
        assert_eq!(knob(&config, variable).as_deref(), want, "{file} {variable}={exported}");
        assert_eq!(problems(&config).len(), complaints, "{file} {variable}={exported}");
    }
}

#[test]
fn a_panel_edit_outranks_an_exported_knob() {
    let home = Home::with("");
    let exported = [("MLX_BFS_MAX_WIDTH", "5"), ("MLX_DISABLE_COMPILE", "1")];
    let mut config = home.load_with(Flags::default(), &exported);
    config.set(setting("bfs_max_width"), &Scope::AllModels, "9").unwrap();
    config.set(setting("disable_compile"), &Scope::AllModels, "false").unwrap();
    assert_eq!(knob(&config, "MLX_BFS_MAX_WIDTH").unwrap(), "9");
    assert_eq!(knob(&config, "MLX_DISABLE_COMPILE").unwrap(), "");
}

#[test]
fn a_knob_that_is_reset_gets_its_default_since_mlx_cannot_forget() {
    let home = Home::with("mlx.bfs_max_width = 9");
    let mut config = home.load();
    config.unset(setting("bfs_max_width"), &Scope::AllModels).unwrap();
    assert_eq!(knob(&config, "MLX_BFS_MAX_WIDTH").unwrap(), "20");
}

#[test]
fn sizes_are_read_as_people_write_them() {
    let limit = setting("cache_limit");
    for (text, bytes) in [
        ("512 MB", 512_000_000),
        ("2GiB", 2 << 30),
        (" 1.5 gb ", 1_500_000_000),
        ("64k", 64_000),
        ("1\u{a0}MB", 1_000_000),
        ("0", 0),
        ("1025", 1025),
    ] {
        let value = limit.parse(text).unwrap();
        assert_eq!(value, config::Value::Size(bytes));
        assert_eq!(limit.parse(&value.to_string()).unwrap(), value);
    }
    for text in ["", "-1 MB", "1,5 GB", "1.5", "lots", "99999999999 GB"] {
        assert!(limit.parse(text).is_err(), "{text}");
    }
    let config = Home::with("mlx.memory_limit = '2GiB'").load();
    assert_eq!(config.engine_settings(None).limits.memory, Some(2 << 30));
}

#[test]
fn the_last_model_is_kept_outside_the_file_and_yields_to_it() {
    let home = Home::with("");
    assert_eq!(home.load().model(), None);
    home.paths().remember_model("org/last").unwrap();
    assert_eq!((home.load().model().unwrap(), home.read()), ("org/last".into(), "".into()));
    home.write("model = 'org/set'\nmodel_folders = ['~/a', 'b, c']");
    assert_eq!(home.load().model().unwrap(), "org/set");
    let folders = [std::env::home_dir().unwrap().join("a"), home.0.path().join("b, c")];
    assert_eq!(home.load().model_folders(), folders);
}

#[test]
fn speech_and_server_settings_come_in_their_own_types() {
    let config = Home::with("").load();
    assert_eq!(config.server_address().to_string(), "127.0.0.1:8080");
    assert_eq!((config.language(), config.speed()), (None, 1.0));
    assert_eq!(config.whisper_model(), "openai/whisper-base");

    let text = "[server]\nhost = '[::1]'\n[speech]\nlanguage = 'German'\nvoice = 'BM_George'";
    let config = Home::with(text).load_with(Flags::default(), &[("MLXCHAT_PORT", "0")]);
    assert_eq!(config.server_address().to_string(), "[::1]:0");
    assert_eq!((config.language().as_deref(), &*config.voice()), (Some("de"), "bm_george"));
}
