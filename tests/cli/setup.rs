//! `setup cuda` with stand-ins for the driver and pip, and a runner whose CUDA library cannot start.
#![cfg(target_os = "linux")]

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use mlx_library::Cuda;

use crate::{
    run,
    support::{Home, Ran},
};

/// Notes its arguments, and unpacks a library that is none.
const PIP: &str = r#"
echo "$@" >> "$MLXCHAT_HOME/pip-calls"
while [ $# -gt 0 ]; do
  case $1 in --target) target=$2;; -r) read -r pinned _ < "$2";; esac; shift
done
[ -n "$pinned" ] || exit 0
wheel=$(echo "$pinned" | sed 's/-/_/g; s/==/-/')
mkdir -p "$target/mlx/lib" "$target/$wheel.dist-info" && : > "$target/mlx/lib/libmlx.so"
"#;

fn setup(home: &Home, nvidia_smi: &str, pip: &str) -> Ran {
    let programs = home.path().join("bin");
    fs::create_dir_all(&programs).unwrap();
    for (name, script) in [("nvidia-smi", nvidia_smi), ("python3", pip)] {
        fs::write(programs.join(name), format!("#!/bin/sh\n{script}")).unwrap();
        fs::set_permissions(programs.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:/usr/bin:/bin", programs.display());
    Ran::of(home.command().args(["setup", "cuda", "--yes"]).env("PATH", path))
}

#[test]
fn the_driver_decides_which_library_is_installed() {
    let home = Home::new();
    let installed = || Cuda::installed_in(&home.paths().cuda_library());
    for (answer, cause) in [
        ("echo 'No devices were found'; exit 6", "No devices were found"),
        ("echo '550.54.2, 9.0'", "needs 550.54.14"),
        ("echo '580.65.06, 7.0'", "needs 7.5"),
    ] {
        setup(&home, answer, PIP).says(1, &[cause]);
    }
    assert_eq!(installed(), None);

    for (answer, cuda) in [("575.57.08, 7.5", Cuda::Twelve), ("580.65.06, 12.0", Cuda::Thirteen)] {
        setup(&home, &format!("echo '{answer}'"), PIP)
            .says(1, &["CUDA did not start", "libmlx.so"]);
        assert_eq!(installed(), Some(cuda));
    }
    let calls = fs::read_to_string(home.path().join("pip-calls")).unwrap();
    assert!(calls.contains("--require-hashes") && calls.contains("nvidia-cuda-runtime-cu12"));

    let fails = r#"[ "$3" = --version ]"#;
    setup(&home, "echo '575.57.08, 7.5'", fails).says(1, &["nothing was installed"]);
    assert_eq!(installed(), Some(Cuda::Thirteen));
}

#[test]
fn a_library_that_finds_no_gpu_leaves_the_cpu_to_answer_unless_cuda_was_asked_for() {
    let home = Home::warm();
    let ask =
        |backend| Ran::of(&mut run(&home, &["--backend", backend, "--max-tokens", "2", "Hi"]));
    ask("cuda").says(1, &["mlxchat setup cuda"]);

    // The CPU's library loads as well as CUDA's would.
    let folder = home.paths().cuda_library();
    fs::create_dir_all(folder.join(format!("{}.dist-info", Cuda::Thirteen.wheel()))).unwrap();
    symlink(env!("MLX_BUILT_WITH"), folder.join("mlx")).unwrap();
    ask("cuda").says(1, &["CUDA did not start", "finds no GPU"]);
    assert!(!ask("auto").ok().is_empty());
    let engine = home.run(&["doctor", "--json"]).json()["engine"].take();
    assert_eq!(engine["backend"], "cpu");
    assert!(engine["notice"].as_str().unwrap().contains("finds no GPU"));
}
