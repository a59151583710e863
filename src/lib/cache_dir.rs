//! The directories in which the agents' commands keep small files between runs.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use tempfile::NamedTempFile;

use crate::atomic_file::create_private_dir;

/// One directory under `countersign` in the user's cache, whose files are deleted once they are old.
pub struct CacheDir {
    path: PathBuf,
    max_age: Duration,
}

impl CacheDir {
    /// Names the directory, which is not created until a file is.
    pub fn new(name: &str, max_age: Duration) -> Result<Self> {
        let cache = dirs::cache_dir().context("this account has no cache folder: set HOME")?;
        Ok(Self { path: cache.join("countersign").join(name), max_age })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Lists the directory. A directory that is missing or unreadable counts as empty.
    pub fn entries(&self) -> impl Iterator<Item = DirEntry> + use<> {
        fs::read_dir(&self.path).into_iter().flatten().filter_map(Result::ok)
    }

    /// Creates a file that has no name of its own until it is persisted, and deletes the expired files.
    pub fn create_file(&self) -> io::Result<NamedTempFile<File>> {
        self.delete_expired();
        create_private_dir(&self.path)?;
        NamedTempFile::new_in(&self.path)
    }

    fn delete_expired(&self) {
        for entry in self.entries() {
            let Ok(modified) = entry.metadata().and_then(|metadata| metadata.modified()) else { continue };
            if modified.elapsed().is_ok_and(|age| age > self.max_age) {
                // Another process may have deleted the file already.
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
