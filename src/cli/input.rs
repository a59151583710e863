//! Opens the file arguments of commands, where `-` means standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub fn open_file_or_stdin(path: &Path) -> io::Result<Box<dyn Read>> {
    if path == "-" { Ok(Box::new(io::stdin())) } else { Ok(Box::new(File::open(path)?)) }
}
