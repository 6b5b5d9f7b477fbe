use std::{fs, thread, time::Duration};

use chats::{Chat, ChatId, Store};

use crate::{on_terminal, support::Home};

/// Saves a chat of one message, and gives its id.
fn save(home: &Home, text: &str) -> String {
    // Chats are ordered by the millisecond.
    thread::sleep(Duration::from_millis(2));
    let mut chat = Chat::default();
    chat.add_user(None, text.into(), Vec::new());
    chat.rename(text.split(' ').next().unwrap());
    Store::open(&home.paths().chats_database()).unwrap().save(&mut chat).unwrap();
    chat.id().to_string()
}

fn ids(home: &Home) -> Vec<String> {
    let listed = home.run(&["chats", "list"]).ok();
    listed.lines().map(|line| line.split(' ').next().unwrap().into()).collect()
}

#[test]
fn chats_are_listed_searched_shown_and_exported() {
    let home = Home::new();
    home.run(&["chats", "list"]).says(0, &["No chats yet"]);
    home.run(&["chats", "show"]).says(1, &["no chats yet"]);
    let (travel, code) = (save(&home, "Travel to 東京 by\ttrain"), save(&home, "Code in C++"));
    assert_eq!(ids(&home), [&*code, &*travel]);
    assert_eq!(home.run(&["chats", "list", "--json"]).json()[1]["title"], "Travel");

    let found = home.run(&["chats", "search", "京", "TRAIN"]).ok();
    assert!(found.starts_with(&travel) && found.ends_with("Travel\n    Travel to 東京 by train\n"));
    assert_eq!(home.run(&["chats", "search", "--json", "c++"]).json()[0]["chat"]["id"], code);
    home.run(&["chats", "search", "\"absent"]).says(0, &["Nothing found"]);

    assert!(home.run(&["chats", "show"]).ok().ends_with("## You\n\nCode in C++\n"));
    assert!(home.run(&["chats", "export", &travel[..9]]).ok().starts_with("# Travel\n"));
    let exported = home.run(&["chats", "export", "--json", &travel]).json();
    assert_eq!(exported["messages"][0]["text"], "Travel to 東京 by\ttrain");
    home.run(&["chats", "show", "xyz"]).says(1, &["no chat `xyz`"]);
}

#[test]
fn control_codes_are_exported_but_never_reach_a_terminal() {
    let home = Home::new();
    save(&home, "a\x1b[2J\x1b[?1003h b");
    assert!(home.run(&["chats", "export"]).ok().contains("a\x1b[2J\x1b[?1003h b"));
    let script = r#""$0" chats show && "$0" chats list && "$0" chats search b"#;
    let (sent, succeeded) = on_terminal(&home, script, "");
    assert!(succeeded && sent.contains("a␛[2J") && !sent.contains('\x1b'), "{sent:?}");
}

#[test]
fn rm_asks_first() {
    let home = Home::new();
    let [first, second, kept] = ["First", "Second", "Kept"].map(|text| save(&home, text));
    let kv_file = |id: &str| id.parse::<ChatId>().unwrap().kv_file(&home.paths().kv_caches());
    fs::create_dir_all(home.paths().kv_caches()).unwrap();
    for id in [&first, &kept] {
        fs::write(kv_file(id), "tokens").unwrap();
    }
    let script = format!(r#""$0" chats rm {first}"#);
    home.run(&["chats", "rm", &first]).says(2, &["--yes"]);
    home.run(&["chats", "rm", "--yes", &first, ""]).says(1, &["no chat ``"]);
    assert!(!on_terminal(&home, &script, "\n").1);
    assert_eq!(ids(&home).len(), 3);

    assert!(on_terminal(&home, &script, "y\n").1);
    home.run(&["chats", "rm", "--yes", &second]).says(0, &["Erased", "Second"]);
    assert!(!kv_file(&first).exists() && kv_file(&kept).exists());
    assert_eq!(ids(&home), [kept]);
}

#[test]
fn a_damaged_database_is_reported_and_its_chats_come_back() {
    for bytes in ["", "not a database"] {
        let home = Home::new();
        save(&home, "Hello");
        fs::write(home.paths().chats_database(), bytes).unwrap();
        let listed = home.run(&["chats", "list"]);
        listed.says(0, &["database was damaged", "1 chat was restored"]);
        assert!(listed.stdout.contains("Hello"));
    }
}
