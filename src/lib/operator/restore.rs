//! Restores a backup into an empty data directory, offline.
//!
//! The whole backup is verified first. Its rows are then written through the journal of a temporary node
//! that has no sockets. The directory gets its manifest last, so a partial restore can never be served.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use countersign_actors::{Keyring, Settings};
use countersign_cluster::{Node, Topology};
use countersign_core::api::PrincipalInfo;
use countersign_core::{Error, MasterKey, Name};
use futures_util::future::LocalBoxFuture;

use super::archive::{self, ArchiveReader, BackupSummary};
use crate::atomic_file;
use crate::server::config::Config;
use crate::server::data_dir::{RestoreTarget, load_keyring};
use crate::server::start_node;

pub struct RestoreReport {
    pub summary: BackupSummary,
    pub tenants: Vec<RestoredTenant>,
}

pub struct RestoredTenant {
    pub name: Name,
    pub principals: Vec<PrincipalInfo>,
}

/// Restores the backup at `path` into the data directory of `config`. `on_progress` is called for each part.
#[inline(never)]
pub fn restore<'a>(
    config: &'a Config,
    path: &'a Path,
    on_progress: &'a dyn Fn(),
) -> LocalBoxFuture<'a, Result<RestoreReport>> {
    Box::pin(async move {
        let describe_backup = || format!("the backup {}", path.display());
        let reader = ArchiveReader::open(path).with_context(describe_backup)?;

        // A master key that is already on disk takes precedence over the one in the backup.
        let key_path = config.master_key_path();
        let key_to_install = if key_path.exists() {
            None
        } else if let Some(master_key) = &reader.header.master_key {
            Some(master_key)
        } else {
            bail!(
                "{} does not hold its master key, and there is no {}: put the key there, or name it as key_file",
                describe_backup(),
                key_path.display()
            )
        };
        let keyring = Arc::new(match key_to_install {
            Some(master_key) => {
                Keyring::new(MasterKey::parse(master_key).with_context(describe_backup)?, Vec::new())
            }
            None => load_keyring(config)?,
        });
        if let Some(master_key) = &reader.header.master_key {
            let fingerprint = MasterKey::parse(master_key).with_context(describe_backup)?.fingerprint();
            ensure!(
                keyring.find(fingerprint).is_some(),
                "{} was made under another master key than {}, and holds that key: restore it without key_file \
             into an empty folder, or list its key in old_key_files",
                describe_backup(),
                key_path.display()
            );
        }
        let summary = archive::verify(path, &keyring).with_context(describe_backup)?;

        let target = RestoreTarget::open(config)?;
        if let Some(master_key) = key_to_install {
            atomic_file::write(&key_path, master_key)
                .with_context(|| format!("the master key {}", key_path.display()))?;
        }

        let node = start_offline_node(config, summary.shards, keyring.clone()).await?;
        let parts = reader.parts(&keyring).map(|part| {
            let part = part.map_err(|error| Error::invalid(format!("{error:#}")))?;
            on_progress();
            Ok(part)
        });
        let result = node.restore(parts).await;
        node.stop().await;
        let tenants = result.context("the restore failed")?;

        // A restored node rejects signatures that are dated up to the second of the restore. Waiting for the
        // next second lets the node be started and used at once.
        tokio::time::sleep(Duration::from_secs(1)).await;
        target.finish(config)?;

        let tenants =
            tenants.into_iter().map(|(name, principals)| RestoredTenant { name, principals }).collect();
        Ok(RestoreReport { summary, tenants })
    })
}

/// Starts a single node that does not listen.
async fn start_offline_node(config: &Config, shards: usize, keyring: Arc<Keyring>) -> Result<Arc<Node>> {
    let topology = Topology { nodes: Default::default(), shards, ..config.topology.clone() };
    let offline_config = Config { quic_listen: None, topology, ..config.clone() };
    start_node(&offline_config, keyring, Settings::new(String::new())).await
}
