//! Lets a node's operator give a new invite to a tenant's owner who has lost their credentials.

use countersign_core::identity::find_listing;
use countersign_core::machine::{Command, Op, Reply};
use countersign_core::restore::Recover;
use countersign_core::{Id, Name, Result, TenantId};

use crate::Node;

impl Node {
    /// Creates an invite for an owner of the tenant `tenant_name`, and returns that owner's name.
    ///
    /// An invite code contains its tenant's id, so `make_invite` is called once that id is known. A retry
    /// should pass the same `command_id`.
    pub async fn recover(
        &self,
        command_id: Id,
        tenant_name: &Name,
        make_invite: impl FnOnce(TenantId) -> Recover,
    ) -> Result<Name> {
        let listing = self.read_directory(|view| find_listing(view, tenant_name)).await?;

        let op = Op::Recover(make_invite(listing.id));
        let command = Command { id: command_id, tenant: listing.id, epoch: listing.epoch, op };
        match self.commit(listing.shard, command).await? {
            Reply::Recovered { principal } => Ok(principal),
            other => other.unexpected(),
        }
    }
}
