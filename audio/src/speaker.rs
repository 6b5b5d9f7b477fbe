use std::{collections::VecDeque, sync::Arc, time::Duration};

use maudio::{
    audio::sample_rate::SampleRate,
    device::{
        Device, DeviceOps,
        device_builder::{DeviceBuilder, DeviceBuilderOps},
    },
};
use parking_lot::Mutex;

use crate::{DeviceError, Devices};

/// How long sound may take from our queue to the air. Closing the device sooner could cut it off.
const LATENCY: Duration = Duration::from_millis(250);

/// Plays mono sound in the order given. Dropping it stops the sound at once.
pub struct Speaker {
    device: Device<f32>,
    rate: u32,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    samples: VecDeque<f32>,
    /// The samples of silence still to be played before the last sound has surely been heard.
    tail: usize,
}

impl Speaker {
    pub fn open(devices: Devices, rate: u32) -> Result<Self, DeviceError> {
        let queue = Arc::new(Mutex::new(Queue::default()));
        let device = devices.start(|context| {
            let queue = queue.clone();
            DeviceBuilder::playback()
                .f32()
                .context(context)
                .playback_channels(1)
                .sample_rate(SampleRate::Custom(rate))
                .with_callback(move |_, output| queue.lock().fill(output))
        });
        Ok(Self { device: device.ok_or(DeviceError::NoSpeaker)?, rate, queue })
    }

    pub fn play(&self, samples: &[f32]) {
        let mut queue = self.queue.lock();
        queue.samples.extend(samples);
        queue.tail = (LATENCY * self.rate).as_secs() as usize;
    }

    /// How long until all that it was given has been heard.
    pub fn time_left(&self) -> Result<Duration, DeviceError> {
        let queue = self.queue.lock();
        let left = Duration::from_secs((queue.samples.len() + queue.tail) as u64) / self.rate;
        self.device.is_started().then_some(left).ok_or(DeviceError::Stopped)
    }
}

impl Queue {
    fn fill(&mut self, output: &mut [f32]) {
        self.tail = self.tail.saturating_sub(output.len().saturating_sub(self.samples.len()));
        output.fill_with(|| self.samples.pop_front().unwrap_or(0.0));
    }
}
