//! Opens the file arguments of commands, where `-` means standard input, and asks questions at a terminal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal as _, Read};
use std::path::Path;

pub fn open_file_or_stdin(path: &Path) -> io::Result<Box<dyn Read>> {
    if path == "-" { Ok(Box::new(io::stdin())) } else { Ok(Box::new(File::open(path)?)) }
}

/// Asks a question whose default answer is no. Returns `None` unless a person is at a terminal.
pub fn ask_yes_or_no(question: &str) -> io::Result<Option<bool>> {
    if io::stdin().is_terminal() { ask(question, io::stdin().lock()) } else { Ok(None) }
}

/// Like [`ask_yes_or_no`], for a command that has read `path`, which may have used up standard input.
pub fn ask_after_reading(path: &Path, question: &str) -> io::Result<Option<bool>> {
    match File::open("/dev/tty") {
        Ok(terminal) if path == "-" => ask(question, BufReader::new(terminal)),
        _ => ask_yes_or_no(question),
    }
}

fn ask(question: &str, mut answers: impl BufRead) -> io::Result<Option<bool>> {
    if !io::stderr().is_terminal() {
        return Ok(None);
    }
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    answers.read_line(&mut answer)?;
    Ok(Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}
