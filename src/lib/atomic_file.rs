//! Writes private files atomically: after a crash, a path holds either the old file or the new one.
//!
//! The content goes to a temporary file in the same directory, which is fsynced and then renamed.

use std::fs::{DirBuilder, File};
use std::io::{self, Write as _};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::Path;

use anyhow::{Context as _, Result};
use tempfile::NamedTempFile;

/// Atomically creates or replaces the file at `path`. Only its owner can read the new file.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut temp_file = create_temp(path)?;
    temp_file.write_all(bytes)?;
    commit(temp_file, path)
}

/// Creates a temporary file with mode 0600 beside `path`, to be filled and passed to [`commit`].
pub fn create_temp(path: &Path) -> Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().context("name a file")?;
    NamedTempFile::new_in(dir).with_context(|| format!("cannot write in {}", dir.display()))
}

/// Renames a temporary file to `path`, and makes both its content and the rename durable.
pub fn commit(temp_file: NamedTempFile, path: &Path) -> Result<()> {
    let dir = File::open(temp_file.path().parent().context("it is in no folder")?)?;
    temp_file.as_file().sync_all()?;
    temp_file.persist(path)?;
    dir.sync_all()?;
    Ok(())
}

/// Creates a directory and any missing parents with mode 0700. Existing ones keep their mode.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
