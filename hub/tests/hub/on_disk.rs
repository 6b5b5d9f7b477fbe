use std::{fs, path::Path};

use hub::{HubError, Located, Outlook, RepoId, Source};

use crate::{
    User,
    fuzz::{cases, pick, soup},
    mock::{MODEL, WEIGHT_BYTES, WEIGHTS, model_files},
    write,
};

const PLENTY: u64 = 64_000_000_000;

fn copy_model(folder: &Path) {
    model_files().iter().for_each(|(name, content)| write(&folder.join(name), content));
}

#[test]
fn ids_and_addresses_are_understood() {
    for (typed, want) in [
        (" acme/Chat-1.7B\n", "acme/Chat-1.7B"),
        ("acme/chat@v2", "acme/chat@v2"),
        ("hf.co/acme/chat/", "acme/chat"),
        ("HTTPS://HuggingFace.co/acme/chat", "acme/chat"),
        ("https://huggingface.co/acme/chat?library=mlx#use", "acme/chat"),
        ("https://huggingface.co/acme/chat/blob/main/config.json", "acme/chat"),
        ("https://huggingface.co/acme/chat/tree/v2", "acme/chat@v2"),
    ] {
        assert_eq!(typed.parse::<RepoId>().unwrap().to_string(), want);
    }
    for typed in [
        "",
        "chat",
        "a/b/c",
        "../b",
        "a/..",
        "a/b@..",
        "a--b/c",
        "a/b c",
        "https://a.test/b",
        "hf.co/datasets/a/b",
    ] {
        assert!(typed.parse::<RepoId>().is_err(), "{typed}");
    }
}

#[test]
fn whatever_is_taken_for_an_id_is_plain_and_reads_back_the_same() {
    let starts = ["", "a/", "hf.co/", "https://huggingface.co/a/"];
    let kinds =
        ["a", "B", "1", "/", "/", "..", ".", "-", "@", "/tree/", "?", "%2e", "\\", "é", " "];
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..cases(5000) {
        let typed = format!("{}{}", pick(&mut random, &starts), soup(&mut random, &kinds, 6));
        let Ok(repo) = typed.parse::<RepoId>() else { continue };
        let shown = repo.to_string();
        let is_plain = |part: &str| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        assert!(
            shown.matches('/').count() == 1 && shown.split(['/', '@']).all(is_plain),
            "{typed}"
        );
        assert_eq!(shown.parse::<RepoId>().unwrap(), repo);
        accepted += 1;
    }
    assert!(accepted > cases(100));
}

#[test]
fn a_listed_name_is_found_in_any_case_and_in_its_own_first() {
    let user = User::new();
    copy_model(&user.path(".lmstudio/models/acme/Café Chat"));
    copy_model(&user.path("mine/acme/café chat"));
    let hub = user.hub(&[]).with_folders(["~/mine"]);
    for (typed, want) in
        [("ACME/CAFÉ CHAT", "acme/Café Chat"), ("acme/café chat", "acme/café chat")]
    {
        assert!(matches!(hub.resolve(typed), Ok(Located::OnDisk { name, .. }) if name == want));
    }
}

#[test]
fn speech_models_are_told_from_chat_models_that_cannot_run() {
    let user = User::new();
    let whisper = user.pull().unwrap().join("config.json");
    fs::write(whisper, r#"{"model_type": "whisper"}"#).unwrap();
    let kokoro = format!(".cache/huggingface/hub/models--a--b/snapshots/{}", "a".repeat(40));
    write(&user.path(&kokoro).join("voices/af_heart.bin"), "");
    write(&user.path(".lmstudio/models/acme/b/config.json"), r#"{"model_type": "bert"}"#);
    let kinds: Vec<_> = user.hub(&[]).list().iter().map(hub::Listed::is_speech).collect();
    assert_eq!(kinds, [true, true, false]);
}

#[test]
fn paths_resolve_to_an_absolute_name() {
    let user = User::new();
    let (hub, folder) = (user.hub(&[]), user.path("my modèls/chat"));
    copy_model(&folder);
    let name = folder.display().to_string();
    for typed in ["~/my modèls/chat/", &name] {
        let want = Located::OnDisk { name: name.clone(), folder: folder.clone() };
        assert_eq!(hub.resolve(typed).unwrap(), want);
    }
    assert!(
        matches!(hub.resolve("~/gone"), Err(HubError::NoFolder(path)) if path == user.path("gone"))
    );
    assert!(matches!(hub.resolve("nothing"), Err(HubError::BadName(_))));
    assert!(matches!(hub.resolve(" "), Err(HubError::BadName(_))));
}

#[test]
fn the_cache_is_where_the_variables_say() {
    let user = User::new();
    let variables = [("HF_HUB_CACHE", "~/a"), ("HF_HOME", "~/b"), ("XDG_CACHE_HOME", "~/c")];
    for (first, want) in
        ["a", "b/hub", "c/huggingface/hub", ".cache/huggingface/hub"].iter().enumerate()
    {
        assert_eq!(user.hub(&variables[first..]).cache(), user.path(want));
    }
}

#[test]
fn a_newer_commit_that_is_only_begun_does_not_hide_the_model() {
    let user = User::new();
    let folder = user.pull().unwrap();
    let newer = "e".repeat(40);
    write(&user.cached(&format!("snapshots/{newer}/README.md")), "");
    write(&user.cached("refs/main"), newer);
    let want = Located::OnDisk { name: MODEL.to_owned(), folder };
    assert_eq!(user.hub(&[]).resolve(&MODEL.to_uppercase()).unwrap(), want);
}

#[test]
fn every_listed_model_resolves_to_its_own_folder() {
    let user = User::new();
    user.pull().unwrap();
    copy_model(&user.cached("snapshots").join("f".repeat(40)));
    write(&user.cached("refs/v2"), "f".repeat(40));
    for place in [
        ".lmstudio/models/acme/Tiny-Chat",
        ".lmstudio/models/acme/other",
        "mine/my chat",
        "mine/acme/other",
        "single",
    ] {
        copy_model(&user.path(place));
    }
    let hub = user.hub(&[]).with_folders(["~/mine", "~/single", "~/mine", "~/gone"]);
    let listed = hub.list();
    let sources: Vec<_> = listed.iter().map(|model| model.source).collect();
    let [cache, studio, folder] = [Source::Cache, Source::LmStudio, Source::Folder];
    assert_eq!(sources, [cache, cache, studio, studio, folder, folder, folder]);
    for model in listed {
        assert_eq!(model.outlook(None, None, PLENTY), Outlook::Fits { bits: 8, context: 2048 });
        assert!(matches!(model.outlook(None, None, 1000), Outlook::TooLarge(_)));
        assert!(model.bytes.abs_diff(WEIGHT_BYTES as u64) < 1000);
        let want = Located::OnDisk { name: model.name.clone(), folder: model.folder.unwrap() };
        assert_eq!(hub.resolve(&model.name).unwrap(), want);
    }
}

#[test]
fn a_model_that_cannot_run_is_listed_with_the_reason() {
    let user = User::new();
    let weights = user.pull().unwrap().join(WEIGHTS);
    fs::remove_file(weights.canonicalize().unwrap()).unwrap();
    write(&user.path(".lmstudio/models/acme/a-GGUF/a.gguf"), "");
    write(&user.path(".lmstudio/models/acme/b/config.json"), r#"{"model_type": "bert"}"#);
    let listed = user.hub(&[]).list();
    let outlooks: Vec<_> = listed.iter().map(|model| model.outlook(None, None, PLENTY)).collect();
    let unusable = |what| Outlook::Unusable(format!("{what} is not supported"));
    let want =
        [Outlook::Incomplete, unusable("the GGUF format"), unusable("the `bert` architecture")];
    assert_eq!(outlooks, want);
}

#[test]
fn a_suggestion_says_whether_it_fits_and_goes_once_it_is_on_disk() {
    let user = User::new();
    let suggested = user.hub(&[]).suggested();
    assert_eq!(suggested[0].name, "HuggingFaceTB/SmolLM2-1.7B-Instruct");
    let fits = |model: &hub::Listed| {
        matches!(model.outlook(None, None, 1_500_000_000), Outlook::Fits { .. })
    };
    let fitting: Vec<_> =
        suggested.iter().filter(|model| fits(model)).map(|model| &model.name).collect();
    assert_eq!(fitting, ["HuggingFaceTB/SmolLM2-360M-Instruct"]);
    let at_4_bits = |model: &hub::Listed| model.outlook(Some(4), None, 1_500_000_000);
    assert_eq!(at_4_bits(&suggested[0]), Outlook::Fits { bits: 4, context: 1792 });
    assert!(matches!(suggested[1].outlook(Some(8), None, u64::MAX), Outlook::Unusable(_)));

    let repo = ".cache/huggingface/hub/models--HuggingFaceTB--SmolLM2-1.7B-Instruct";
    copy_model(&user.path(&format!("{repo}/snapshots/{}", "a".repeat(40))));
    assert_eq!(user.hub(&[]).suggested(), suggested[1..]);
}

#[test]
fn removing_a_model_follows_no_link() {
    let user = User::new();
    let (hub, repo) = (user.hub(&[]), MODEL.parse().unwrap());
    let folder = user.pull().unwrap();
    let shared = user.path(".cache/huggingface/hub/blobs/ab/abc");
    write(&shared, "shared");
    std::os::unix::fs::symlink(&shared, user.cached("blobs/abc")).unwrap();

    let removal = hub.removal(&repo).unwrap();
    assert!(removal.bytes.abs_diff(WEIGHT_BYTES as u64) < 1000);
    assert_eq!((removal.shared_bytes, &removal.snapshots), (6, &vec![folder]));
    hub.remove(&removal).unwrap();
    assert!(hub.list().is_empty() && shared.exists());
    assert!(matches!(hub.removal(&repo), Err(HubError::NotCached(_))));
}
