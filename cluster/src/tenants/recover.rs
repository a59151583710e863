//! Lets a node's operator give a new invite to a tenant's owner who has lost their credentials.

use countersign_core::commands::restore::Recover;
use countersign_core::machine::{Command, Operation};
use countersign_core::model::CommandOutput;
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
        let entry = self.read_directory(|view| view.directory_entry(tenant_name)).await?;

        let operation = Operation::Recover(make_invite(entry.id));
        let command = Command::new(command_id, entry.id, entry.placement_epoch, operation);
        match self.commit(entry.shard, command).await? {
            CommandOutput::Recovered { principal } => Ok(principal),
            other => Err(other.unexpected()),
        }
    }
}
