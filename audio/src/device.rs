//! What the microphone and the speaker share.

use std::{fs::File, io, os::fd::AsFd};

use maudio::{
    MaResult,
    backend::Backend,
    context::{Context, ContextBuilder},
    device::Device,
};
use parking_lot::Mutex;
use rustix::stdio::dup2_stderr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Devices {
    /// The default ones of Core Audio, PulseAudio (which PipeWire also serves) or ALSA.
    System,
    /// For tests: they keep time, but record silence and play to nothing.
    Silent,
}

impl Devices {
    /// Starts the device that `build` makes, on the first sound system that has one.
    pub(crate) fn start(
        self,
        build: impl Fn(&Context) -> MaResult<Device<f32>>,
    ) -> Option<Device<f32>> {
        // Left to choose, miniaudio would end at its silent devices and call that success.
        let systems: &[_] = match self {
            Self::System => &[Backend::CoreAudio, Backend::PulseAudio, Backend::Alsa],
            Self::Silent => &[Backend::Null],
        };
        let start = |system: &Backend| {
            let context = ContextBuilder::new().preferred_backends([*system]).build().ok()?;
            let mut device = build(&context).ok()?;
            device.device_start().ok().map(|()| device)
        };
        without_stderr(|| systems.iter().find_map(start))
    }
}

/// ALSA prints dozens of lines about each device that it lacks, over whatever is on the screen.
fn without_stderr<T>(work: impl FnOnce() -> T) -> T {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let mute = || -> io::Result<_> {
        let real = io::stderr().as_fd().try_clone_to_owned()?;
        dup2_stderr(File::options().write(true).open("/dev/null")?)?;
        Ok(real)
    };
    let (real, result) = (mute(), work());
    // If that fails, there is nowhere to say so.
    let _ = real.map(dup2_stderr);
    result
}
