use std::{fs, path::Path, sync::mpsc, thread};

use hub::{Cancel, HubError, Located, Outlook, Stage};
use prompt::ChatFormat;
use protocol::{Message, Role};

use crate::{
    User,
    mock::{MODEL, Mishap, WEIGHT_BYTES, WEIGHTS, model_files},
    write,
};

const HALF: usize = WEIGHT_BYTES / 2;

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn assert_whole(folder: &Path) {
    assert!(fs::read(folder.join(WEIGHTS)).unwrap() == model_files()[WEIGHTS]);
}

fn stall_halfway(user: &User) {
    let stall = Mishap { cut_after: Some(HALF), stall: true, ..Mishap::default() };
    user.mock.state().mishaps.push_back(stall);
}

/// Leaves half of the weights in the cache.
fn interrupt(user: &User) {
    let cut = Mishap { cut_after: Some(HALF), ..Mishap::default() };
    user.mock.state().mishaps = [cut, Mishap { status: Some(400), ..Mishap::default() }].into();
    assert!(matches!(user.pull(), Err(HubError::Status { status: 400, .. })));
    user.mock.state().requests.clear();
}

#[test]
fn only_the_needed_files_arrive_in_the_standard_layout() {
    let user = User::new();
    let mut reports = Vec::new();
    let typed = MODEL.to_lowercase().parse().unwrap();
    let folder =
        user.hub(&[]).download(&typed, &Cancel::default(), |now| reports.push(*now)).unwrap();

    let commit = fs::read_to_string(user.cached("refs/main")).unwrap();
    assert_eq!(folder, user.cached("snapshots").join(commit));
    assert_eq!(names(&folder), ["chat_template.jinja", "config.json", WEIGHTS, "tokenizer.json"]);
    assert!(fs::read_link(folder.join(WEIGHTS)).unwrap().starts_with("../../blobs"));
    assert_whole(&folder);
    let prompt =
        ChatFormat::open(&folder).unwrap().prompt(&[Message::new(Role::User, "a")], None, 9);
    assert_eq!(prompt.unwrap().text, "aa");

    let bytes = names(&folder).iter().map(|name| model_files()[name].len() as u64).sum();
    assert!(reports.is_sorted_by_key(|report| report.done));
    assert_eq!(reports.last().map(|last| (last.done, last.total)), Some((bytes, bytes)));
}

#[test]
fn a_prompt_needs_no_weights() {
    let user = User::new();
    let folder = user.hub(&[]).download_without_weights(&MODEL.parse().unwrap()).unwrap();
    assert_eq!(names(&folder), ["chat_template.jinja", "config.json", "tokenizer.json"]);
    assert!(matches!(user.hub(&[]).resolve(MODEL), Ok(Located::Remote(_))));
}

#[test]
fn the_template_for_tools_is_fetched_from_its_subfolder() {
    let (user, name) = (User::new(), "additional_chat_templates/tool_use.jinja");
    user.mock.state().files.insert(name.to_owned(), "a<tool_call>{{ tools }}".into());
    assert!(ChatFormat::open(&user.pull().unwrap()).unwrap().takes_tools());
}

#[test]
fn named_files_are_fetched_and_are_no_chat_model() {
    let user = User::new();
    user.mock.state().files.insert("voices/one.bin".to_owned(), "voice".into());
    let (hub, repo, wanted) = (user.hub(&[]), MODEL.parse().unwrap(), ["voices/one.bin", WEIGHTS]);
    let fetch = |names: &[&str]| hub.download_files(&repo, names, &Cancel::default(), |_| ());
    for lacking in ["voices/two.bin", "absent/one.bin"] {
        let refusal = fetch(&[WEIGHTS, lacking]);
        assert!(matches!(refusal, Err(HubError::NoSuchFile { name, .. }) if name == lacking));
    }
    assert!(matches!(hub.resolve_files(MODEL, &wanted), Ok(Located::Remote(_))));

    let folder = fetch(&wanted).unwrap();
    assert_eq!(fs::read(folder.join(wanted[0])).unwrap(), b"voice");
    assert_eq!(names(&folder), [WEIGHTS, "voices"]);
    let name = MODEL.to_owned();
    assert_eq!(hub.resolve_files(MODEL, &wanted).unwrap(), Located::OnDisk { name, folder });
    assert!(matches!(hub.list()[0].outlook(None, None, u64::MAX), Outlook::Unusable(_)));
}

#[test]
fn a_model_on_disk_needs_no_request() {
    let user = User::new();
    let offline = [("HF_HUB_OFFLINE", "1")];
    assert!(matches!(user.pull_with(&offline), Err(HubError::Offline(_))));
    assert!(user.mock.state().requests.is_empty());
    let folder = user.pull().unwrap();
    user.mock.state().requests.clear();
    for hub in [user.hub(&[]), user.hub(&offline)] {
        let want = Located::OnDisk { name: MODEL.to_owned(), folder: folder.clone() };
        assert_eq!(hub.resolve(MODEL).unwrap(), want);
    }
    assert!(user.mock.state().requests.is_empty());
}

#[test]
fn an_interrupted_download_asks_only_for_the_rest() {
    let user = User::new();
    interrupt(&user);
    assert!(matches!(user.hub(&[]).resolve(MODEL), Ok(Located::Remote(_))));
    assert_whole(&user.pull().unwrap());
    assert_eq!(user.mock.weight_requests(), [HALF]);
}

#[test]
fn a_stall_a_hang_up_or_a_busy_server_is_tried_again() {
    let user = User::new();
    stall_halfway(&user);
    user.mock.state().mishaps.extend([
        Mishap { cut_after: Some(100), ..Mishap::default() },
        Mishap { status: Some(503), ..Mishap::default() },
    ]);
    assert_whole(&user.pull_with(&[("HF_HUB_DOWNLOAD_TIMEOUT", "2")]).unwrap());
    assert_eq!(user.mock.weight_requests(), [0, HALF, HALF + 100, HALF + 100]);
}

#[test]
fn a_server_that_ignores_the_range_still_gives_the_right_file() {
    let user = User::new();
    interrupt(&user);
    user.mock.state().mishaps.push_back(Mishap { ignore_range: true, ..Mishap::default() });
    assert_whole(&user.pull().unwrap());
    assert_eq!(user.mock.weight_requests(), [HALF]);
}

#[test]
fn a_spoilt_beginning_is_fetched_again() {
    for (bytes, requests) in [(HALF, &[HALF, 0][..]), (WEIGHT_BYTES + 1, &[0])] {
        let user = User::new();
        interrupt(&user);
        let partial =
            names(&user.cached("blobs")).into_iter().find(|name| name.ends_with(".incomplete"));
        write(&user.cached("blobs").join(partial.unwrap()), vec![0; bytes]);
        assert_whole(&user.pull().unwrap());
        assert_eq!(user.mock.weight_requests(), requests);
    }
}

#[test]
fn a_wrong_hash_is_refused_and_leaves_no_model() {
    let user = User::new();
    user.mock.state().listed_hash = Some("0".repeat(64));
    assert!(matches!(user.pull(), Err(HubError::Corrupt(name)) if name == WEIGHTS));
    assert!(names(&user.cached("blobs")).iter().all(|name| name.len() == 40));
    assert!(matches!(user.hub(&[]).resolve(MODEL), Ok(Located::Remote(_))));
}

#[test]
fn downloading_again_repairs_and_updates_but_fetches_nothing_twice() {
    let user = User::new();
    let first = user.pull().unwrap();
    user.mock.state().commit = "d".repeat(40);
    let second = user.pull().unwrap();
    assert_ne!(first, second);
    assert_eq!(user.mock.weight_requests(), [0]);

    fs::write(second.join(WEIGHTS), vec![0; WEIGHT_BYTES]).unwrap();
    fs::write(second.join("config.json"), "").unwrap();
    assert_whole(&user.pull().unwrap());
    assert_eq!(fs::read(second.join("config.json")).unwrap(), model_files()["config.json"]);
    assert!(
        matches!(user.hub(&[]).resolve(MODEL), Ok(Located::OnDisk { folder, .. }) if folder == second)
    );
}

#[test]
fn a_second_download_waits_for_the_first_and_a_cancel_hands_over() {
    let user = User::new();
    let (hub, repo, cancel) = (user.hub(&[]), MODEL.parse().unwrap(), Cancel::default());
    let (waiting, is_waiting) = mpsc::channel();
    thread::scope(|scope| {
        let mut second = None;
        let first = hub.download(&repo, &cancel, |now| {
            if now.stage == Stage::Downloading && second.is_none() {
                second = Some(scope.spawn(|| {
                    hub.download(&repo, &Cancel::default(), |now| waiting.send(now.stage).unwrap())
                }));
                while is_waiting.recv().unwrap() != Stage::Waiting {}
                assert!(matches!(hub.remove(&hub.removal(&repo).unwrap()), Err(HubError::Busy(_))));
                cancel.cancel();
            }
        });
        assert!(matches!(first, Err(HubError::Cancelled)));
        assert_whole(&second.unwrap().join().unwrap().unwrap());
    });
}

#[test]
fn a_gated_model_needs_the_token_which_never_reaches_storage() {
    let user = User::new();
    user.mock.state().token = Some("hf_secret".to_owned());
    for variables in [&[][..], &[("HF_TOKEN", "hf_other")]] {
        let advice = user.pull_with(variables).unwrap_err().advice();
        assert!(advice.contains("Accept its terms") && advice.contains("HF_TOKEN"), "{advice}");
    }
    assert!(matches!(user.pull_with(&[("HF_TOKEN", "hf_a\nb")]), Err(HubError::BadToken)));
    assert_whole(&user.pull_with(&[("HF_TOKEN", "hf_secret")]).unwrap());
    write(&user.path(".cache/huggingface/token"), "\u{feff}hf_secret\r\n");
    assert_whole(&user.pull_with(&[("HF_TOKEN", "")]).unwrap());

    assert_eq!(user.mock.weight_requests(), [0]);
    for request in &user.mock.state().requests {
        let is_elsewhere = request.headers["host"].starts_with("localhost");
        assert!(!(is_elsewhere && request.headers.contains_key("authorization")));
    }
}

#[test]
fn a_model_too_large_for_the_disk_is_refused_with_both_sizes() {
    let user = User::new();
    user.mock.state().listed_size = Some(900_000_000_000_000_000);
    let error = user.pull().unwrap_err();
    let HubError::DiskSpace { free, .. } = error else { panic!("{error}") };
    assert!(
        error.to_string().contains(&format!("900.0 PB of disk, but {} is free", hub::size(free)))
    );
    assert!(!user.cached("").exists());
}

#[test]
fn a_model_that_cannot_run_is_refused_before_its_weights() {
    let cases: [(&[&str], (&str, &str), &str); _] = [
        (&[], ("config.json", r#"{"model_type": "bert"}"#), "`bert`"),
        (&[WEIGHTS, "config.json"], ("chat.gguf", ""), "GGUF"),
        (&["tokenizer.json"], ("tokenizer.model", ""), "without tokenizer.json"),
        (&[WEIGHTS], ("model-00001-of-00002.safetensors", ""), "without model-00002-of-00002"),
        (&[], ("chat_template.jinja", "{% if %}"), "chat_template.jinja"),
    ];
    for (removed, (name, content), cause) in cases {
        let user = User::new();
        user.mock.state().files.retain(|name, _| !removed.contains(&name.as_str()));
        user.mock.state().files.insert(name.to_owned(), content.into());
        let message = user.pull().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert!(user.mock.weight_requests().is_empty());
    }
}

#[test]
fn a_refusal_names_a_form_of_the_model_that_runs() {
    let mut config: serde_json::Value =
        serde_json::from_slice(&model_files()["config.json"]).unwrap();
    config["quantization_config"] = serde_json::json!({"quant_method": "awq", "bits": 4});
    for (other, advice) in [
        ("mlx-community/Tiny-Chat-4bit", "choose mlx-community/Tiny-Chat-4bit"),
        ("maker/Original", "choose maker/Original"),
        ("maker/Unrelated", "a conversion from mlx-community"),
    ] {
        let (user, asked) = (User::new(), "acme/Tiny-Chat-AWQ");
        let mut state = user.mock.state();
        (state.id, state.second_id) = (asked.to_owned(), Some(other.to_owned()));
        state.tags = vec!["base_model:quantized:maker/Original".to_owned()];
        state.own_files.insert("config.json".to_owned(), config.to_string().into());
        drop(state);
        let refusal = user
            .hub(&[])
            .download(&asked.parse().unwrap(), &Cancel::default(), |_| ())
            .unwrap_err();
        assert!(
            refusal.to_string().contains("`awq`") && refusal.advice().contains(advice),
            "{}",
            refusal.advice()
        );
        assert!(user.mock.weight_requests().is_empty() && !user.path(".cache").exists());
    }
}

#[test]
fn names_from_the_hub_never_become_paths_outside_the_cache() {
    let outside = "../../../../../out.safetensors";
    for place in ["commit", "hash", "index"] {
        let user = User::new();
        let mut state = user.mock.state();
        match place {
            "commit" => state.commit = outside.to_owned(),
            "hash" => state.listed_hash = Some(outside.to_owned()),
            _ => {
                let index = format!(r#"{{"weight_map": {{"w": "{outside}"}}}}"#);
                let weights = state.files.remove(WEIGHTS).unwrap();
                state.files.insert(outside.to_owned(), weights);
                state.files.insert(prompt::WEIGHT_INDEX.to_owned(), index.into());
            }
        }
        drop(state);
        assert!(user.pull().is_err());
        assert!(names(user.home.path()).is_empty(), "{place}");
    }
}

#[test]
fn a_wrong_id_or_address_is_named() {
    let user = User::new();
    let unknown =
        user.hub(&[]).download(&"acme/nothing".parse().unwrap(), &Cancel::default(), |_| ());
    assert!(unknown.unwrap_err().to_string().contains("no model acme/nothing"));
    let bare = user.pull_with(&[("HF_ENDPOINT", "127.0.0.1")]).unwrap_err();
    assert!(bare.to_string().contains("HF_ENDPOINT"));

    let hangs_up = crate::MockHub::over("http", |_| std::io::empty());
    let with_password = hangs_up.url.replace("//", "//me:secret@");
    let message = user.pull_with(&[("HF_ENDPOINT", &with_password)]).unwrap_err().to_string();
    assert!(
        message.starts_with("cannot reach 127.0.0.1: ") && !message.contains("secret"),
        "{message}"
    );
}
