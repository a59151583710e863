//! Reads the file system, within bounds, and never changes it.

pub mod glob;
pub mod ignore;
pub mod resolve;
pub mod sensitive;
pub mod walk;

use std::fs::{self, File};
use std::io::{ErrorKind, Read as _};
use std::path::Path;

const MAX_TEXT_BYTES: u64 = 1 << 20;

/// The work that describing one call may do. A unit is about the cost of one folder entry.
pub struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Self(200_000)
    }
}

impl Budget {
    /// Returns whether `units` were left.
    pub fn spend(&mut self, units: usize) -> bool {
        self.0 = self.0.saturating_sub(units);
        self.0 > 0
    }
}

/// Reads a small text file. See [`read_bytes`].
pub fn read_text(path: &Path) -> Option<String> {
    read_bytes(path, MAX_TEXT_BYTES).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// A missing file reads as empty. Returns `None` if the file is unreadable, is over `limit`, or is
/// something like a pipe, which could block.
pub fn read_bytes(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let metadata = match fs::metadata(path) {
        Ok(metadata) => metadata,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Some(Vec::new());
        }
        Err(_) => return None,
    };
    if !metadata.is_file() || metadata.len() > limit {
        return (path == Path::new("/dev/null")).then(Vec::new);
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    File::open(path).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
