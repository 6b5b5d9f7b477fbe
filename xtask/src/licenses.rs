//! The licences of everything in the archive.

use std::{collections::BTreeMap, fmt::Write, fs, path::Path};

use anyhow::{Context, Result};

use crate::{
    cargo::{Built, workspace},
    dist::{copy, files},
};

const FILE_NAMES: [&str; 6] = ["LICENSE", "LICENCE", "UNLICENSE", "COPYING", "COPYRIGHT", "NOTICE"];

pub fn gather(built: &Built, sysroot: &Path, out: &Path) -> Result<()> {
    for name in ["LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&workspace().join(name), &out.join(name))?;
    }
    let kept = workspace().join("xtask/licenses");
    for file in files(&kept)? {
        copy(&file, &out.join(file.strip_prefix(&kept)?))?;
    }
    let mut wheel = files(&built.mlx.join(".."))?.into_iter();
    let mlx = wheel.find(|file| file.ends_with("licenses/LICENSE"));
    copy(&mlx.context("MLX's licence is missing: unset MLX_ROOT")?, &out.join("mlx.txt"))?;
    copy(&sysroot.join("share/doc/rust/COPYRIGHT-library.html"), &out.join("rust.html"))?;
    Ok(fs::write(out.join("crates.txt"), crates(built)?)?)
}

/// Each crate's terms, and then each different text once. The texts include those of bundled C code.
fn crates(built: &Built) -> Result<String> {
    let mut list = String::new();
    let mut users_by_text: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for package in built.packages.iter().filter(|package| package.join("Cargo.toml.orig").exists())
    {
        let name = package.file_name().unwrap_or_default().display();
        // A published manifest has each of these on one line.
        let manifest = fs::read_to_string(package.join("Cargo.toml"))?;
        let field = |key| {
            manifest
                .lines()
                .find_map(|line| line.strip_prefix(key))
                .map(|value| value.trim_matches('"'))
        };
        let (license, source) =
            (field("license = ").unwrap_or("see below"), field("repository = "));
        writeln!(list, "{name}: {license}. {}", source.unwrap_or_default())?;
        for file in files(package)? {
            let upper = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            if FILE_NAMES.iter().any(|start| upper.starts_with(start)) && !upper.ends_with(".RS") {
                let text = String::from_utf8_lossy(&fs::read(&file)?).trim().to_owned();
                let user = format!("{name}/{}", file.strip_prefix(package)?.display());
                users_by_text.entry(text).or_default().push(user);
            }
        }
    }
    for (text, users) in users_by_text {
        write!(list, "\n{}\n{}\n\n{text}\n", "=".repeat(80), users.join("\n"))?;
    }
    Ok(list)
}
