//! The tests that need a GPU, or that use one when MLX has it.

use std::{path::Path, process::Command};

use anyhow::{Result, bail};
use serde_json::Value;

use crate::cargo::{self, cargo, succeed};

pub fn run() -> Result<()> {
    let binary = cargo::build(&mut cargo(&["build"]))?.binary;
    let report = Command::new(binary).args(["doctor", "--json", "--backend", "auto"]).output()?;
    let report: Value = serde_json::from_slice(&report.stdout)?;
    let test = |arguments: &[&str]| {
        let mut test = cargo(&["test"]);
        // The tests' tolerances are those of real float32.
        test.args(arguments).env("MLX_ENABLE_TF32", "0");
        if let Some(cache) = report["paths"]["cache"].as_str().filter(|_| cfg!(target_os = "linux"))
        {
            test.env("LD_LIBRARY_PATH", Path::new(cache).join("cuda/mlx/lib"));
        }
        succeed(&mut test)
    };
    let backend = report["engine"]["backend"].as_str().unwrap_or_default();
    if !["cuda", "metal"].contains(&backend) {
        let advice = "With an NVIDIA GPU, run `mlxchat setup cuda` first.";
        let cause = report["engine"]["notice"].as_str().unwrap_or(advice);
        bail!("the engine has no GPU here, so nothing was checked. {cause}");
    }
    test(&["--package", "engine"])?;
    test(&["--test", "containment"])?;
    if backend == "cuda" {
        test(&["--test", "containment", "--", "--ignored", "gpu::"])?;
    }
    println!("Every check passed on {backend}.");
    Ok(())
}
