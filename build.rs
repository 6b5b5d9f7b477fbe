//! Tells the loader where MLX is. Link arguments do not pass to dependents, so every package whose
//! binaries or tests load MLX runs this.

use std::env;

/// `cargo xtask dist` sets it, to keep this machine's folder out of the binary.
const RELOCATABLE: &str = "MLXCHAT_RELOCATABLE";

pub fn main() -> Result<(), env::VarError> {
    println!("cargo::rerun-if-env-changed=DEP_MLX_ROOT");
    println!("cargo::rerun-if-env-changed={RELOCATABLE}");
    let link = |argument: &str| {
        println!("cargo::rustc-link-arg=-Xlinker\ncargo::rustc-link-arg={argument}")
    };
    let is_macos = env::var("CARGO_CFG_TARGET_OS")? == "macos";
    if !is_macos {
        // RUNPATH, unlike RPATH, gives way to LD_LIBRARY_PATH, by which a runner gets CUDA's library.
        link("--enable-new-dtags");
    }
    let root = env::var("DEP_MLX_ROOT")?;
    println!("cargo::rustc-env=MLX_BUILT_WITH={root}");
    let installed = env::var_os(RELOCATABLE).is_none().then(|| format!("{root}/lib"));
    let binary = if is_macos { "@executable_path" } else { "$ORIGIN" };
    for folder in installed.into_iter().chain([format!("{binary}/../lib/mlx/lib")]) {
        link("-rpath");
        link(&folder);
    }
    Ok(())
}
