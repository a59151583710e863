//! Reads the final state that the checks compare the clients' observations with.

use anyhow::Result;
use countersign_core::Id;
use countersign_core::api::{ApprovalList, AuditList, Checkpoint, EntryLine, GrantList, TenantIdentity};
use countersign_core::model::NodeId;

use super::settle::poll_delay;
use super::{Client, Credential, Peer, Tenant};
use crate::history::{Markers, OperationRecord, RequestHistory, SubscriberHistory, TenantHistory};

/// What the clients of one tenant saw during a run.
#[derive(Default)]
pub(crate) struct Observations {
    pub requests: Vec<RequestHistory>,
    pub admin_operations: Vec<OperationRecord>,
    pub checkpoints: Vec<String>,
    pub subscribers: Vec<SubscriberHistory>,
}

impl Observations {
    /// Adds a checkpoint from every node, and the tenant's audit log, grants and public key.
    pub async fn into_history(
        self,
        client: &Client,
        tenant: &Tenant,
        markers: Markers,
    ) -> Result<TenantHistory> {
        let owner = &tenant.owner;

        let mut checkpoints = self.checkpoints;
        for node in client.nodes() {
            checkpoints.push(read_checkpoint(client, owner, node).await);
        }
        let log_size = Checkpoint::parse_unverified(checkpoints.last().map_or("", String::as_str))?.size;

        let audit_log = read_audit_log(client, owner, log_size).await?;
        let grants: GrantList = client.read(owner, "/grants").await?.parse()?;
        let identity: TenantIdentity = client.read(owner, "/identity").await?.parse()?;

        Ok(TenantHistory {
            name: tenant.name.clone(),
            public_key: identity.public_key,
            requests: self.requests,
            admin_operations: self.admin_operations,
            markers,
            subscribers: self.subscribers,
            checkpoints,
            audit_log,
            grants: grants.grants,
            grant_limits: tenant.grant_limits,
        })
    }
}

async fn read_checkpoint(client: &Client, owner: &Credential, node: NodeId) -> String {
    loop {
        let response = client.send_to(node, owner.get("/audit/checkpoint")).await;
        if response.status == 200 {
            return response.text;
        }
        poll_delay().await;
    }
}

/// Reads the first `size` entries of the log.
async fn read_audit_log(client: &Client, owner: &Credential, size: u64) -> Result<Vec<EntryLine>> {
    let mut entries = Vec::new();
    let mut next_index = Some(0);
    while let Some(from) = next_index {
        let path = format!("/audit?from={from}&limit=1000&size={size}");
        let page: AuditList = client.read(owner, &path).await?.parse()?;
        entries.extend(page.entries);
        next_index = page.next;
    }
    Ok(entries)
}

/// Waits until the peer has sent all its messages, and returns the ids of the requests that it mirrors.
pub(super) async fn mirrored_requests(client: &Client, peer: &Peer) -> Result<Vec<Id>> {
    let owner = Credential::operator_of(peer.node);
    while client.read(&owner, "/peers").await?.json["peers"][0]["backlog"] != 0 {
        poll_delay().await;
    }

    let list: ApprovalList = client.read(&owner, "/approvals?limit=200").await?.parse()?;
    Ok(list.requests.into_iter().filter_map(|mirror| mirror.origin).map(|origin| origin.id).collect())
}
