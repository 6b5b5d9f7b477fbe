//! Prefill that is done beforehand: while the user types, or before a restart.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use kernels::KV_BLOCK;

use super::*;

#[test]
fn reading_ahead_leaves_only_the_new_tokens_and_loses_nothing_when_it_gives_way() {
    let mut chat = Chat::<CpuBackend>::open(Tiny::new().write().path());
    let prompt = tokens(1, 200);
    chat.reading_ahead = true;
    let at_64 = |event: &Event| matches!(event, Event::Prefill { done: 64, .. });
    assert_eq!(chat.ask_until(&request(&prompt), at_64).reason(), FinishReason::Cancelled);
    let turn = chat.ask(&request(&prompt));
    assert_eq!((turn.stats.cached_tokens, turn.tokens.len()), (64, 0));
    chat.reading_ahead = false;
    chat.assert_goes_on_from(&[&prompt], 200, "after reading ahead");
}

#[test]
fn a_chat_is_restored_from_its_file_only_as_far_as_that_is_right() {
    let (folder, cache) = (Tiny::new().write(), tempfile::tempdir().unwrap());
    let file = cache.path().join("kv/chat");
    let kept = |prompt: &[u32]| Request { kv_file: Some(file.clone()), ..request(prompt) };
    let mut chat = Chat::<CpuBackend>::open(folder.path());
    let mut reopen = |prompt: &[u32]| {
        let turn = chat.cold(&kept(prompt));
        assert_eq!(turn.tokens, chat.cold(&request(prompt)).tokens);
        turn.stats.cached_tokens
    };
    let prompt = tokens(2, 600);
    assert_eq!(reopen(&prompt[..300]), 0);
    let (first, inode) = (fs::read(&file).unwrap(), file.metadata().unwrap().ino());
    let modes = [&file, file.parent().unwrap()]
        .map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);

    assert_eq!(reopen(&prompt), 18 * KV_BLOCK);
    let record = first.len() / 19;
    assert!(
        fs::read(&file).unwrap().starts_with(&first[..18 * record])
            && file.metadata().unwrap().ino() == inode
    );
    assert_eq!(reopen(&prompt), 37 * KV_BLOCK);

    let mut bytes = fs::read(&file).unwrap();
    bytes[5 * record + 100] ^= 1;
    fs::write(&file, &bytes).unwrap();
    assert_eq!([reopen(&prompt), reopen(&prompt)], [5 * KV_BLOCK, 37 * KV_BLOCK]);
    fs::OpenOptions::new()
        .write(true)
        .open(&file)
        .unwrap()
        .set_len(7 * record as u64 + 20)
        .unwrap();
    assert_eq!(reopen(&prompt), 7 * KV_BLOCK);

    let edited = [&prompt[..100], &[1], &prompt[101..]].concat();
    assert_eq!(reopen(&edited), 6 * KV_BLOCK);

    // The same tokens under other positions, and under other weights.
    let mut config = Tiny::new().config;
    config["rope_theta"] = 500.into();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    for other in [folder.path(), Tiny::new().write().path()] {
        assert_eq!(Chat::<CpuBackend>::open(other).ask(&kept(&edited)).stats.cached_tokens, 0);
    }
}

#[test]
fn a_file_that_cannot_be_written_does_not_fail_the_reply_and_reading_ahead_writes_none() {
    let folder = Tiny::new().write();
    let mut chat = Chat::<CpuBackend>::open(folder.path());
    let kept =
        |name: &str| Request { kv_file: Some(folder.path().join(name)), ..request(&tokens(3, 40)) };
    assert_eq!(chat.ask(&kept("config.json/chat")).reason(), FinishReason::Length);
    chat.reading_ahead = true;
    chat.ask(&kept("kv/chat"));
    assert!(!folder.path().join("kv").exists());
}
