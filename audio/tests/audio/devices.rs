use std::{thread, time::Duration};

use audio::{Devices, Microphone, RATE, Speaker};

#[test]
fn a_recording_holds_all_that_was_heard() {
    let microphone = Microphone::open(Devices::Silent).unwrap();
    while microphone.length() < Duration::from_millis(100) {
        assert!(microphone.is_recording());
        thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(microphone.level(), 0.0);
    assert!(microphone.take().len() >= RATE as usize / 10);
}

#[test]
fn the_speaker_says_when_all_has_been_heard_and_stops_when_dropped() {
    let speaker = Speaker::open(Devices::Silent, 24_000).unwrap();
    assert_eq!(speaker.time_left(), Ok(Duration::ZERO));
    speaker.play(&[0.1; 2400]);
    while !speaker.time_left().unwrap().is_zero() {
        thread::sleep(Duration::from_millis(10));
    }
    speaker.play(&vec![0.1; 24_000 * 600]);
    assert!(speaker.time_left().unwrap() > Duration::from_secs(500));
}
