//! Taking a backup. The file appears only once it has been read back whole.

use std::fs::File;
use std::io::Write as _;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use countersign_core::Id;
use tempfile::NamedTempFile;

use super::Order;
use super::archive::{Archive, Contents, Header};
use crate::server::config::Config;

/// Copies the running node or cluster that has `config`. `progress` is told of each chunk's size.
pub async fn back_up(config: &Config, path: &Path, progress: impl Fn(usize)) -> Result<Contents> {
    let replaceable = path
        .metadata()
        .map_or(true, |found| found.is_file() && (found.len() == 0 || Archive::open(path).is_ok()));
    ensure!(replaceable, "{} is there, and is no earlier backup: choose another name", path.display());
    let (vault, path) = (config.read_key()?, std::path::absolute(path)?);
    let folder = path.parent().context("name a file")?;
    let master_key = config.key_file.is_none().then(|| std::fs::read(config.key_path())).transpose()?;
    let header = Header { id: Id(rand::random()), master_key };

    let mut file =
        NamedTempFile::new_in(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    let mut frames = Order::BackUp(header.id).send(config, &vault).await?;
    header.write(&mut file)?;
    while let Some(chunk) = frames.chunk().await.context("the node was lost")? {
        file.write_all(&chunk)?;
        progress(chunk.len());
    }
    file.as_file().sync_all()?;
    let contents = Contents::of(file.path(), &vault).context("the backup was not kept")?;
    file.persist(&path)?;
    File::open(folder)?.sync_all()?;
    Ok(contents)
}
