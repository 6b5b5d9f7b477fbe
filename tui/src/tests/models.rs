use std::fs;

use protocol::{Command, Event, FailureKind, Hosting};

use super::rig::{Home, Rig, failure, status, turns};

#[test]
fn a_message_sent_before_the_model_is_found_waits_and_shows_the_load() {
    let mut rig = Rig::launch(Home::new(""), |_| ());
    let request = rig.write("Hi").press("enter").next_request();
    rig.app.hear(Event::Loading { model: request.model, fraction: 0.5 });
    rig.see("Loading tiny").see("50%");
}

#[test]
fn switching_keeps_the_chat_and_a_failed_load_goes_back() {
    let mut rig = Rig::new();
    rig.exchange("Hi", "Hello");
    let other = rig.press("ctrl-o").write("othr").see("▌ acme/other").press("enter").next_load();
    rig.app.hear(Event::LoadFailed {
        model: other,
        failure: failure(FailureKind::Model, "model.safetensors is truncated"),
    });
    rig.see("model.safetensors is truncated. Try again. Still using tiny.");
    assert_eq!(rig.exchange("More", "Yes").model.name, "acme/tiny");

    let request =
        rig.press("alt-m").write("other").see("▌ acme/other").press("enter").next_request();
    assert_eq!((&*request.model.name, turns(&request).len()), ("acme/other", 3));
}

#[test]
fn a_model_that_cannot_be_fetched_says_why_and_leaves_the_old_one() {
    let mut rig = Rig::new();
    rig.press("ctrl-o")
        .write("some/model")
        .see("▌ Use some/model")
        .press("enter")
        .see("HF_HUB_OFFLINE is set");
    assert_eq!(rig.send("Hi").model.name, "acme/tiny");
}

#[test]
fn a_last_model_that_is_gone_is_not_downloaded_unasked() {
    let home = Home::new("");
    home.paths().remember_model("acme/gone").unwrap();
    let mut rig = Rig::launch(home, |_| ());
    rig.see("acme/gone is no longer on disk").see("Choose a model");
    assert!(rig.app.models.downloads.is_empty());
}

#[test]
fn the_panel_checks_saves_and_applies_a_knob() {
    let mut rig = Rig::ready(Home::new("# my note\n"), |_| ());
    rig.press("f2")
        .write("bfs")
        .press("enter ctrl-u")
        .write("0")
        .press("enter")
        .see("cannot be \"0\"");
    rig.press("ctrl-u").write("7").press("enter");
    let settings =
        rig.command(
            |command| {
                if let Command::Configure(settings) = command { Some(settings) } else { None }
            },
        );
    assert_eq!(settings.knobs["MLX_BFS_MAX_WIDTH"].value, "7");
    let file = fs::read_to_string(rig.home.paths().config_file()).unwrap();
    assert!(file.contains("# my note") && file.contains("bfs_max_width = 7"), "{file}");
    rig.see("bfs_max_width 7 config").press("ctrl-x").see("bfs_max_width 20 default");

    rig.app.hear(status(Hosting::InProcess));
    rig.press("ctrl-u").write("thrashing").press("enter").see("true config next launch");
}

#[test]
fn the_panel_edits_for_one_model_and_a_new_context_reloads_it() {
    let mut rig = Rig::new();
    rig.press("f2 tab")
        .write("temperature")
        .press("enter")
        .write("0")
        .press("enter")
        .see("0 this model");
    rig.press("ctrl-u").write("context").press("enter").write("512").press("enter");
    assert_eq!(rig.next_load().context, Some(512));
    assert_eq!(rig.press("esc").send("Hi").sampling.temperature, Some(0.0));
    assert_eq!(rig.app.config.sampling("acme/other").temperature, None);
}

#[test]
fn an_idle_gpu_and_one_that_did_not_start_are_each_told_once() {
    let mut rig =
        Rig::ready(Home::new(""), |options| options.suggestion = |_| Some("A GPU is idle".into()));
    rig.see("A GPU is idle").press("esc");
    let Event::Status(mut report) = status(Hosting::Runner) else { unreachable!() };
    report.notice = Some("CUDA did not start".into());
    for is_new in [true, false] {
        rig.app.hear(Event::Status(report.clone()));
        assert_eq!(rig.shows("CUDA did not start"), is_new);
        rig.press("esc");
    }
}

#[test]
fn the_list_opens_at_the_model_in_use_or_at_a_part_of_a_name() {
    let mut rig = Rig::new();
    rig.exchange("Hi", "Hello");
    rig.press("ctrl-o").see("▌ acme/tiny").press("esc");
    rig.write("/retry-with oth").press("enter").see("Answer again with").see("▌ acme/other");
    assert_eq!(rig.press("enter").next_request().model.name, "acme/other");
}

#[test]
fn a_model_that_was_loaded_by_its_path_stays_in_the_list() {
    let mut rig = Rig::new();
    let folder = rig.home.path("elsewhere");
    fs::rename(rig.home.path("models/acme/other"), &folder).unwrap();
    for name in [folder.to_str().unwrap(), "acme/tiny"] {
        let spec = rig.paste(&format!("/model {name}")).press("enter").next_load();
        rig.loaded(spec);
    }
    rig.press("ctrl-o").write("elsew").see("elsewhere");
    assert_eq!(rig.press("enter").next_load().folder, folder);
}

#[test]
fn the_status_line_shows_no_speed_of_another_model() {
    let mut rig = Rig::new();
    rig.exchange("Hi", "Hello");
    let other = rig.see("2,048 · 40 tok/s").write("/model acme/other").press("enter").next_load();
    rig.loaded(other);
    assert!(rig.shows("341/2,048 ─"));
}

#[test]
fn speech_models_are_not_offered_for_chat() {
    let mut rig = Rig::new();
    rig.home.write("models/acme/ears/config.json", r#"{"model_type":"whisper"}"#);
    rig.home.write("models/acme/odd/config.json", r#"{"model_type":"odd"}"#);
    assert!(!rig.press("ctrl-o").write("acme").see("acme/odd").shows("acme/ears"));
}

#[test]
fn a_folder_of_models_opens_the_list_at_them() {
    let mut rig = Rig::new();
    let folder = rig.home.path("elsewhere/other");
    fs::create_dir(rig.home.path("elsewhere")).unwrap();
    fs::rename(rig.home.path("models/acme/other"), &folder).unwrap();
    let command = format!("/model {}", rig.home.path("elsewhere").display());
    rig.resize(200, 24).paste(&command).press("enter").see(&format!("▌ {}", folder.display()));
    assert_eq!(rig.press("enter").next_load().folder, folder);
}

#[test]
fn the_word_that_the_panel_shows_for_a_default_brings_it_back() {
    let mut rig =
        Rig::ready(Home::new("sampling = { max_tokens = 9, seed = 1, top_k = 2 }"), |_| ());
    rig.write("/set max_tokens Auto").press("enter").see("Saved; max_tokens");
    rig.write("/set system auto").press("enter").see("Saved; system");
    rig.press("f2").write("seed").press("enter ctrl-u").write("random").press("enter");
    let request = rig.see("Saved; seed").press("esc").send("Hi");
    assert_eq!((request.max_tokens, request.sampling.seed), (None, None));
    assert_eq!((request.sampling.top_k, &*turns(&request)[0]), (Some(2), "System: auto"));
}
