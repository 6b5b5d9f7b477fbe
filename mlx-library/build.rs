//! Installs MLX's wheel into a lasting per-user folder. Dependents read its place from `DEP_MLX_ROOT`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{self, Command},
    time::SystemTime,
};

#[path = "src/pip.rs"]
mod pip;

const VERSION: &str = "0.32.5";

struct Platform {
    library: &'static str,
    /// Under the home folder.
    data_folder: &'static str,
    get_compiler: &'static str,
}

const LINUX: Platform = Platform {
    library: "lib/libmlx.so",
    data_folder: ".local/share",
    get_compiler: "install g++ (Debian and Ubuntu: apt install g++)",
};

const MACOS: Platform = Platform {
    library: "lib/libmlx.dylib",
    data_folder: "Library/Application Support",
    get_compiler: "run xcode-select --install",
};

fn main() {
    if let Err(line) = provide() {
        println!("cargo::error={line}");
    }
}

fn provide() -> Result<(), String> {
    println!("cargo::rerun-if-changed=requirements.txt");
    println!("cargo::rerun-if-env-changed=MLX_ROOT");
    println!("cargo::rerun-if-env-changed=CXX");
    let platform = platform()?;
    let compiler = env::var("CXX").unwrap_or_else(|_| "c++".into());
    if !runs(compiler.split_whitespace().chain(["--version"])) {
        return Err(format!(
            "mlxchat needs a C++20 compiler, and `{compiler}` does not run: {}",
            platform.get_compiler
        ));
    }
    let root = match env::var_os("MLX_ROOT").filter(|root| !root.is_empty()) {
        Some(root) => PathBuf::from(root),
        None => installed_root(&platform)?,
    };
    let library = root.join(platform.library);
    if !library.exists() || !root.join("include/mlx/mlx.h").exists() {
        return Err(format!(
            "{} does not hold MLX's {} and include/mlx",
            root.display(),
            platform.library
        ));
    }
    println!("cargo::rerun-if-changed={}", library.display());
    println!("cargo::rustc-env=MLX_VERSION={VERSION}");
    println!("cargo::rustc-link-search=native={}", root.join("lib").display());
    println!("cargo::rustc-link-lib=dylib=mlx");
    println!("cargo::metadata=root={}", root.display());
    Ok(())
}

fn platform() -> Result<Platform, String> {
    let target = env::var("TARGET").unwrap_or_default();
    match target.as_str() {
        "x86_64-unknown-linux-gnu" | "aarch64-unknown-linux-gnu" => Ok(LINUX),
        "aarch64-apple-darwin" => Ok(MACOS),
        _ => Err(format!(
            "MLX has no library for {target}: mlxchat runs on Linux with glibc and on Apple Silicon"
        )),
    }
}

fn runs<'a>(words: impl IntoIterator<Item = &'a str>) -> bool {
    let mut words = words.into_iter();
    let output = words.next().map(|program| Command::new(program).args(words).output());
    matches!(output, Some(Ok(output)) if output.status.success())
}

fn installed_root(platform: &Platform) -> Result<PathBuf, String> {
    let data = env::var_os("XDG_DATA_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(platform.data_folder)))
        .ok_or(
            "there is no home folder to install MLX in: set HOME, or MLX_ROOT to a build of MLX",
        )?;
    let folder = data.join(format!("mlxchat/mlx-{VERSION}-{}", env::consts::ARCH));
    if !folder.join("mlx").join(platform.library).exists() {
        install(platform, &folder)?;
    }
    Ok(folder.join("mlx"))
}

fn install(platform: &Platform, folder: &Path) -> Result<(), String> {
    if !pip::runs() {
        return Err(format!(
            "mlxchat fetches MLX with pip, and `python3 -m pip` does not run: {}",
            pip::GET_PIP
        ));
    }
    // Staged, so that an interrupted or concurrent build never sees half a library.
    let staging = PathBuf::from(format!("{}.{}", folder.display(), process::id()));
    let pip = pip::install(&staging)
        .args(["--quiet", "--no-deps", "--require-hashes", "-r", "requirements.txt"])
        .args(macos_platform())
        .output()
        .map_err(|error| format!("pip did not start: {error}"))?;
    if !pip.status.success() {
        let said = String::from_utf8_lossy(&pip.stderr);
        return Err(format!(
            "pip could not fetch MLX {VERSION}, which needs a network and glibc 2.35 or macOS 14: {}",
            said.lines().rfind(|line| line.starts_with("ERROR")).unwrap_or("it gave no reason")
        ));
    }
    let library = Path::new("mlx").join(platform.library);
    // Cargo would take a library newer than this run for a change, and build everything twice.
    let placed = fs::File::open(staging.join(&library))
        .and_then(|file| file.set_modified(SystemTime::UNIX_EPOCH))
        .and_then(|()| fs::rename(&staging, folder));
    let _ = fs::remove_dir_all(&staging);
    match placed {
        Err(error) if !folder.join(&library).exists() => Err(format!(
            "MLX could not be put in {}: {error}; remove that folder and build again",
            folder.display()
        )),
        _ => Ok(()),
    }
}

/// pip would go by its Python, which may be an Intel build or too old to know this version of macOS.
fn macos_platform() -> Option<String> {
    let version = Command::new("sw_vers").arg("-productVersion").output().ok()?.stdout;
    let major: u32 = String::from_utf8(version).ok()?.split('.').next()?.trim().parse().ok()?;
    Some(format!("--platform=macosx_{major}_0_arm64"))
}
