//! One test, because a process has one subscriber.

use std::{fs, os::unix::fs::PermissionsExt, sync::mpsc, time::Duration};

use logs::{Filter, Follower, Level, Reader};

#[test]
fn events_come_back_as_records_from_private_one_line_entries() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join("logs");
    let guard = logs::start(&folder, Level::INFO).unwrap();
    let (sender, batches) = mpsc::channel();
    let _follower = Follower::start(&folder, move |batch| _ = sender.send(batch.unwrap())).unwrap();
    assert_eq!(batches.recv().unwrap(), []);

    tracing::debug!("too fine");
    tracing::info!(request = %"12-3", tokens = 5, model = "a/b", "Finished");
    tracing::error!(request = %"12-34", "one\ntwo C:\\new \x1b[2J\u{9b}\r!");
    tracing::warn!("{}", "é".repeat(99_999));
    drop(guard);

    let mut records = Vec::new();
    while records.len() < 3 {
        records.extend(batches.recv_timeout(Duration::from_secs(20)).unwrap());
    }
    assert_eq!(records, Reader::new(&folder).read().unwrap());
    assert_eq!(records[0].text, "Finished tokens=5 model=a/b");
    assert_eq!((records[0].pid, &*records[0].source), (std::process::id(), "log"));
    assert!(records[0].time.parse::<jiff::Timestamp>().is_ok());
    assert_eq!(records[1].text, "one\ntwo C:\\new \\u{1b}[2J\\u{9b}\\r!");
    assert!(records[2].text.len() < 33_000);

    let file = logs::current_file(&folder);
    let text = fs::read_to_string(&file).unwrap();
    assert_eq!(text.matches(char::is_control).collect::<String>(), "\n\n\n");
    let modes = [&folder, &file].map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o700, 0o600]);

    let kept = |filter: Filter| records.iter().map(|r| filter.keeps(r)).collect::<Vec<_>>();
    let all = Filter::default;
    assert_eq!(kept(Filter { level: Level::WARN, ..all() }), [false, true, true]);
    assert_eq!(kept(Filter { request: Some("12-3".into()), ..all() }), [true, false, false]);
    assert_eq!(kept(Filter { search: "ÉÉ".into(), ..all() }), [false, false, true]);
}
