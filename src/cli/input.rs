//! Opens the file arguments of commands, where `-` means standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub fn open_file_or_stdin(path: &Path) -> io::Result<Box<dyn Read>> {
    if path == "-" { Ok(Box::new(io::stdin())) } else { Ok(Box::new(File::open(path)?)) }
}

/// Asks a question whose default answer is no. Returns `None` unless a person is at a terminal.
pub fn ask_yes_or_no(question: &str) -> io::Result<Option<bool>> {
    use std::io::IsTerminal as _;
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(None);
    }
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}
