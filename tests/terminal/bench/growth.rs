//! Each screen and chore at a usual size, and at ten times that.

use std::{fs, os::unix::fs::symlink};

use anyhow::Result;
use chats::Store;

use crate::{
    app, lines,
    pty::{CTRL_F, Pty},
    report, save_chat,
    support::{self, Home},
    timed,
};

const RUNS: usize = 5;

pub fn growth(_: &Home) -> Result<()> {
    for scale in [1, 10] {
        let home = Home::warm();
        fill(&home, scale)?;
        let mut app = app(&home, &["-c"]);
        app.see("TheEnd").see("8-bit");
        screens(&mut app, scale);
        chores(&mut app, scale);
        big_paste(&home, scale);
    }
    Ok(())
}

fn fill(home: &Home, scale: usize) -> Result<()> {
    let mut store = Store::open(&home.paths().chats_database())?;
    let turn = |n: usize| (format!("Question {n}?"), lines("markdown", n * 10..n * 10 + 10));
    for chat in 0..300 * scale {
        save_chat(&mut store, [turn(chat)].into_iter())?;
    }
    save_chat(&mut store, (1..1000 * scale).map(turn).chain([("Done?".into(), "TheEnd".into())]))?;

    for number in 0..20 * scale {
        let folder = home.path().join(format!("models/copy-{number:03}"));
        fs::create_dir_all(&folder)?;
        for file in fs::read_dir(support::model())?.flatten() {
            symlink(file.path(), folder.join(file.file_name()))?;
        }
    }
    home.write_config("model_folders = ['models']");

    fs::create_dir(home.path().join("files"))?;
    for number in 0..2000 * scale {
        fs::write(home.path().join(format!("files/{number:05}.txt")), "")?;
    }
    fs::write(home.path().join("notes.txt"), &lines("code", 0..20_000)[..99_000 * scale])?;

    let record = |n| format!("2027-01-02T12:13:14.460+00:00 INFO  1 engine: record {n:0145}\n");
    fs::create_dir_all(home.paths().logs())?;
    let log: String = (0..2000 * scale).map(record).collect();
    Ok(fs::write(home.paths().logs().join("mlxchat.1.log"), log)?)
}

fn screens(app: &mut Pty, scale: usize) {
    for (name, keys, words) in [
        (format!("list {} chats", 300 * scale), CTRL_F, " chats ─"),
        (format!("list {} models", 20 * scale), "\x0f", "in use"),
        (format!("open a log of {} kB", 400 * scale), "\x1bOR", "record 0"),
        (format!("complete a name among {} files", 2000 * scale), "@files/0199", "01990.txt"),
    ] {
        let open = |_| {
            let time = timed(app, |app| app.send(keys).see(words));
            app.send("\x03").see("Message, /");
            time
        };
        report(&name, (0..RUNS).map(open).collect());
    }
}

fn chores(app: &mut Pty, scale: usize) {
    let count = |_| {
        let time = timed(app, |app| app.paste("@notes.txt ").see("more than the context"));
        app.send("\x03").see("Message, /");
        time
    };
    report(&format!("count the tokens of {} kB", 99 * scale), (0..RUNS).map(count).collect());
    let messages = 2000 * scale;
    for ending in ["md", "json"] {
        let export = |run| {
            let file = format!("{run}.{ending}");
            timed(app, |app| {
                app.paste(&format!("/export {file}")).send("\r").see(&format!("/{file}"))
            })
        };
        report(
            &format!("export {messages} messages as .{ending}"),
            (0..RUNS).map(export).collect(),
        );
    }
    app.send("/delete\r").see("Deleted");
    let erase = timed(app, |app| {
        app.send("\x11").wait();
        app
    });
    report(&format!("quit, erasing {messages} messages"), vec![erase]);
}

fn big_paste(home: &Home, scale: usize) {
    let text = "a line as tmux and most terminals paste one, 50 B\r".repeat(20_000 * scale);
    let mut first = app(home, &[]);
    let land = |_| {
        first.see("8-bit").send("x\x03").see("Draft cleared");
        timed(&mut first, |app| app.paste(&text).see("[pasted"))
    };
    report(&format!("a paste of {scale} MB lands"), (0..RUNS).map(land).collect());
    first.send("TheEnd\x11").wait();
    let reopen = |_| app(home, &[]).see("TheEnd").started.elapsed();
    report("  launch with it as the draft", (0..RUNS).map(reopen).collect());
}
