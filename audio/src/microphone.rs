use std::{sync::Arc, time::Duration};

use maudio::{
    audio::sample_rate::SampleRate,
    device::{
        Device, DeviceOps,
        device_builder::{DeviceBuilder, DeviceBuilderOps},
    },
};
use parking_lot::Mutex;

use crate::{DeviceError, Devices, RATE};

/// A tenth of a second.
const METERED: usize = RATE as usize / 10;
/// The decibels below full scale at which the level is 0.
const RANGE: f32 = 60.0;

/// Records until it is dropped.
pub struct Microphone {
    device: Device<f32>,
    heard: Arc<Mutex<Vec<f32>>>,
}

impl Microphone {
    pub fn open(devices: Devices) -> Result<Self, DeviceError> {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let device = devices.start(|context| {
            let heard = heard.clone();
            DeviceBuilder::capture()
                .f32()
                .context(context)
                .capture_channels(1)
                .sample_rate(SampleRate::Custom(RATE))
                .with_callback(move |_, input| {
                    heard.lock().extend(input.iter().filter(|sample| sample.is_finite()));
                })
        });
        Ok(Self { device: device.ok_or(DeviceError::NoMicrophone)?, heard })
    }

    /// How loud it is now, from 0 to 1 on a scale of decibels.
    pub fn level(&self) -> f32 {
        let heard = self.heard.lock();
        let latest = heard.iter().rev().take(METERED);
        let peak = latest.fold(0.0, |peak, sample| sample.abs().max(peak));
        (1.0 + 20.0 * peak.log10() / RANGE).clamp(0.0, 1.0)
    }

    pub fn length(&self) -> Duration {
        Duration::from_secs(self.heard.lock().len() as u64) / RATE
    }

    /// False once the device has gone. What it recorded until then is kept.
    pub fn is_recording(&self) -> bool {
        self.device.is_started()
    }

    /// All that it has heard since it was opened, or since the last call.
    pub fn take(&self) -> Vec<f32> {
        std::mem::take(&mut self.heard.lock())
    }
}
