//! Reads single keys, and lines, from the user's terminal.
//!
//! Input comes only from the terminal, because an agent could write to a pipe. Each piece of input
//! carries the time at which it was typed, so that a key cannot answer a question that came after it.

use std::fs::File;
use std::io::Read as _;
use std::time::Instant;

use anyhow::{Context as _, Result};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};
use tokio::sync::mpsc;

/// Puts the terminal in a mode that reports each key at once, and restores it when dropped.
pub struct Keyboard {
    terminal: File,
    line_mode: Termios,
    input: mpsc::UnboundedReceiver<Input>,
}

/// The bytes of one read from the terminal.
struct Input {
    bytes: Vec<u8>,
    typed_at: Instant,
}

impl Keyboard {
    pub fn open() -> Result<Self> {
        let terminal = File::open("/dev/tty").context("this command reads keys, so run it in a terminal")?;
        let line_mode = tcgetattr(&terminal)?;

        let (sender, input) = mpsc::unbounded_channel();
        let mut reader = terminal.try_clone()?;
        let keyboard = Self { terminal, line_mode, input };
        keyboard.enter_key_mode()?;

        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                if sender.send(Input { bytes: buffer[..length].to_vec(), typed_at: Instant::now() }).is_err()
                {
                    break;
                }
            }
        });
        Ok(keyboard)
    }

    /// Waits for a key that is pressed at or after `not_before`. Pasted text and escape sequences, such as
    /// those of the arrow keys, are ignored.
    pub async fn next_key(&mut self, not_before: Instant) -> Result<char> {
        loop {
            let Input { bytes, typed_at } = self.next_input().await?;
            if let [key] = bytes[..]
                && typed_at >= not_before
            {
                return Ok(key.into());
            }
        }
    }

    /// Reads one line, which the terminal shows and lets the user edit.
    pub async fn read_line(&mut self) -> Result<String> {
        tcsetattr(&self.terminal, OptionalActions::Now, &self.line_mode)?;
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            line.extend(self.next_input().await?.bytes);
        }
        self.enter_key_mode()?;
        Ok(String::from_utf8_lossy(&line).trim().to_owned())
    }

    async fn next_input(&mut self) -> Result<Input> {
        self.input.recv().await.context("the terminal has no more input")
    }

    fn enter_key_mode(&self) -> Result<()> {
        let mut key_mode = self.line_mode.clone();
        key_mode.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        key_mode.special_codes[SpecialCodeIndex::VMIN] = 1;
        key_mode.special_codes[SpecialCodeIndex::VTIME] = 0;
        Ok(tcsetattr(&self.terminal, OptionalActions::Now, &key_mode)?)
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = tcsetattr(&self.terminal, OptionalActions::Now, &self.line_mode);
    }
}
