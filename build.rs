//! Tells the loader where MLX is. Link arguments do not pass to dependents, so every package whose
//! binaries or tests load MLX runs this.

use std::env;

pub fn main() -> Result<(), env::VarError> {
    println!("cargo::rerun-if-env-changed=DEP_MLX_ROOT");
    let beside_binary =
        if env::var("CARGO_CFG_TARGET_OS")? == "macos" { "@executable_path" } else { "$ORIGIN" };
    for folder in [format!("{}/lib", env::var("DEP_MLX_ROOT")?), format!("{beside_binary}/../lib")]
    {
        for argument in ["-Xlinker", "-rpath", "-Xlinker", &folder] {
            println!("cargo::rustc-link-arg={argument}");
        }
    }
    Ok(())
}
