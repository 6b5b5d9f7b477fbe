//! `config` and `doctor`.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::{
    on_terminal, run,
    support::{Home, Ran},
};

fn file(home: &Home) -> String {
    fs::read_to_string(home.paths().config_file()).unwrap()
}

#[test]
fn set_changes_one_value_and_show_gives_its_source() {
    let home = Home::new();
    let path = home.paths().config_file();
    assert_eq!(home.run(&["config", "path"]).ok(), format!("{}\n", path.display()));
    home.write_config("# my note\n[sampling]\ntop_k = 5 # few\ntemperature = 1.0 # hot\n");
    home.run(&["config", "set", "temperature", "0.25"]).ok();
    home.run(&["config", "set", "bits", "4", "-m", "acme/tiny"]).ok();
    assert_eq!(
        file(&home),
        "# my note\n[sampling]\ntop_k = 5 # few\ntemperature = 0.25 # hot\n\n\
         [models.\"acme/tiny\"]\nbits = 4\n"
    );

    home.run(&["config", "unset", "top_k"]).ok();
    let mut show = home.command();
    show.args(["config", "show", "-m", "acme/tiny"]).env("MLXCHAT_SEED", "7");
    let shown =
        Ran::of(&mut show).ok().split(' ').filter(|w| !w.is_empty()).collect::<Vec<_>>().join(" ");
    for line in [
        "\nsampling.temperature = 0.25 # config\n",
        "\nbits = 4 # config, this model\n",
        "\nsampling.seed = 7 # environment\n",
        "\n# sampling.top_k # default",
    ] {
        assert!(shown.contains(line), "{line} in {shown}");
    }
}

#[test]
fn a_refused_value_or_a_failed_write_leaves_the_file() {
    let home = Home::new();
    home.write_config("threads = 1\n");
    home.run(&["config", "set", "mlx.bfs_max_width", "0"]).says(2, &["from 1 to"]);
    home.run(&["config", "set", "treads", "2"]).says(2, &["did you mean `threads`?"]);
    // With no room for a single byte, writes fail as on a full disk.
    let script = r#"trap '' XFSZ; ulimit -f 0; "$0" config set threads 2"#;
    let (sent, succeeded) = on_terminal(&home, script, "");
    assert!(!succeeded && sent.contains("config.toml was not saved and is unchanged"), "{sent}");
    assert_eq!(file(&home), "threads = 1\n");
}

#[test]
fn a_misspelt_key_warns_and_the_program_goes_on() {
    let home = Home::new();
    home.write_config("temprature = 0.5\n[keys]\nnwe = 'f6'\n");
    let warning = ["config.toml:1: `temprature`", "`sampling.temperature`?"];
    Ran::of(&mut run(&home, &["--print-prompt", "Hi"])).says(0, &warning);
    home.run(&["config", "check"]).says(1, &[warning[0], "config.toml:3:", "nwe"]);
}

#[test]
fn edit_starts_from_a_private_default_file_whose_examples_pass_the_check() {
    let home = Home::new();
    let edit = |editor| Ran::of(home.command().args(["config", "edit"]).env("VISUAL", editor));
    assert!(edit("true").ok().contains("no problems"));
    assert_eq!(file(&home), config::default_file());
    assert_eq!(home.paths().config_file().metadata().unwrap().permissions().mode() & 0o777, 0o600);

    home.write_config(&file(&home).replace("# new =", "new =").replace("# retry =", "retry ="));
    home.run(&["config", "check"]).ok();
    edit("echo 'bits = 5' >").says(1, &["config.toml:1: `bits` cannot be 5: it takes 4, 8 or 16"]);
}

#[test]
fn the_engine_reports_the_default_a_config_value_and_an_exported_override() {
    const CHECK: &str = "MLX_ENABLE_CACHE_THRASHING_CHECK";
    const WIDTH: &str = "MLX_BFS_MAX_WIDTH";
    for hosting in [&[][..], &["--in-process"]] {
        for (config, variable, exported, want, code) in [
            ("", CHECK, "", Some("0"), 0),
            ("enable_cache_thrashing_check = true", CHECK, "", Some("1"), 0),
            ("", CHECK, "1", Some("1"), 0),
            ("", WIDTH, "", None, 0),
            ("bfs_max_width = 7", WIDTH, "9", Some("9"), 0),
            ("", WIDTH, "0", Some("20"), 1),
            ("", "MLX_MAX_OPS_PER_BUFFER", "0", None, 1),
        ] {
            let home = Home::new();
            home.write_config(&format!("threads = 1\n[mlx]\ncache_limit = '2 MiB'\n{config}"));
            let mut doctor = home.command();
            let ran =
                Ran::of(doctor.args(["doctor", "--json"]).args(hosting).env(variable, exported));
            let engine = &ran.json()["engine"];
            assert_eq!((engine["knobs"][variable].as_str(), ran.code), (want, code), "{ran:#?}");
            assert_eq!(
                (&engine["threads"], &engine["limits"]["cache"]),
                (&1.into(), &(2 << 20).into())
            );
            let kernels = engine["knobs"]["MLX_CPU_CACHE_DIR"].as_str().unwrap();
            assert!(kernels.starts_with(home.paths().cache().to_str().unwrap()));
        }
    }
}

#[test]
fn doctor_reports_the_engine_the_files_and_what_is_wrong() {
    let home = Home::new();
    let healthy = home.run(&["doctor"]).ok();
    let log = logs::current_file(&home.paths().logs());
    for part in ["MLX 0.32.5", "threads", "thrashing_check", log.to_str().unwrap(), "No problems"] {
        assert!(healthy.contains(part), "{part} in {healthy}");
    }

    home.write_config("model = '/no/such/model'\ncontext = 1");
    fs::create_dir(home.path().join("chats")).unwrap();
    fs::write(home.paths().chats_database(), "").unwrap();
    let ill = home.run(&["doctor"]);
    for part in ["config.toml:2:", "no folder /no/such/model", "chats.db is damaged"] {
        assert!(ill.code == 1 && ill.stdout.contains(part), "{part} in {ill:#?}");
    }
}

#[test]
fn check_names_a_model_folder_that_is_not_there() {
    let home = Home::new();
    std::fs::create_dir(home.path().join("My Modèles")).unwrap();
    home.write_config("model_folders = ['~/My Modèles', '~/absent']");
    let checked = Ran::of(home.command().args(["config", "check"]).env("HOME", home.path()));
    checked.says(0, &["absent, which is no folder"]);
    assert!(!checked.stderr.contains("Modèles"));
}
