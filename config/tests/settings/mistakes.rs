use super::*;

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    for (text, want) in [
        (
            "temprature = 0.5",
            "2: `temprature` is not a setting; did you mean `sampling.temperature`?",
        ),
        (
            "[sampling]\ntop-p = 1",
            "3: `sampling.top-p` is not a setting; did you mean `sampling.top_p`?",
        ),
        (
            "[mlx]\nMLX_ENABLE_TF32 = 1",
            "3: `mlx.MLX_ENABLE_TF32` is not a setting; did you mean `mlx.enable_tf32`?",
        ),
        ("[samplng]\nseed = 1", "2: `samplng` is not a setting; did you mean `sampling`?"),
        ("zzz = 1", "2: `zzz` is not a setting"),
        ("temperature = 0.5", "2: `temperature` belongs under [sampling]"),
        ("[mlx]\ntheme = 'dark'", "3: `theme` belongs above the first [section]"),
        ("[keys]\nnew = 1", "3: `keys.new` takes a key such as \"ctrl-n\", or a list"),
        ("[models.a]\nseed = 1", "3: `seed` belongs under [models.\"a\".sampling]"),
        (
            "[models.a]\ntheme = 'dark'",
            "3: `theme` is for all models, and is ignored in a model's section",
        ),
        (
            "[models.m-1.7B]",
            "2: `7B` is not a section; a model's id goes in quotes: [models.\"ID\"]",
        ),
        ("sampling = 1", "2: `sampling` is a section of its own: write [sampling]"),
        (
            "sampling.top_p = 1.5",
            "2: `sampling.top_p` cannot be 1.5: it takes a number from 0 to 1",
        ),
        (
            "sampling.top_p = nan",
            "2: `sampling.top_p` cannot be nan: it takes a number from 0 to 1",
        ),
        ("bits = 5", "2: `bits` cannot be 5: it takes 4, 8 or 16"),
        ("threads = true", "2: `threads` cannot be true: it takes a whole number from 1 to 1024"),
        ("system = 5", "2: `system` cannot be 5: it takes text"),
    ] {
        for start in ["# first\n", "\u{feff}# first\r\n"] {
            let config = Home::with(&format!("{start}{text}\n")).load();
            assert_eq!(problems(&config), [format!("config.toml:{want}")]);
        }
    }
}

#[test]
fn the_last_good_values_stay_in_force_even_at_the_next_launch() {
    let home = Home::with("context = 100\nthreads = 1\n");
    let mut running = home.load();
    let values = |config: &Config| ["context", "threads"].map(|key| shown(config, key, None).0);

    home.write("context = -5\nthreads = 2\n");
    running.reload();
    assert_eq!(values(&running), ["100", "2"]);
    assert_eq!(values(&home.load()), ["100", "2"]);

    home.write("threads = 3\ncontext = \"oops\n");
    running.reload();
    assert_eq!(values(&running), ["100", "2"]);
    assert_eq!(values(&home.load()), ["100", "1"]);
    let complaint = &problems(&running)[0];
    assert!(complaint.starts_with("config.toml:2: `context = \"oops` is not"), "{complaint}");

    fs::write(home.file(), b"\xff\xfec\0").unwrap();
    assert_eq!(problems(&home.load()), ["config.toml: it is not UTF-8 text: save it as UTF-8"]);

    fs::remove_file(home.file()).unwrap();
    running.reload();
    assert_eq!((values(&running), problems(&running).len()), (["", ""].map(String::from), 0));
}

#[test]
fn an_invisible_cause_is_named() {
    for (text, cause) in [
        ("# a\rbits = 4\r", "line endings"),
        ("bits =\u{a0}4", "no-break space"),
        ("system = “Be brief.”", "straight quotes"),
        (r#"model = "C:\Users\me""#, "single quotes"),
        ("sampling.temperature = 0,7", "without a comma"),
        ("context = '8,192'", "without a comma"),
        ("```toml\nbits = 4\n```", "Markdown fence"),
    ] {
        let complaints = problems(&Home::with(text).load());
        assert!(complaints[0].contains(cause), "{complaints:?}");
    }
}

#[test]
fn key_bindings_come_with_their_lines() {
    let config = Home::with("[keys]\nnew = 'ctrl-t'\n\nretry = ['f5', 'f6']\nhelp = []").load();
    let bindings: Vec<_> =
        config.keys().iter().map(|b| format!("{} {} {:?}", b.line, b.command, b.keys)).collect();
    assert_eq!(bindings, [r#"2 new ["ctrl-t"]"#, r#"4 retry ["f5", "f6"]"#, "5 help []"]);
}

#[test]
fn no_file_stops_the_app_and_a_save_into_any_is_whole_or_refused() {
    let keys = "seed sampling sampling.seed speech.speed server.host remotes remotes.a remotes.a.url url \
        api_key_env models models.m models.'é.1'.sampling keys keys.new mlx.cache_limit bits \"\"";
    let values = "7|-1|1e999|nan|'é'|'http://a'|\"\"\"\n[x]\n# seed =\"\"\"|[]|[{}]|{}|{ seed = 1 }|\
        {\nurl = ',', # {\nseed = 2,\n}|1979-05-27|true";
    let (keys, values): (Vec<_>, Vec<_>) = (keys.split(' ').collect(), values.split('|').collect());
    let (home, mut random) = (Home::with(""), fastrand::Rng::with_seed(5));
    for _ in 0..300 {
        let line = |_| {
            let (key, value) = (random.choice(&keys).unwrap(), random.choice(&values).unwrap());
            let line = match random.u8(..12) {
                0..3 => format!("[{key}]"),
                3 => format!("[[{key}]]"),
                _ => format!("{key} = {value}"),
            };
            line + random.choice(["\n", "\n", "\r\n", " # note\n"]).unwrap()
        };
        let text: String = (0..4).map(line).collect();
        home.write(&text);
        let mut config = home.load();
        match config.set(setting("seed"), &Scope::AllModels, "41") {
            Ok(()) => {
                assert_eq!(shown(&config, "seed", None).0, "41", "{text}");
                assert_eq!(home.read().matches("# note").count(), text.matches("# note").count());
            }
            Err(_) => assert_eq!(home.read(), text),
        }
    }
}

#[test]
fn whatever_a_setting_takes_reads_back_the_same_as_typed_text_and_from_the_file() {
    let pieces =
        "0|1|4|16|999999999999|.|-|e9|,| |\u{a0}|\n|\r|MB|GiB|k|on|auto|de|::1|_|~/|é|\\|\"|'|#|\0";
    let pieces: Vec<_> = pieces.split('|').collect();
    let (home, mut random) = (Home::with(""), fastrand::Rng::with_seed(6));
    for _ in 0..60 {
        let (mut lines, mut values) = (String::new(), Vec::new());
        for setting in config::SETTINGS {
            let mut text = || -> String {
                (0..random.usize(1..5)).filter_map(|_| random.choice(&pieces).copied()).collect()
            };
            let Some(value) = (0..20).find_map(|_| setting.parse(&text()).ok()) else { continue };
            assert_eq!(setting.parse(&value.to_string()), Ok(value.clone()));
            lines += &format!("{} = {}\n", setting.key, value.to_toml());
            values.push((setting, Some(value)));
        }
        home.write(&lines);
        let config = home.load();
        assert_eq!(problems(&config), [""; 0], "{lines}");
        for (setting, value) in values {
            assert_eq!(config.get(setting, None).value, value, "{}", setting.key);
        }
    }
}
