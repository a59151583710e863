//! Restoring a backup, offline, into an empty data folder.
//!
//! The rows go through the journal of a node that has no socket. The folder gets its stamp last, so
//! one that was only half restored can never be served.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use countersign_actors::Settings;
use countersign_cluster::Topology;
use countersign_core::identity::wire::PrincipalInfo;
use countersign_core::{Code, Name, Vault};

use super::archive::{Archive, Contents};
use crate::server::config::Config;
use crate::server::data_dir::Unstamped;

/// Gives what the backup held, and each tenant's principals. `progress` is told of each part.
pub async fn restore(
    config: &Config,
    path: &Path,
    progress: impl Fn(),
) -> Result<(Contents, Vec<(Name, Vec<PrincipalInfo>)>)> {
    let of_backup = || format!("the backup {}", path.display());
    let archive = Archive::open(path).with_context(of_backup)?;
    let new_key = archive.header.master_key.clone().filter(|_| !config.key_path().exists());
    let vault = Arc::new(match &new_key {
        Some(key) => Vault::new(key).with_context(of_backup)?,
        None if config.key_path().exists() => config.read_key()?,
        None => bail!(
            "{} does not hold its master key, and there is no {}: put the key there, or name it as key_file",
            of_backup(),
            config.key_path().display()
        ),
    });
    let contents = Contents::of(path, &vault).with_context(of_backup)?;

    let folder = Unstamped::claim(config)?;
    new_key
        .map_or(Ok(()), |key| crate::files::save(&config.key_path(), &key))
        .with_context(|| format!("the master key {}", config.key_path().display()))?;
    let topology = Topology { nodes: Default::default(), shards: contents.shards, ..config.topology.clone() };
    let silent = Settings { deliveries_enabled: false, ..Settings::new(String::new()) };
    let node =
        crate::server::start_node(&Config { quic: None, topology, ..config.clone() }, vault.clone(), silent)
            .await?;
    let parts = archive.parts(&vault).map(|part| {
        part.inspect(|_| progress()).map_err(|error| Code::Invalid.because(format!("{error:#}")))
    });
    let revived = node.restore(parts).await;
    node.stop().await;
    let revived = revived.with_context(|| {
        format!("the restore failed: empty {} before you try again", config.data_dir.display())
    })?;
    // Signatures of this very second are refused, and the node may be started at once.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    folder.stamp(config)?;
    Ok((contents, revived))
}
