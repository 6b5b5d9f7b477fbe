//! `mlxchat manual`: the man pages, shell completions and licence notices, for packagers.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::{Shell, generate_to};

#[derive(clap::Args)]
pub struct Args {
    /// A folder that is laid out like /usr/share
    share: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let folder = |path| {
        let folder = args.share.join(path);
        fs::create_dir_all(&folder).map(|()| folder)
    };
    let mut command = crate::Arguments::command();
    for (shell, path) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Fish, "fish/vendor_completions.d"),
        (Shell::Zsh, "zsh/site-functions"),
    ] {
        generate_to(shell, &mut command, env!("CARGO_PKG_NAME"), folder(path)?)?;
    }
    clap_mangen::generate_to(crate::Arguments::command(), folder("man/man1")?)?;
    let notices = two_face::acknowledgement::listing().to_md();
    fs::write(folder("licenses/mlxchat")?.join("syntaxes-and-themes.md"), notices)?;
    Ok(ExitCode::SUCCESS)
}
