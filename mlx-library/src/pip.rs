//! Wheels are fetched with pip, which brings the user's mirrors, proxies and certificates. The build
//! script uses this file too.

use std::{path::Path, process::Command};

/// What to do where pip does not run.
pub const GET_PIP: &str = if cfg!(target_os = "macos") {
    "run xcode-select --install"
} else {
    "install it (Debian and Ubuntu: apt install python3-pip)"
};

pub fn runs() -> bool {
    let version = Command::new("python3").args(["-m", "pip", "--version"]).output();
    version.is_ok_and(|output| output.status.success())
}

/// Unpacks into `target` the wheels that further arguments name.
pub fn install(target: &Path) -> Command {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--disable-pip-version-check", "--no-user", "--no-compile"])
        // The wheels hold no Python code, so the interpreter's own version does not matter.
        .args(["--python-version=3.12", "--only-binary=:all:", "--target"])
        .arg(target)
        .env("PIP_REQUIRE_VIRTUALENV", "0")
        .env("PIP_ROOT_USER_ACTION", "ignore");
    pip
}
