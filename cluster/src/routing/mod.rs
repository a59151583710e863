//! Finds a tenant's shard, and runs work in that shard from any node.
//!
//! Routing has two steps. The directory maps a tenant to a shard, and every node has a replica of the
//! directory. Then, if this node serves that shard, the work runs here. If not, the `remote` module sends it
//! to a node that does.
//!
//! A linearizable read of the directory would cost every API call a round trip, and would make every tenant
//! depend on the directory shard's majority. So a node first trusts its own copy of the directory, which may
//! be out of date. That is safe because of one invariant:
//!
//! **The directory is only a hint. A shard itself decides whether it serves a tenant.** Each shard stores a
//! `Placement` row for each of its tenants, and refuses any other tenant as `Misplaced`. A stale directory
//! can therefore cost a second lookup, but cannot make the wrong shard serve a tenant.

mod remote;

use std::sync::Arc;

use countersign_actors::{Journal as _, Shard};
use countersign_core::machine::{Command, Operation};
use countersign_core::model::CommandOutput;
use countersign_core::state::View;
use countersign_core::{Error, Result, TenantId};

use crate::replica::OpenReplica;
use crate::rpc::Rpc;
use crate::{DIRECTORY_SHARD, Node};

/// The result of [`Node::locate`].
pub enum Located<T> {
    /// This node serves the tenant, and the operation returned this value.
    Local(T),
    /// The tenant is in this shard, which other nodes serve. See [`Node::open_relay`].
    Remote(u32),
    NotFound,
}

impl Node {
    /// Finds a tenant's shard, and runs `operation` on it if this node serves that shard.
    ///
    /// `operation` must fail with `Misplaced` if the shard does not serve the tenant. It can then be run a
    /// second time.
    pub async fn locate<T, F: Future<Output = Result<T>>>(
        &self,
        tenant: TenantId,
        operation: impl Fn(Arc<Shard>) -> F,
    ) -> Result<Located<T>> {
        self.check_serving()?;
        let directory = self.directory_replica();
        let try_shard = async |shard| match self.serving_replica(shard) {
            Ok(replica) => operation(replica.shard.clone()).await.map(Located::Local),
            Err(error) if self.rpc.other_nodes().is_empty() => Err(error),
            Err(_) => Ok(Located::Remote(shard)),
        };

        // Searching the replicas keeps a fault in the directory from hiding the tenants on this node.
        let listed_shard = directory.as_ref().ok().and_then(|directory| listed_shard(directory, tenant));
        if let Some(shard) = listed_shard.or_else(|| self.find_in_local_replicas(tenant)) {
            match try_shard(shard).await {
                Err(error) if error.is_wrong_shard() => {}
                result => return result,
            }
        }

        // The tenant is new, has moved or does not exist. Only a linearizable read can tell which.
        let entry = directory?
            .shard
            .read_unchecked(TenantId::DEFAULT, |view| view.find_directory_entry_by_id(tenant))
            .await?;
        match entry {
            Some(entry) => try_shard(entry.shard).await,
            None => Ok(Located::NotFound),
        }
    }

    fn find_in_local_replicas(&self, tenant: TenantId) -> Option<u32> {
        self.open_replicas()
            .into_iter()
            .find(|replica| replica.shard.local_snapshot().view(tenant).serving_epoch().is_ok())
            .map(|replica| replica.group.shard())
    }

    /// Reads the directory of tenants linearizably.
    pub async fn read_directory<T>(&self, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        self.check_serving()?;
        self.directory_replica()?.shard.read_unchecked(TenantId::DEFAULT, read).await
    }

    /// Returns this node's replica of `shard` if it should serve API calls.
    ///
    /// A replica of the directory shard always should, as should every replica of a node without a socket.
    /// Any other replica has to be a voter, because a learner may still be far behind.
    pub(crate) fn serving_replica(&self, shard: u32) -> Result<Arc<OpenReplica>> {
        let replica = self.replica(shard)?;
        if shard == DIRECTORY_SHARD || self.quic.is_none() {
            return Ok(replica);
        }

        // A voter that was removed may never hear of its removal, and only notices that it is cut off. The
        // plan tells that apart from a voter that is cut off temporarily.
        let group = &replica.group;
        if group.is_voter() && (group.is_connected() || self.is_planned_voter(shard)) {
            return Ok(replica);
        }
        Err(Error::unavailable(format!("this node has no vote in shard {shard}")))
    }

    fn is_planned_voter(&self, shard: u32) -> bool {
        let Ok(plan) = self.local_plan() else { return false };
        plan.shards.get(shard as usize).is_some_and(|shard_plan| shard_plan.nodes.contains(&self.id()))
    }

    /// Commits one of the cluster's own operations on a tenant, in any shard. `epoch` is the placement epoch
    /// that the operation applies to.
    pub(crate) async fn execute(
        &self,
        shard: u32,
        tenant: TenantId,
        epoch: u64,
        operation: Operation,
    ) -> Result<CommandOutput> {
        self.commit(shard, Command::new(self.context.host.new_id(), tenant, epoch, operation)).await
    }

    /// Commits an operation on the tenant `default`. That tenant never moves, so its epoch is always 0.
    pub(crate) async fn execute_in_directory(&self, operation: Operation) -> Result<CommandOutput> {
        self.execute(DIRECTORY_SHARD, TenantId::DEFAULT, 0, operation).await
    }

    /// Commits a command in any shard.
    pub(crate) async fn commit(&self, shard: u32, command: Command) -> Result<CommandOutput> {
        let command = Arc::new(command);
        match self.serving_replica(shard) {
            Ok(replica) => replica.shard.commit(command).await,
            Err(_) => self.send_to_shard(shard, || Rpc::Execute { shard, command: command.clone() }).await,
        }
    }
}

/// Looks a tenant up in this node's copy of the directory, which may be out of date.
fn listed_shard(directory: &OpenReplica, tenant: TenantId) -> Option<u32> {
    if tenant == TenantId::DEFAULT {
        return Some(DIRECTORY_SHARD);
    }

    let entry = directory
        .shard
        .local_snapshot()
        .view(TenantId::DEFAULT)
        .find_directory_entry_by_id(tenant)
        .ok()??;
    Some(entry.shard)
}
