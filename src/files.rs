//! Saving a file whole or not at all, and for its owner alone.

use std::fs::File;
use std::io::Write as _;
use std::path::Path;

use anyhow::{Context as _, Result};
use tempfile::NamedTempFile;

/// What will become the file `path`. Until then it has another name, and mode 0600.
pub fn draft_of(path: &Path) -> Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().context("name a file")?;
    NamedTempFile::new_in(folder).with_context(|| format!("cannot write in {}", folder.display()))
}

/// Gives a draft its name, so that a crash leaves the old file or the new one.
pub fn publish(draft: NamedTempFile, path: &Path) -> Result<()> {
    let folder = File::open(draft.path().parent().context("it is in no folder")?)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(folder.sync_all()?)
}

/// Writes a private file.
pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut draft = draft_of(path)?;
    draft.write_all(bytes)?;
    publish(draft, path)
}
