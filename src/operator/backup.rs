//! Taking a backup. The file appears only once it has been read back whole.

use std::io::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use countersign_core::Id;

use super::Order;
use super::archive::{Archive, Contents, Header};
use crate::files;
use crate::server::config::Config;

/// Copies the running node or cluster that has `config`, and says to which file. `progress` is told of
/// each chunk's size.
pub async fn back_up(config: &Config, path: &Path, progress: impl Fn(usize)) -> Result<(PathBuf, Contents)> {
    let replaceable = path
        .metadata()
        .map_or(true, |found| found.is_file() && (found.len() == 0 || Archive::open(path).is_ok()));
    ensure!(replaceable, "{} is there, and is no earlier backup: choose another name", path.display());
    let vault = config.read_key()?;
    let master_key = config.key_file.is_none().then(|| std::fs::read(config.key_path())).transpose()?;
    let header = Header { id: Id(rand::random()), master_key };

    let mut file = files::draft_of(path)?;
    let mut frames = Order::BackUp(header.id).send(config, &vault).await?;
    header.write(&mut file)?;
    while let Some(chunk) = frames.chunk().await.context("the node was lost")? {
        file.write_all(&chunk)?;
        progress(chunk.len());
    }
    let contents = Contents::of(file.path(), &vault).context("the backup was not kept")?;
    // Any earlier backup may be the last good copy of a tenant that this one leaves out.
    let partial = || path.with_added_extension(format!("partial-{}", &header.id.to_string()[..8]));
    let path = if contents.damaged.is_empty() { path.to_owned() } else { partial() };
    files::publish(file, &path)?;
    Ok((path, contents))
}
