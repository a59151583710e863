//! All printing. Text passes through [`visible`] here, so no caller can forget that.

use std::fmt::Display;
use std::io::{ErrorKind, Write as _, stderr, stdout};

use anyhow::{Context as _, Result};

use super::exit::{CLOSED_PIPE, Exit};
use super::visible::{visible, visible_json};

/// One line on standard output.
pub fn say(line: impl Display) -> Result<()> {
    write(format!("{}\n", visible(&line.to_string())))
}

/// One line on standard error. If that is closed, there is nowhere left to say so.
pub fn note(line: impl Display) {
    let _ = stderr().write_all(format!("{}\n", visible(&line.to_string())).as_bytes());
}

/// A JSON document on standard output, if there is one.
pub fn json(text: &str) -> Result<()> {
    match text.trim_end() {
        "" => Ok(()),
        text => write(format!("{}\n", visible_json(text))),
    }
}

/// Bytes on standard output, exactly as given.
pub fn write(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Exit(CLOSED_PIPE).into()),
        written => written.context("cannot write to standard output"),
    }
}
