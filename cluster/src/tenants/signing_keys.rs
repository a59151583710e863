//! Rotates tenants' signing keys for the operator, and copies each rotated key to the directory.
//!
//! A rotation commits in the tenant's shard, and leaves a mark in the tenant's counters. The leader of that
//! shard then copies the key to the directory, where every node finds it for a peer's handshake, and removes
//! the mark. The mark is stored with the tenant, so the work survives a crash, an election and a move.

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::Journal as _;
use countersign_core::base::encoding::decode;
use countersign_core::base::{PublicKey, SecretKey};
use countersign_core::commands::tenant::OperatorKeyRotation;
use countersign_core::machine::{Command, Maintenance, Operation};
use countersign_core::model::{CommandOutput, DirectoryEntry, Placement, Tenant};
use countersign_core::state::table;
use countersign_core::{Id, Name, Result, TenantId};
use futures_util::{StreamExt as _, stream};
use tokio::time::sleep;

use crate::Node;
use crate::replica::OpenReplica;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long to wait before retrying the keys that could not be copied.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How many keys are copied at the same time.
const CONCURRENCY: usize = 64;

/// A tenant's key after a rotation.
pub struct NewSigningKey {
    pub public_key: PublicKey,
    /// The peers that must pin it.
    pub peers: Vec<Name>,
}

impl Node {
    /// Gives a tenant a new key on the authority of the master key. A retry should pass the same `command_id`.
    pub async fn rotate_signing_key(
        &self,
        command_id: Id,
        entry: &DirectoryEntry,
        leaked: bool,
    ) -> Result<NewSigningKey> {
        let rotation = OperatorKeyRotation { seed: SecretKey(self.context.host.random()), leaked };
        let operation = Operation::RotateKey(rotation);
        let command = Command::new(command_id, entry.id, entry.placement_epoch, operation);
        match self.commit(entry.shard, command).await? {
            CommandOutput::KeyRotated { public_key, peers } => Ok(NewSigningKey { public_key, peers }),
            other => Err(other.unexpected()),
        }
    }

    /// Returns the names of the peers of a tenant in any shard.
    pub async fn peers_of(&self, entry: &DirectoryEntry) -> Result<Vec<Name>> {
        // The tenant's record is the row that follows its placement.
        let after = table::PLACEMENT.key(entry.id, &());
        let page = self.read_tenant_page(entry.shard, entry.id, Some(after)).await?;
        match page.rows.first() {
            Some((key, value)) if *key == table::TENANT.key(entry.id, &()) => {
                Ok(decode::<Tenant>(value)?.peers)
            }
            _ => Err(Placement::not_served_here()),
        }
    }

    /// Copies the rotated keys of the shards that this node leads to the directory, until the node stops.
    pub(crate) async fn publish_signing_keys(self: Arc<Self>) {
        loop {
            let mut jobs = Vec::new();
            for replica in self.open_replicas() {
                if replica.group.leads() {
                    for tenant in replica.shard.tenants_with_unpublished_key() {
                        jobs.push(self.publish_signing_key(replica.clone(), tenant));
                    }
                }
            }

            let results: Vec<_> = stream::iter(jobs).buffer_unordered(CONCURRENCY).collect().await;
            if let Some(error) = results.into_iter().find_map(Result::err) {
                tracing::warn!("peers cannot see a rotated signing key yet: {error}");
                sleep(RETRY_DELAY).await;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn publish_signing_key(&self, replica: Arc<OpenReplica>, tenant: TenantId) -> Result<()> {
        let (epoch, record) =
            replica.shard.read(tenant, |view| Ok((view.serving_epoch()?, view.tenant()?))).await?;
        let generation = record.key_generation();

        let update = Maintenance::UpdateDirectoryKey { tenant, generation, seed: record.signing_key };
        self.maintain_directory(update).await?;

        let mark = Operation::Maintenance(Maintenance::MarkKeyPublished { generation });
        self.execute(replica.group.shard(), tenant, epoch, mark).await?;
        Ok(())
    }
}
