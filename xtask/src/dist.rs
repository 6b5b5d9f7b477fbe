//! An archive with the binary, MLX's library, licences, man pages and completions.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    cargo::{self, Built, cargo, succeed, workspace},
    compare::process,
    licenses,
};

#[derive(clap::Args)]
pub struct Args {
    /// Pack a debug build, paths and all, to try the layout
    #[arg(long)]
    debug: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let out = cargo::target_folder()?.join("dist");
    let sysroot = process::stdout(Command::new("rustc").args(["--print", "sysroot"]))?;
    let sysroot = Path::new(sysroot.trim());
    let home = env::home_dir().filter(|home| home.parent().is_some());
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let private = [workspace().into(), sysroot.into(), out.clone()];
    let private: Vec<PathBuf> = home.into_iter().chain(cargo_home).chain(private).collect();
    let built =
        if args.debug { cargo::build(&mut cargo(&["build"]))? } else { build(&out, &private)? };

    let (version, os, arch) = (env!("CARGO_PKG_VERSION"), env::consts::OS, env::consts::ARCH);
    let name = format!("mlxchat-{version}-{os}-{arch}");
    let root = out.join(&name);
    let _ = fs::remove_dir_all(&root);
    lay_out(&built, &root)?;
    licenses::gather(&built, sysroot, &root.join("share/licenses/mlxchat"))?;
    if !args.debug {
        check_for_paths(&root, &private, &built)?;
    }

    let archive = out.join(format!("{name}.tar.gz"));
    let owner =
        if cfg!(target_os = "macos") { ["--uid=0", "--gid=0"] } else { ["--owner=0", "--group=0"] };
    let mut tar = Command::new("tar");
    // macOS would add files for extended attributes.
    tar.env("COPYFILE_DISABLE", "1").args(owner).args(["--numeric-owner", "-czf"]).arg(&archive);
    succeed(tar.arg("-C").arg(&out).arg(name))?;
    println!("{}", archive.display());
    Ok(())
}

/// In a target folder of its own, since other flags build everything again.
fn build(out: &Path, private: &[PathBuf]) -> Result<Built> {
    let flags = |flag: &str| {
        Vec::from_iter(private.iter().map(|path| format!("{flag}={}=.", path.display())))
    };
    let quoted =
        Vec::from_iter(flags("-ffile-prefix-map").iter().map(|flag| format!("\"{flag}\"")))
            .join(" ");
    let mut build = cargo(&["build", "--release", "--locked", "--target-dir"]);
    build
        .arg(out.join("build"))
        .env("MLXCHAT_RELOCATABLE", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags("--remap-path-prefix").join("\x1f"))
        .envs([("CFLAGS", &*quoted), ("CXXFLAGS", &quoted), ("CC_SHELL_ESCAPED_FLAGS", "1")]);
    cargo::build(&mut build)
}

fn lay_out(built: &Built, root: &Path) -> Result<()> {
    copy(&built.binary, &root.join("bin/mlxchat"))?;
    // As in the wheel, since the library finds its BLAS, or its metallib, from its own place.
    for folder in ["mlx/lib", "mlx_cpu.libs"] {
        let files = fs::read_dir(built.mlx.join("..").join(folder)).into_iter().flatten().flatten();
        for file in files.filter(|file| file.path().is_file()) {
            copy(&file.path(), &root.join("lib").join(folder).join(file.file_name()))?;
        }
    }
    let documents = root.join("share/doc/mlxchat");
    for page in ["README.md", "CHANGELOG.md"] {
        copy(&workspace().join(page), &documents.join(page))?;
    }
    for page in files(&workspace().join("docs"))? {
        copy(&page, &documents.join(page.strip_prefix(workspace())?))?;
    }
    // Run from its new place, the binary also shows that it finds its library there.
    let mut manual = Command::new(root.join("bin/mlxchat"));
    succeed(manual.arg("manual").arg(root.join("share")).env_remove("LD_LIBRARY_PATH"))
}

fn check_for_paths(root: &Path, private: &[PathBuf], built: &Built) -> Result<()> {
    // The wheel's files and other people's licences are the same on every machine.
    let mut ours = files(root)?;
    ours.retain(|file| {
        !file.starts_with(root.join("lib")) && !file.starts_with(root.join("share/licenses"))
    });
    for file in ours {
        let bytes = fs::read(&file)?;
        let text = String::from_utf8_lossy(&bytes);
        for path in private.iter().chain([&built.mlx]) {
            let (file, path) = (file.display(), path.display());
            ensure!(!text.contains(&format!("{path}/")), "{file} holds this machine's path {path}");
        }
    }
    Ok(())
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}

/// Every file under `folder`, in order.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { files(&path)? } else { vec![path] });
    }
    found.sort();
    Ok(found)
}
