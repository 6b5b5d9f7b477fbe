//! Taking the terminal over, and giving it back on every way out.

mod input;
pub mod programs;

use std::{
    cell::RefCell,
    io::{self, Write},
    panic,
    rc::Rc,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crossterm::{clipboard::CopyToClipboard, queue, terminal as tty};
pub use input::Input;
use ratatui::{Frame, backend::CrosstermBackend};
use rustix::{
    process::{Signal, kill_current_process_group},
    termios::{LocalModes, tcgetattr},
};
use tokio::sync::mpsc::UnboundedSender;

/// The other screen, bracketed paste, and the keyboard protocol that tells Shift+Enter from Enter.
const ENTER: &str = "\x1b[?1049h\x1b[?2004h\x1b[>1u";
const LEAVE: &str = "\x1b[?2026l\x1b[<u\x1b[?2004l\x1b[0m\x1b[?1049l\x1b[?25h";
/// Buttons and the wheel only: reports of motion would wake an idle app.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";
const ASK_BACKGROUND: &str = "\x1b]11;?\x1b\\";

static TAKEN: AtomicBool = AtomicBool::new(false);

fn restore() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        // Either fails only when the terminal is gone.
        let _ = tty::disable_raw_mode();
        let _ = send([MOUSE_OFF, LEAVE].concat().as_bytes());
    }
}

fn send(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}

/// Collects a frame, so that it reaches the terminal in one write.
#[derive(Clone, Default)]
struct Pending(Rc<RefCell<Vec<u8>>>);

impl Write for Pending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Terminal {
    screen: ratatui::Terminal<CrosstermBackend<Pending>>,
    pending: Pending,
    inputs: UnboundedSender<Input>,
    /// `None` while another program has the terminal.
    reader: Option<input::Reader>,
    mouse: bool,
}

impl Terminal {
    pub fn open(inputs: UnboundedSender<Input>) -> io::Result<Self> {
        let (previous, ui) = (panic::take_hook(), thread::current().id());
        panic::set_hook(Box::new(move |info| {
            // A panic on the engine's threads only fails a request.
            if thread::current().id() == ui {
                restore();
            }
            previous(info);
        }));
        let pending = Pending::default();
        let screen = ratatui::Terminal::new(CrosstermBackend::new(pending.clone()))?;
        let mut terminal = Self { screen, pending, inputs, reader: None, mouse: false };
        terminal.take()?;
        // The answer arrives among the keys, so nothing waits for it and no early key is lost.
        // The Linux console would print the question.
        if std::env::var_os("TERM").is_none_or(|term| term != "linux") {
            terminal.pending.write_all(ASK_BACKGROUND.as_bytes())?;
        }
        Ok(terminal)
    }

    pub fn is_taken(&self) -> bool {
        self.reader.is_some()
    }

    /// Takes the terminal, whatever state another program left it in.
    pub fn take(&mut self) -> io::Result<()> {
        restore();
        tty::enable_raw_mode()?;
        TAKEN.store(true, Ordering::SeqCst);
        send(ENTER.as_bytes())?;
        self.mouse = false;
        self.reader.get_or_insert_with(|| input::Reader::start(self.inputs.clone()));
        self.forget_screen()
    }

    /// After SIGCONT. If something else stopped the app, the shell may have reset the terminal.
    pub fn recover(&mut self) -> io::Result<()> {
        let is_cooked = tcgetattr(io::stdin())?.local_modes.contains(LocalModes::ICANON);
        if is_cooked { self.take() } else { self.forget_screen() }
    }

    pub fn release(&mut self) {
        self.reader = None;
        restore();
    }

    /// Returns after `fg`, or at once where there is no job control.
    pub fn suspend(&mut self) -> io::Result<()> {
        self.release();
        kill_current_process_group(Signal::TSTP)?;
        self.take()
    }

    /// Makes the next frame draw every cell.
    pub fn forget_screen(&mut self) -> io::Result<()> {
        let size = self.screen.size()?;
        self.screen.resize(size.into())
    }

    /// Asks the terminal, by OSC 52, to put `text` on its clipboard. It never says whether it did.
    pub fn copy(&mut self, text: &str) -> io::Result<()> {
        queue!(self.pending, CopyToClipboard::to_clipboard_from(text))
    }

    pub fn draw(&mut self, mouse: bool, view: impl FnOnce(&mut Frame)) -> io::Result<()> {
        if !self.is_taken() {
            return Ok(());
        }
        if std::mem::replace(&mut self.mouse, mouse) != mouse {
            self.pending.write_all(if mouse { MOUSE_ON } else { MOUSE_OFF }.as_bytes())?;
        }
        queue!(self.pending, tty::BeginSynchronizedUpdate)?;
        self.screen.draw(view)?;
        queue!(self.pending, tty::EndSynchronizedUpdate)?;
        send(&self.pending.0.take())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.release();
    }
}
