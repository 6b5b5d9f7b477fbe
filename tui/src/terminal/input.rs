//! The thread that reads the terminal.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use crossterm::event::{
    self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseEventKind,
};
use rustix::process::{Signal, getpid, kill_process};
use tokio::sync::mpsc::UnboundedSender;

use crate::theme::Background;

#[derive(Debug, PartialEq, Eq)]
pub enum Input {
    Key(KeyEvent),
    Paste(String),
    /// Notches, downwards.
    Wheel(isize),
    Resize,
    Background(Background),
    Closed,
}

/// Reads until it is dropped.
pub struct Reader {
    stopped: Arc<AtomicBool>,
    /// Closes when the thread ends.
    alive: mpsc::Receiver<()>,
}

impl Reader {
    pub fn start(inputs: UnboundedSender<Input>) -> Self {
        let stopped = Arc::new(AtomicBool::new(false));
        let (living, alive) = mpsc::channel();
        let reader = Self { stopped: stopped.clone(), alive };
        thread::spawn(move || {
            let _living = living;
            let mut decoder = Decoder::default();
            while !stopped.load(Ordering::SeqCst) {
                let Ok(event) = event::read() else { return drop(inputs.send(Input::Closed)) };
                decoder.decode(event, |input| drop(inputs.send(input)));
            }
        });
        reader
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // A resize is the one thing that ends a read without taking a key from the next program.
        let _ = kill_process(getpid(), Signal::WINCH);
        // Half an escape sequence or a terminal that is gone can keep the read from ending.
        let _ = self.alive.recv_timeout(Duration::from_millis(500));
    }
}

/// crossterm knows no OSC replies. It reports `ESC ] 11;rgb:… ESC \` as Alt+], letters and Alt+\.
#[derive(Default)]
struct Decoder {
    reply: Option<String>,
}

impl Decoder {
    fn decode(&mut self, event: Event, mut emit: impl FnMut(Input)) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.key(key, emit),
            Event::Paste(text) => emit(Input::Paste(text)),
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollUp => emit(Input::Wheel(-1)),
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollDown => {
                emit(Input::Wheel(1))
            }
            Event::Resize(..) => emit(Input::Resize),
            _ => {}
        }
    }

    fn key(&mut self, key: KeyEvent, mut emit: impl FnMut(Input)) {
        const START: &str = "11;rgb";
        match (self.reply.take(), key.code, key.modifiers) {
            (_, KeyCode::Char(']'), KeyModifiers::ALT) => self.reply = Some(String::new()),
            (Some(reply), KeyCode::Char('\\'), KeyModifiers::ALT)
            | (Some(reply), KeyCode::Char('g'), KeyModifiers::CONTROL) => {
                background(&reply).map(Input::Background).into_iter().for_each(emit);
            }
            (Some(mut reply), KeyCode::Char(c), KeyModifiers::NONE | KeyModifiers::SHIFT) => {
                reply.push(c);
                if START.starts_with(&reply) || reply.starts_with(START) {
                    self.reply = Some(reply);
                } else {
                    reply.chars().for_each(|c| emit(Input::Key(KeyCode::Char(c).into())));
                }
            }
            _ => emit(Input::Key(key)),
        }
    }
}

/// Each channel has one to four hex digits.
fn background(reply: &str) -> Option<Background> {
    let mut channels = reply.split_once(':')?.1.split('/');
    let mut next = || u8::from_str_radix(channels.next()?.repeat(2).get(..2)?, 16).ok();
    Some(Background([next()?, next()?, next()?]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(middle: &str, end: KeyEvent) -> Vec<Input> {
        let start = KeyEvent::new(KeyCode::Char(']'), KeyModifiers::ALT);
        let keys =
            [start].into_iter().chain(middle.chars().map(|c| KeyCode::Char(c).into())).chain([end]);
        let (mut decoder, mut inputs) = (Decoder::default(), Vec::new());
        keys.for_each(|key| decoder.decode(Event::Key(key), |input| inputs.push(input)));
        inputs
    }

    #[test]
    fn the_background_is_read_with_either_terminator() {
        let st = KeyEvent::new(KeyCode::Char('\\'), KeyModifiers::ALT);
        let bell = KeyEvent::new(KeyCode::Char('g'), KeyModifiers::CONTROL);
        assert_eq!(
            decoded("11;rgb:fdfd/f6f6/e3e3", st),
            [Input::Background(Background([253, 246, 227]))]
        );
        assert_eq!(decoded("11;rgb:f/0/1c", bell), [Input::Background(Background([255, 0, 28]))]);
    }

    #[test]
    fn no_reply_from_a_terminal_panics_or_is_typed() {
        let (mut random, bell) =
            (fastrand::Rng::with_seed(3), KeyEvent::new(KeyCode::Char('g'), KeyModifiers::CONTROL));
        for _ in 0..3000 {
            let letters = (0..random.usize(..12))
                .filter_map(|_| random.choice([':', '/', '/', 'f', '0', 'é', '+']));
            let inputs = decoded(&format!("11;rgb{}", letters.collect::<String>()), bell);
            assert!(matches!(inputs[..], [] | [Input::Background(_)]));
        }
    }

    #[test]
    fn typing_after_a_real_alt_bracket_is_kept() {
        let key = |c| KeyEvent::from(KeyCode::Char(c));
        assert_eq!(decoded("1a", key('b')), ['1', 'a', 'b'].map(|c| Input::Key(key(c))));
    }

    #[test]
    fn no_key_is_lost_around_the_terminals_reply() {
        let mut random = fastrand::Rng::with_seed(4);
        let key = |c| KeyEvent::from(KeyCode::Char(c));
        let alt = |c| KeyEvent::new(KeyCode::Char(c), KeyModifiers::ALT);
        let others = [KeyCode::Enter.into(), KeyCode::Esc.into(), alt('\\'), alt('b')];
        let pool: Vec<_> = "11;rgb:f/]é".chars().map(key).chain(others).collect();
        let reply = [vec![alt(']')], "11;rgb:0/0/0".chars().map(key).collect(), vec![alt('\\')]];
        for _ in 0..2000 {
            let typed: Vec<_> = (0..10).filter_map(|_| random.choice(&pool).copied()).collect();
            let (before, after) = typed.split_at(random.usize(..=typed.len()));
            let (mut decoder, mut inputs) = (Decoder::default(), Vec::new());
            for key in [before, &reply.concat(), after].concat() {
                decoder.decode(Event::Key(key), |input| inputs.push(input));
            }
            assert_eq!(inputs.remove(before.len()), Input::Background(Background([0; 3])));
            assert!(inputs.into_iter().eq(typed.into_iter().map(Input::Key)));
        }
    }
}
