use std::os::unix::fs::{PermissionsExt, symlink};

use config::{SETTINGS, SaveError};

use super::*;

const ALL: &Scope = &Scope::AllModels;

#[test]
fn a_save_changes_only_the_value() {
    for (before, after) in [
        (
            "# my note\n[sampling] # s\n  seed   =  1  # why\n",
            "# my note\n[sampling] # s\n  seed   =  7  # why\n",
        ),
        ("sampling.seed=1", "sampling.seed=7"),
        ("sampling = { seed = 'bad' }\n", "sampling = { seed = 7 }\n"),
        ("sampling = { top_k = 1 }\n", "sampling = { seed = 7, top_k = 1 }\n"),
        ("sampling = {}\n", "sampling = { seed = 7 }\n"),
        ("sampling.top_k = 1\n[mlx]\n", "sampling.top_k = 1\nsampling.seed = 7\n[mlx]\n"),
        (
            "[sampling]\ntop_k = 1 # k\n\n# next\n[mlx]\n",
            "[sampling]\ntop_k = 1 # k\nseed = 7\n\n# next\n[mlx]\n",
        ),
        ("[sampling]\n# seed = 1\ntop_k = 1\n", "[sampling]\n# seed = 1\nseed = 7\ntop_k = 1\n"),
        ("# a\n[sampling]", "# a\n[sampling]\nseed = 7\n"),
        ("bits = 4\n# end", "bits = 4\n# end\n\n[sampling]\nseed = 7\n"),
    ] {
        for (bom, newline) in [("", "\n"), ("\u{feff}", "\r\n")] {
            let saved_as = |text: &str| format!("{bom}{}", text.replace('\n', newline));
            let home = Home::with(&saved_as(before));
            home.load().set(setting("seed"), ALL, "7").unwrap();
            assert_eq!(home.read(), saved_as(after));
        }
    }
}

#[test]
fn removing_a_value_keeps_the_comments() {
    for (before, after) in [
        ("\u{feff}sampling.seed = 1\r\nbits = 4", "\u{feff}bits = 4"),
        ("[sampling]\n# above\nseed = 1 # beside\n", "[sampling]\n# above\n# beside\n"),
        ("sampling = { seed = 1, top_k = 2 }", "sampling = { top_k = 2 }"),
        ("sampling = { seed = 1 }", "sampling = { }"),
        ("bits = 4", "bits = 4"),
    ] {
        let home = Home::with(before);
        home.load().unset(setting("seed"), ALL).unwrap();
        assert_eq!(home.read(), after);
    }
}

#[test]
fn any_run_of_edits_reads_back_in_any_layout() {
    let layouts = [
        "",
        &config::default_file(),
        "\u{feff}system = '''\r\n[sampling]\r\n# bits = 4\r\n'''\r\n[mlx]\r\n",
        "[models.\"o/a.b\".sampling]\nseed = 1\n",
        "models = { \"o/a.b\" = { sampling.seed = 1 } }\n",
        "[models]\n\"o/a.b\".bits = 4\n",
    ];
    let edits = [
        ("system", "say \"hi\"\n\tC:\\ ''' \"\"\" \x1b # é"),
        ("system", ""),
        ("bits", "8"),
        ("temperature", "1"),
        ("seed", "3"),
        ("reasoning", "false"),
    ];
    let mut random = fastrand::Rng::with_seed(3);
    for layout in layouts {
        let home = Home::with(layout);
        let mut config = home.load();
        for _ in 0..25 {
            let (key, text) = edits[random.usize(..edits.len())];
            let name = [None, Some("o/a.b"), Some("/my \"models\"/x")][random.usize(..3)];
            let scope = name.map_or(Scope::AllModels, model);
            let others = |config: &Config| -> Vec<_> {
                let others = SETTINGS.iter().filter(|other| *other != setting(key));
                others.flat_map(|s| [config.get(s, None), config.get(s, Some("o/a.b"))]).collect()
            };
            let before = others(&config);
            config.set(setting(key), &scope, text).unwrap();
            assert_eq!(shown(&home.load(), key, name).0, text, "{}", home.read());
            if random.bool() {
                config.unset(setting(key), &scope).unwrap();
                let own = name.map_or(Source::Config, |_| Source::ModelSection);
                assert_ne!(shown(&config, key, name).1, own);
            }
            assert_eq!((others(&config), problems(&config)), (before, vec![]));
        }
    }
}

#[test]
fn links_and_permissions_survive() {
    let home = Home::with("bits = 4\n");
    let target = home.0.path().join("dotfiles.toml");
    fs::rename(home.file(), &target).unwrap();
    fs::set_permissions(&target, PermissionsExt::from_mode(0o640)).unwrap();
    symlink("dotfiles.toml", home.file()).unwrap();
    home.load().set(setting("bits"), ALL, "8").unwrap();
    assert!(home.file().is_symlink());
    assert_eq!(fs::read_to_string(&target).unwrap(), "bits = 8\n");
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_refused_save_changes_nothing() {
    let home = Home::with("bits = 4\n");
    let mut config = home.load();
    let bits = setting("bits");
    assert!(matches!(config.set(bits, ALL, "5"), Err(SaveError::Invalid(_))));
    let for_one_model = config.set(setting("theme"), &model("a"), "dark");
    assert!(matches!(for_one_model, Err(SaveError::NotPerModel(_))));
    home.write("bits = [\n");
    assert!(matches!(config.set(bits, ALL, "8"), Err(SaveError::Unreadable(_))));
    home.write("[bits]\n");
    assert!(matches!(config.set(bits, ALL, "8"), Err(SaveError::Layout { .. })));
    home.write("bits = 4\n");
    fs::set_permissions(home.file(), PermissionsExt::from_mode(0o400)).unwrap();
    assert!(matches!(config.set(bits, ALL, "8"), Err(SaveError::Io { .. })));
    assert_eq!((home.read(), shown(&config, "bits", None).0), ("bits = 4\n".into(), "4".into()));
}

#[test]
fn copies_that_save_at_once_keep_each_others_edits() {
    let home = Home::with("");
    let keys = ["context", "threads", "top_k", "seed", "max_tokens", "bfs_max_width"];
    std::thread::scope(|scope| {
        for key in keys {
            let mut config = home.load();
            scope.spawn(move || config.set(setting(key), ALL, "64").unwrap());
        }
    });
    assert_eq!(keys.map(|key| shown(&home.load(), key, None).0), ["64"; 6]);
}
