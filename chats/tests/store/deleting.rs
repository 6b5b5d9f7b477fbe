use chats::{ErrorKind, Library};

use super::*;

fn on_disk(folder: &Folder, text: &str) -> bool {
    let holds = |bytes: Vec<u8>| bytes.windows(text.len()).any(|part| part == text.as_bytes());
    folder.files().iter().any(|file| std::fs::read(file).is_ok_and(holds))
}

#[test]
fn a_deleted_chat_is_hidden_until_it_is_restored() {
    let folder = Folder::new();
    let mut store = folder.store();
    let chat = saved(&mut store, "question", "answer");
    store.rename(chat.id(), " New\nname ").unwrap();
    store.rename(chat.id(), " ").unwrap();
    store.delete(chat.id()).unwrap();
    assert_eq!((store.list().unwrap(), store.search("answer", 9).unwrap()), (vec![], vec![]));
    assert_eq!(store.load(chat.id()).unwrap_err().kind, ErrorKind::NoSuchChat);

    folder.store().erase_deleted().unwrap();
    store.restore(chat.id()).unwrap();
    store.erase_deleted().unwrap();
    let restored = store.load(chat.id()).unwrap();
    assert_eq!((restored.title(), restored.messages()), ("New name", chat.messages()));
}

#[test]
fn an_erased_chat_leaves_nothing_in_any_file() {
    let folder = Folder::new();
    let mut store = folder.store();
    // FTS5 rewrites by itself once a tenth of its rows are deleted, which would prove nothing.
    let mut kept = Chat::default();
    for _ in 0..500 {
        exchange(&mut kept, "stays", "here");
    }
    let mut chat = Chat::default();
    for _ in 0..3 {
        exchange(&mut chat, "zqxjk 秘密の𠮷", "vwxyz");
        store.save(&mut chat).unwrap();
    }
    let question = ask(&mut chat, "more");
    let (_, id) = start(&mut chat, question);
    store.save(&mut chat).unwrap();
    stream(&mut chat, id, "unfinished");
    chat.set_draft("drafted", &[]);
    store.save(&mut chat).unwrap();
    store.save(&mut kept).unwrap();
    folder.sql("INSERT INTO search_0 (search_0) VALUES ('optimize')");
    // The short ones are what the index holds.
    let traces = ["zqxj", "秘密", "𠮷", "unfinished", "drafted"];
    assert!(traces.iter().all(|trace| on_disk(&folder, trace)));

    let library = Library::start(folder.path(), |_| {}).unwrap();
    let doomed = chat.id();
    library.call(move |store| store.delete(doomed), Result::unwrap);
    library.close().unwrap();
    for trace in traces {
        assert!(!on_disk(&folder, trace), "{trace}");
    }
    assert_eq!(store.restore(doomed).unwrap_err().kind, ErrorKind::NoSuchChat);
    assert_eq!(store.search("here", 9).unwrap()[0].chat.id, kept.id());
    store.check().unwrap();
}

#[test]
fn a_deletion_left_by_a_killed_app_is_erased_later() {
    let folder = Folder::new();
    let mut store = folder.store();
    let chat = saved(&mut store, "zqxjk", "a");
    folder.store().delete(chat.id()).unwrap();
    folder.sql("UPDATE chats SET deleted = deleted - 2 * 3600 * 1000");
    store.erase_deleted().unwrap();
    assert!(!on_disk(&folder, "zqxj"));
}

#[test]
fn no_kv_file_outlasts_its_chat() {
    let folder = Folder::new();
    let (mut store, kv) = (folder.store(), folder.0.path().to_owned());
    let [kept, erased, left] = [(); 3].map(|()| saved(&mut store, "q", "a").id());
    let [kept_file, erased_file, left_file] = [kept, erased, left].map(|id| id.kv_file(&kv));
    let written_late = Chat::default().id().kv_file(&kv).with_extension("kv.part");
    let files = [kept_file, erased_file, left_file, written_late];
    files.iter().for_each(|file| std::fs::write(file, "tokens").unwrap());
    // This app is killed before it can erase.
    folder.store().delete(left).unwrap();

    let library = Library::start(folder.path(), |_| {}).unwrap().with_kv_folder(kv);
    library.call(move |store| store.delete(erased), Result::unwrap);
    library.close().unwrap();
    assert_eq!(files.map(|file| file.exists()), [true, false, false, false]);
}

#[test]
fn writing_in_a_chat_that_another_copy_removed_saves_it_whole() {
    for erased in [false, true] {
        let folder = Folder::new();
        let (mut mine, mut other) = (folder.store(), folder.store());
        let mut chat = saved(&mut mine, "q1", "a1");
        other.delete(chat.id()).unwrap();
        if erased {
            other.erase_deleted().unwrap();
        }
        let question = ask(&mut chat, "q2");
        mine.save(&mut chat).unwrap();
        answer(&mut chat, question, "a2");
        mine.save(&mut chat).unwrap();
        other.erase_deleted().unwrap();
        assert_eq!(texts(&other.load(chat.id()).unwrap()), ["q1", "a1", "q2", "a2"]);
    }
}

#[test]
fn chats_that_span_several_index_tables_are_found_and_erased_whole() {
    let folder = Folder::new();
    let mut store = folder.store();
    let first = saved(&mut store, "kept", "needle");
    let early = saved(&mut store, "𠮷", "a");
    let mut chat = Chat::default();
    for turn in 0..2100 {
        exchange(&mut chat, "zq", if turn % 1000 == 0 { "needle 𠮷" } else { "" });
    }
    store.save(&mut chat).unwrap();
    let last = saved(&mut store, "kept", "needle");
    let found = |store: &Store| -> Vec<_> {
        store.search("needle", 9).unwrap().iter().map(|hit| hit.chat.id).collect()
    };
    assert_eq!(found(&store), [last.id(), chat.id(), chat.id(), chat.id(), first.id()]);

    let late = saved(&mut store, "𠮷", "a");
    [chat, early, late].iter().for_each(|chat| store.delete(chat.id()).unwrap());
    store.erase_deleted().unwrap();
    assert_eq!(found(&store), [last.id(), first.id()]);
    assert!(!on_disk(&folder, "𠮷"));
}
