use config::SETTINGS;
use protocol::Sampling;

use super::*;

#[test]
fn the_docs_hold_the_current_tables() {
    const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test -p config -->\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
    let page = fs::read_to_string(path).unwrap();
    let fresh = format!("{}{MARK}{}", page.split(MARK).next().unwrap(), config::markdown_tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, &fresh).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == fresh, "run UPDATE_DOCS=1 cargo test -p config");
}

#[test]
fn the_default_file_sets_nothing_and_each_of_its_examples_is_valid() {
    let text = config::default_file();
    let config = Home::with(&text).load();
    assert!(SETTINGS.iter().all(|setting| config.get(setting, None).source == Source::Default));

    let is_example = |line: &&str| line.contains(" = ") || line.starts_with('[');
    let lines = text.lines().map(|line| line.strip_prefix("# ").filter(is_example).unwrap_or(line));
    let config = Home::with(&lines.collect::<Vec<_>>().join("\n")).load();
    assert_eq!(problems(&config), [""; 0]);
    assert!(SETTINGS.iter().all(|setting| config.get(setting, None).source == Source::Config));
    assert_eq!((config.keys().len(), config.remotes().len()), (2, 1));
}

#[test]
fn the_stated_sampling_defaults_are_the_engines() {
    for (key, default) in [
        ("temperature", Sampling::DEFAULT_TEMPERATURE),
        ("top_k", Sampling::DEFAULT_TOP_K as f32),
        ("top_p", Sampling::DEFAULT_TOP_P),
        ("min_p", Sampling::DEFAULT_MIN_P),
        ("repetition_penalty", Sampling::DEFAULT_REPETITION_PENALTY),
    ] {
        assert_eq!(setting(key).default, format!("the model's, else {default}"));
    }
}
