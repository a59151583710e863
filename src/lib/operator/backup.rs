//! Takes a backup from a running node, and checks one offline.
//!
//! The backup is written to `FILE.incomplete`, and gets its name only after it has been read back and
//! verified. Unless the config sets `key_file`, the backup contains the master key. A backup that leaves out
//! a damaged tenant is saved under another name, so that it cannot replace a complete one.

use std::fs::{self, File};
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use countersign_core::Id;
use futures_util::future::LocalBoxFuture;
use tempfile::{NamedTempFile, TempPath};

use super::OperatorRequest;
use super::archive::{self, ArchiveReader, BackupSummary, Header};
use crate::atomic_file;
use crate::server::config::Config;
use crate::server::data_dir::load_keyring;

pub struct SavedBackup {
    /// Where the backup was saved. This differs from the requested path if a tenant was left out.
    pub path: PathBuf,
    pub summary: BackupSummary,
}

/// Backs up the running node that uses `config`, or its whole cluster. `on_progress` is called with the
/// size of each chunk that is received.
#[inline(never)]
pub fn back_up<'a>(
    config: &'a Config,
    path: &'a Path,
    on_progress: &'a dyn Fn(usize),
) -> LocalBoxFuture<'a, Result<SavedBackup>> {
    Box::pin(async move {
        ensure!(
            is_safe_to_replace(path),
            "{} is there, and is no earlier backup: choose another name",
            path.display()
        );

        let keyring = load_keyring(config)?;
        let master_key = match config.key_file {
            Some(_) => None,
            None => Some(fs::read(config.master_key_path())?),
        };
        let backup_id = Id(rand::random());

        let mut temp_file = create_incomplete_file(path)?;
        let request = OperatorRequest::BackUp { id: backup_id, holds_master_key: master_key.is_some() };
        let mut response = request.send(config, keyring.current(), Vec::new()).await?;
        Header { backup_id, master_key }.write(&mut temp_file)?;
        while let Some(chunk) = response.chunk().await.context("the node was lost")? {
            temp_file.write_all(&chunk)?;
            on_progress(chunk.len());
        }
        let summary = archive::verify(temp_file.path(), &keyring).context("the backup was not kept")?;

        // A partial backup gets a name of its own, because the file at `path` may hold the last good copy of
        // a tenant that this backup leaves out.
        let path = if summary.damaged.is_empty() {
            path.to_owned()
        } else {
            path.with_added_extension(format!("partial-{}", &backup_id.to_string()[..8]))
        };
        atomic_file::commit(temp_file, &path)?;
        Ok(SavedBackup { path, summary })
    })
}

/// Reads every part of the backup at `path`. `config` is used only if the backup does not hold its master key.
pub fn verify_backup(config: &Config, path: &Path) -> Result<BackupSummary> {
    let verify = || archive::verify(path, &ArchiveReader::open(path)?.header.keyring(config)?);
    verify().with_context(|| format!("the backup {}", path.display()))
}

/// Creates `FILE.incomplete`, which is removed when it is dropped. One that a killed backup has left is replaced.
fn create_incomplete_file(path: &Path) -> Result<NamedTempFile> {
    let path = std::path::absolute(path)?.with_added_extension("incomplete");
    if let Ok(earlier) = File::open(&path) {
        ensure!(earlier.try_lock().is_ok(), "another backup is writing {}: wait for it", path.display());
        fs::remove_file(&path)?;
    }
    let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
    file.try_lock()?;
    Ok(NamedTempFile::from_parts(file, TempPath::try_from_path(path)?))
}

/// Whether `path` is missing, an empty file or an earlier backup.
fn is_safe_to_replace(path: &Path) -> bool {
    let Ok(metadata) = path.metadata() else { return true };
    metadata.is_file() && (metadata.len() == 0 || ArchiveReader::open(path).is_ok())
}
