use std::{os::unix::fs::symlink, sync::mpsc, time::Duration};

use config::Watcher;

use super::*;

#[test]
fn each_way_of_saving_is_noticed() {
    let home = Home::with("threads = 1");
    let mut config = home.load();
    let (sender, changes) = mpsc::channel();
    let _watcher = Watcher::start(&home.paths(), move || _ = sender.send(())).unwrap();
    let mut wait_for = |threads: &str| {
        while shown(&config, "threads", None).0 != threads {
            changes.recv_timeout(Duration::from_secs(20)).expect(threads);
            config.reload();
        }
    };
    home.write("threads = 2");
    wait_for("2");

    let swap = home.0.path().join("swap");
    fs::write(&swap, "threads = 3").unwrap();
    fs::rename(&swap, home.file()).unwrap();
    wait_for("3");

    fs::remove_file(home.file()).unwrap();
    wait_for("");

    let dotfiles = Home::with("threads = 4");
    symlink(dotfiles.file(), home.file()).unwrap();
    wait_for("4");
    dotfiles.write("threads = 5");
    wait_for("5");
}
