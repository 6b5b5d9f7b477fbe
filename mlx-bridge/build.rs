use std::{env, error::Error};

#[path = "../build.rs"]
mod loader_path;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cpp");
    println!("cargo::rerun-if-changed=src/ffi.rs");
    println!("cargo::rerun-if-changed=src/quantized.rs");
    cxx_build::bridges(["src/ffi.rs", "src/quantized.rs"])
        .files(["cpp/bridge.cc", "cpp/primitives.cc", "cpp/quantized.cc"])
        .flag("-isystem")
        .flag(format!("{}/include", env::var("DEP_MLX_ROOT")?))
        .std("c++20")
        // MLX's classes have other layouts without it.
        .define("NDEBUG", None)
        .debug(false)
        .try_compile("mlx-bridge")?;
    Ok(loader_path::main()?)
}
