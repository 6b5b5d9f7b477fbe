use std::{fs, sync::mpsc};

use chats::{ErrorKind, Library, SaveState};

use super::*;

/// The error that saving a chat ends in, which must leave the file as it was.
fn refusal(folder: &Folder) -> chats::Error {
    let before = fs::read(folder.path()).expect("the file exists");
    let (sender, states) = mpsc::channel();
    let library = Library::start(folder.path(), move |state| drop(sender.send(state)));
    let library = library.expect("a thread starts");
    let mut chat = Chat::default();
    exchange(&mut chat, "q", "a");
    library.save(&mut chat);
    let error = library.close().expect_err("saving fails");
    assert_eq!(states.iter().collect::<Vec<_>>(), [SaveState::Failing(error.clone())]);
    assert!(error.to_string().contains(&*folder.path().to_string_lossy()), "{error}");
    assert!(fs::read(folder.path()).is_ok_and(|after| after == before), "the file changed");
    error
}

#[test]
fn a_damaged_database_is_reported_and_left_alone() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        Vec::clear,
        |bytes| *bytes = b"not a database at all".repeat(99),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes[4096..].fill(0xa5),
    ];
    for damage in damages {
        let folder = Folder::new();
        saved(&mut folder.store(), "q", "a");
        let mut bytes = fs::read(folder.path()).unwrap();
        damage(&mut bytes);
        fs::write(folder.path(), bytes).unwrap();
        assert_eq!(refusal(&folder).kind, ErrorKind::Damaged);
        let checked = Store::open(&folder.path()).and_then(|store| store.check());
        assert_eq!(checked.unwrap_err().kind, ErrorKind::Damaged);
    }
}

#[test]
fn a_newer_or_foreign_database_is_left_alone() {
    for (sql, kind) in [
        ("PRAGMA user_version = 99", ErrorKind::Newer),
        ("PRAGMA application_id = 0", ErrorKind::Damaged),
    ] {
        let folder = Folder::new();
        folder.store();
        folder.sql(sql);
        assert_eq!(refusal(&folder).kind, kind);
    }
}

#[test]
fn one_unreadable_chat_leaves_the_others_usable() {
    let folder = Folder::new();
    let mut store = folder.store();
    let broken = saved(&mut store, "q", "shared word");
    folder.sql("UPDATE messages SET reply = '' WHERE reply IS NOT NULL");
    let good = saved(&mut store, "q", "shared word");
    assert_eq!(store.load(broken.id()).unwrap_err().kind, ErrorKind::UnreadableChat);
    assert_eq!(store.load(good.id()).unwrap().messages(), good.messages());
    assert_eq!(store.search("shared", 9).unwrap().len(), 1);
    store.delete(broken.id()).unwrap();
    store.erase_deleted().unwrap();
    assert_eq!(store.list().unwrap().len(), 1);
}
