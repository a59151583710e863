//! Waits for a cluster to recover from its faults.

use std::cell::Cell;

use anyhow::Result;
use countersign_core::api::{ClusterInfo, TenantList};

use super::{Client, Credential};
use crate::random::sleep_ms;

/// Waits until the shards match the cluster's plan, no tenant is moving, and every node is ready.
///
/// This has no timeout. It keeps `waiting_for` up to date, so that the caller's timeout can say what is stuck.
pub(crate) async fn wait_until_settled(client: &Client, waiting_for: &Cell<&'static str>) -> Result<()> {
    let operator = Credential::operator();

    waiting_for.set("each shard to have a leader and its planned members");
    loop {
        let cluster: ClusterInfo = client.read(&operator, "/cluster").await?.parse()?;
        if cluster.shards.iter().all(|shard| shard.leader.is_some() && shard.members == shard.planned) {
            break;
        }
        poll_delay().await;
    }

    waiting_for.set("every move to end");
    loop {
        let list: TenantList = client.read(&operator, "/tenants").await?.parse()?;
        if list.tenants.iter().all(|tenant| tenant.moving_to.is_none()) {
            break;
        }
        poll_delay().await;
    }

    waiting_for.set("every node to be ready");
    for node in client.nodes() {
        while !client.is_ready(node).await {
            poll_delay().await;
        }
    }
    Ok(())
}

pub(super) async fn poll_delay() {
    sleep_ms(200..400).await;
}
