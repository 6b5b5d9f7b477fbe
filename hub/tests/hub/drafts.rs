use std::path::PathBuf;

use hub::{Cancel, HubError, Located, Progress};
use protocol::Draft;
use serde_json::{Value, json};

use crate::{
    User,
    mock::{MODEL, WEIGHTS, model_files},
    write,
};

const LARGE: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
const ITS_DRAFT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// A model in LM Studio's folder, whose size goes by its layers.
fn model(user: &User, name: &str, layers: usize, tokenizer: &str) -> PathBuf {
    let folder = user.path(".lmstudio/models").join(name);
    let mut config: Value = serde_json::from_slice(&model_files()["config.json"]).unwrap();
    config["num_hidden_layers"] = json!(layers);
    write(&folder.join("config.json"), config.to_string());
    write(&folder.join("tokenizer.json"), tokenizer);
    write(&folder.join(WEIGHTS), "weights");
    folder
}

const AB: &str = r#"{"model": {"vocab": {"a": 0, "b": 1}}}"#;
const AB_RESAVED: &str = "\u{feff}{\"added_tokens\": [{\"id\": 1, \"content\": \"b\"}],\r\n\"model\": {\"vocab\": [[\"a\", -1]]}}";
const BA: &str = r#"{"model": {"vocab": {"b": 0, "a": 1}}}"#;

#[test]
fn auto_takes_the_smallest_model_with_the_same_token_ids() {
    let user = User::new();
    let large = model(&user, "large", 40, AB);
    let auto = || user.hub(&[]).draft("auto", &large).unwrap();
    model(&user, "too-large", 6, AB);
    model(&user, "other-ids", 1, BA);
    model(&user, "damaged", 1, "{");
    std::fs::remove_file(model(&user, "no-weights", 1, AB).join(WEIGHTS)).unwrap();
    assert_eq!(auto(), Draft::Context);

    let small = model(&user, "a-small", 4, AB);
    assert_eq!(auto(), Draft::Model(small));
    let smaller = model(&user, "z-smaller", 3, AB_RESAVED);
    assert_eq!(auto(), Draft::Model(smaller));
    assert_eq!(user.hub(&[]).draft("None", &large).unwrap(), Draft::None);
}

#[test]
fn a_named_draft_may_have_any_size_but_must_be_usable() {
    let user = User::new();
    let (large, same) = (model(&user, "large", 40, AB), model(&user, "same", 40, AB));
    let named = |name| user.hub(&[]).draft(name, &large);
    assert_eq!(named("same").unwrap(), Draft::Model(same));

    model(&user, "other-ids", 1, BA);
    write(&user.path("one/chat.gguf"), "");
    for (name, said) in [
        ("other-ids", "the draft model other-ids has another vocabulary"),
        ("~/one", "the GGUF format"),
        ("~/gone", "the draft model cannot be used: there is no folder"),
    ] {
        let message = named(name).unwrap_err().to_string();
        assert!(message.contains(said), "{message}");
    }
    assert!(matches!(named(MODEL), Err(HubError::DraftNotOnDisk(_))));
    assert!(user.mock.state().requests.is_empty());
}

#[test]
fn the_suggested_model_brings_its_draft_and_does_without_it() {
    let user = User::new();
    let hub = user.hub(&[]);
    let has_draft = || matches!(hub.resolve(ITS_DRAFT), Ok(Located::OnDisk { .. }));
    let pull = |setting| {
        let mut seen = Vec::<Progress>::new();
        let (repo, cancel) = (LARGE.parse().unwrap(), Cancel::default());
        hub.download_with_draft(&repo, setting, &cancel, |&now| seen.push(now)).unwrap();
        seen
    };
    user.mock.state().id = LARGE.into();
    pull("auto");
    user.mock.state().second_id = Some(ITS_DRAFT.into());
    pull("none");
    assert!(!has_draft());

    let seen = pull("auto");
    let last = seen.last().unwrap();
    assert!(has_draft() && last.done == last.total && last.total > 2 << 20, "{last:?}");
}

#[test]
fn a_suggestion_counts_its_draft_until_that_is_on_disk() {
    let user = User::new();
    let hub = user.hub(&[]);
    let size = || hub::size(hub.suggested()[0].bytes);
    assert_eq!(size(), "3.7 GB");
    user.mock.state().id = ITS_DRAFT.into();
    hub.download(&ITS_DRAFT.parse().unwrap(), &Cancel::default(), |_| ()).unwrap();
    assert_eq!(size(), "3.4 GB");
}
