//! The user's editor and clipboard. Every call blocks.

use std::{
    env, fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::text;

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Opens `file` in the user's editor, and waits for it.
pub fn edit_file(file: &Path) -> Result<()> {
    let editor = variable("VISUAL").or_else(|| variable("EDITOR")).unwrap_or_else(|| "vi".into());
    // As git does: the variable is a command line, and the file is passed apart from it.
    let script = format!("{editor} \"$1\"");
    let status = Command::new("sh").args(["-c", &script, "sh"]).arg(file).status()?;
    ensure!(status.code() != Some(127), "`{editor}` was not found; set EDITOR to your editor");
    ensure!(status.success(), "`{editor}` ended with {status}");
    Ok(())
}

/// Lets the user change `text` in their editor.
pub fn edit(text: &str) -> Result<String> {
    // A private folder, since editors leave swap files and save with the default permissions.
    let owner_only = fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("mlxchat-").permissions(owner_only).tempdir()?;
    let file = folder.path().join("draft.md");
    fs::write(&file, text)?;
    edit_file(&file)?;
    let edited = fs::read_to_string(&file).context("what the editor saved cannot be read")?;
    let edited = text::file_text(&edited);
    Ok(edited.strip_suffix('\n').unwrap_or(&edited).to_owned())
}

/// Hands `text` to a clipboard program, and says whether one took it.
pub fn copy(text: &str) -> bool {
    // By default tmux ignores OSC 52 from programs, but it sends its own buffers on that way.
    if variable("TMUX").is_some() {
        feed(&["tmux", "load-buffer", "-w", "-"], text);
    }
    let programs: [(bool, &[&str]); 4] = [
        (cfg!(target_os = "macos"), &["pbcopy"]),
        (variable("WAYLAND_DISPLAY").is_some(), &["wl-copy"]),
        (variable("DISPLAY").is_some(), &["xclip", "-selection", "clipboard"]),
        (variable("DISPLAY").is_some(), &["xsel", "--clipboard", "--input"]),
    ];
    // Over SSH they would fill the clipboard of the wrong machine.
    let remote = variable("SSH_CONNECTION").or_else(|| variable("SSH_TTY")).is_some();
    !remote && programs.iter().any(|(usable, program)| *usable && feed(program, text))
}

fn feed(program: &[&str], text: &str) -> bool {
    let mut command = Command::new(program[0]);
    command.args(&program[1..]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let Ok(mut child) = command.spawn() else { return false };
    let written =
        child.stdin.take().is_some_and(|mut pipe| pipe.write_all(text.as_bytes()).is_ok());
    child.wait().is_ok_and(|status| status.success()) && written
}
