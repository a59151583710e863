//! Writes to standard output and standard error.
//!
//! Commands print through this module, which [escapes](super::escape) lines and JSON, so that text from
//! an agent cannot reach the terminal unescaped by mistake.

use std::fmt::Display;
use std::io::{ErrorKind, Write as _, stderr, stdout};

use anyhow::{Context as _, Result};

use super::escape::{escape_json, escape_text};
use super::exit::{BROKEN_PIPE, SilentExit};

/// Prints one escaped line on standard output.
pub fn print_line(line: impl Display) -> Result<()> {
    print_raw(escaped_line(line))
}

/// Prints each item as an escaped line on standard output.
pub fn print_lines(lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
    for line in lines {
        print_line(line)?;
    }
    Ok(())
}

/// Prints one escaped line on standard error. A failure is ignored, since there is nowhere to report it.
pub fn eprint_line(line: impl Display) {
    let _ = stderr().write_all(escaped_line(line).as_bytes());
}

/// Prints a JSON document as one line on standard output. Empty text prints nothing.
pub fn print_json(text: &str) -> Result<()> {
    match text.trim_end() {
        "" => Ok(()),
        text => print_raw(format!("{}\n", escape_json(text))),
    }
}

/// Writes bytes to standard output without escaping them.
pub fn print_raw(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(SilentExit(BROKEN_PIPE).into()),
        result => result.context("cannot write to standard output"),
    }
}

fn escaped_line(line: impl Display) -> String {
    format!("{}\n", escape_text(&line.to_string()))
}
