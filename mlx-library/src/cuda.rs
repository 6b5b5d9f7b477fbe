//! MLX's CUDA library, which is installed after the build and only where it is wanted. It has the
//! same name as the CPU's, so the loader's search path decides which one a process gets.

use std::{
    fmt,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{VERSION, pip};

/// From MLX's installation guide.
const OLDEST_DRIVER: [u32; 3] = [550, 54, 14];
const FIRST_DRIVER_FOR_13: u32 = 580;
const OLDEST_ARCHITECTURE: [u32; 2] = [7, 5];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cuda {
    Twelve = 12,
    Thirteen = 13,
}

impl fmt::Display for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CUDA {}", *self as u8)
    }
}

impl Cuda {
    /// The newest that this machine's first GPU can run, or why there is none.
    pub fn for_this_machine() -> Result<Self, String> {
        // Unlike the driver's files in /proc, this is there under WSL too.
        let query = ["--query-gpu=driver_version,compute_cap", "--format=csv,noheader"];
        let answer = Command::new("nvidia-smi").args(query).output();
        let answer = answer.map_err(|_| "no NVIDIA driver was found: nvidia-smi does not run")?;
        let said = String::from_utf8_lossy(&answer.stdout);
        let first = said.lines().next().unwrap_or_default();
        let (driver, architecture) = first
            .split_once(", ")
            .filter(|_| answer.status.success())
            .ok_or_else(|| format!("nvidia-smi finds no GPU: {first}"))?;
        let numbers =
            |text: &str| Vec::from_iter(text.split('.').map_while(|n| n.parse::<u32>().ok()));
        if numbers(architecture)[..] < OLDEST_ARCHITECTURE[..] {
            Err(format!("the GPU has compute capability {architecture}, and MLX needs 7.5"))
        } else if numbers(driver)[..] < OLDEST_DRIVER[..] {
            Err(format!("the NVIDIA driver is version {driver}, and MLX needs 550.54.14"))
        } else if numbers(driver)[0] < FIRST_DRIVER_FOR_13 {
            Ok(Self::Twelve)
        } else {
            Ok(Self::Thirteen)
        }
    }

    /// The one in `folder`, if that has the version of MLX that this build needs.
    pub fn installed_in(folder: &Path) -> Option<Self> {
        let is_there = |cuda: &Self| folder.join(format!("{}.dist-info", cuda.wheel())).is_dir();
        [Self::Twelve, Self::Thirteen].into_iter().find(is_there)
    }

    /// The name and version of MLX's wheel.
    pub fn wheel(self) -> String {
        format!("mlx_cuda_{}-{VERSION}", self as u8)
    }

    /// Where `libmlx.so` is, once installed in `folder`.
    pub fn library_path(folder: &Path) -> PathBuf {
        folder.join("mlx/lib")
    }

    /// Of all the wheels for x86-64. It varies a little with NVIDIA's releases.
    pub fn download_bytes(self) -> u64 {
        match self {
            Self::Twelve => 2_800_000_000,
            Self::Thirteen => 2_000_000_000,
        }
    }

    /// Replaces `folder` once everything has arrived. pip shows its progress on stderr.
    pub fn install(self, folder: &Path) -> io::Result<()> {
        if !pip::runs() {
            return Err(io::Error::other(format!(
                "`python3 -m pip` does not run: {}",
                pip::GET_PIP
            )));
        }
        let lock = File::create(folder.with_extension("lock"))?;
        lock.try_lock().map_err(|_| io::Error::other("another installation is under way"))?;
        let staging = folder.with_extension("partial");
        let _ = fs::remove_dir_all(&staging);
        fs::create_dir(&staging)?;
        let installed = self.unpack(&staging).and_then(|unpacked| {
            let _ = fs::rename(folder, staging.join("old"));
            fs::rename(unpacked, folder)
        });
        let _ = fs::remove_dir_all(&staging);
        installed
    }

    fn unpack(self, staging: &Path) -> io::Result<PathBuf> {
        let (pinned, nvidia) = match self {
            Self::Twelve => (include_str!("../requirements-cuda-12.txt"), NVIDIA_12),
            Self::Thirteen => (include_str!("../requirements-cuda-13.txt"), NVIDIA_13),
        };
        let (requirements, target) = (staging.join("requirements.txt"), staging.join("new"));
        fs::write(&requirements, pinned)?;
        let [mut mlx, mut rest] = [(); 2].map(|()| pip::install(&target));
        mlx.args(["--no-deps", "--require-hashes", "-r"]).arg(requirements);
        rest.args(nvidia);
        for mut pip in [mlx, rest] {
            // Gigabytes would stay in pip's cache, and may not fit in /tmp.
            pip.arg("--no-cache-dir").env("TMPDIR", staging).stdout(io::stderr());
            if !pip.status()?.success() {
                return Err(io::Error::other("pip failed, and has said why above"));
            }
        }
        Ok(target)
    }
}

/// What MLX's wheels require. That for CUDA 12 forgets the runtime, whose headers its JIT reads.
const NVIDIA_12: [&str; 7] = [
    "nvidia-cublas-cu12==12.9.*",
    "nvidia-cuda-nvrtc-cu12==12.9.*",
    "nvidia-cuda-runtime-cu12==12.9.*",
    "nvidia-cudnn-cu12==9.*",
    "nvidia-cufft-cu12==11.4.*",
    "nvidia-cusolver-cu12==11.7.*",
    "nvidia-nccl-cu12",
];
const NVIDIA_13: [&str; 7] = [
    "nvidia-cublas==13.*",
    "nvidia-cuda-nvrtc==13.*",
    "nvidia-cuda-runtime==13.*",
    "nvidia-cudnn-cu13==9.*",
    "nvidia-cufft==12.*",
    "nvidia-cusolver==12.*",
    "nvidia-nccl-cu13",
];
