use std::{fs, sync::mpsc};

use chats::{ErrorKind, Library, Repair, SaveState};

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

const DAMAGES: [fn(&mut Vec<u8>); 4] = [
    Vec::clear,
    |bytes| *bytes = b"not a database at all".repeat(99),
    |bytes| bytes.truncate(bytes.len() / 2),
    |bytes| bytes[4096..].fill(0xa5),
];

fn spoil(folder: &Folder, damage: fn(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = fs::read(folder.path()).expect("the file exists");
    damage(&mut bytes);
    fs::write(folder.path(), &bytes).expect("the file is written");
    bytes
}

#[test]
fn a_damaged_database_is_set_aside_and_every_chat_comes_back() {
    for damage in DAMAGES {
        let folder = Folder::new();
        let mut store = folder.store();
        let (mut chat, erased) = (saved(&mut store, "q", "needle"), saved(&mut store, "x", "y"));
        let (question, first) = (chat.messages()[0].id, chat.messages()[1].id);
        answer(&mut chat, question, "another\nbranch");
        chat.show(first);
        store.save(&mut chat).unwrap();
        ask(&mut chat, "refused");
        store.save(&mut chat).unwrap();
        chat.retract_newest();
        store.save(&mut chat).unwrap();
        store.rename(chat.id(), "Renamed").unwrap();
        store.delete(erased.id()).unwrap();
        store.erase_deleted().unwrap();
        drop(store);
        let spoilt = spoil(&folder, damage);

        let (sender, states) = mpsc::channel();
        let library = Library::start(folder.path(), move |state| drop(sender.send(state))).unwrap();
        exchange(&mut chat, "after", "the damage");
        library.save(&mut chat);
        library.close().unwrap();
        let states: Vec<_> = states.iter().collect();
        let [SaveState::Repaired(Repair { chats: 1, set_aside: Some(aside) })] = &states[..] else {
            panic!("{states:?}");
        };
        assert_eq!(fs::read(aside.join("chats.db")).unwrap(), spoilt);

        let store = folder.store();
        let restored = store.load(chat.id()).unwrap();
        assert_eq!((restored.title(), restored.messages()), ("Renamed", chat.messages()));
        assert_eq!((texts(&restored), store.list().unwrap().len()), (texts(&chat), 1));
        assert_eq!((store.search("needle", 9).unwrap().len(), store.repair()), (1, None));
    }
}

#[test]
fn a_chat_without_a_copy_gets_one_and_a_torn_copy_loses_only_its_line() {
    let folder = Folder::new();
    let mut chat = saved(&mut folder.store(), "q1", "a1");
    fs::remove_dir_all(folder.copies()).unwrap();
    let library = Library::start(folder.path(), |_| {}).unwrap();
    library.call(|_| Ok(()), Result::unwrap);
    library.close().unwrap();

    let copy = folder.copies().join(format!("{}.jsonl", chat.id()));
    fs::write(&copy, fs::read_to_string(&copy).unwrap() + r#"{"message":{"id"#).unwrap();
    exchange(&mut chat, "q2", "a2");
    folder.store().save(&mut chat).unwrap();
    fs::remove_file(folder.path()).unwrap();
    let store = folder.store();
    assert_eq!(store.repair(), Some(&Repair { chats: 1, set_aside: None }));
    assert_eq!(store.load(chat.id()).unwrap().messages(), chat.messages());
}

#[test]
fn without_copies_a_damaged_database_is_reported_and_left_alone() {
    for damage in DAMAGES {
        let folder = Folder::new();
        saved(&mut folder.store(), "q", "a");
        fs::remove_dir_all(folder.copies()).unwrap();
        spoil(&folder, damage);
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

#[test]
fn a_copy_of_no_bytes_is_made_whole_again_whether_or_not_its_chat_goes_on() {
    let folder = Folder::new();
    let mut chats = ["goes on", "rests"].map(|text| saved(&mut folder.store(), text, "a1"));
    for chat in &chats {
        fs::write(folder.copies().join(format!("{}.jsonl", chat.id())), "").unwrap();
    }
    let library = Library::start(folder.path(), |state| panic!("{state:?}")).unwrap();
    exchange(&mut chats[0], "q2", "a2");
    library.save(&mut chats[0]);
    library.close().unwrap();

    fs::remove_file(folder.path()).unwrap();
    for chat in chats {
        assert_eq!(folder.store().load(chat.id()).unwrap().messages(), chat.messages());
    }
}
