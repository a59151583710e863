//! Finds out what all the nodes have in common, so that they can be changed one at a time.
//!
//! A new release may bring new commands, and a new config may bring a new master key. Neither can be relied
//! on before every node has it. So the leader of the directory shard asks all the nodes, and records in the
//! plan what they share. Every node follows the plan. A copy of the plan that is out of date only makes a
//! node keep to the older commands or key for longer.

use std::time::Duration;

use countersign_core::commands::cluster::PlanUpdate;
use countersign_core::machine::Operation;
use countersign_core::model::{ClusterPlan, NodeId};
use countersign_core::{Digest, Result};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::Node;
use crate::error::unavailable;
use crate::rpc::Rpc;

const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// What one node runs with. Sent by position, so the fields must keep their order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Capabilities {
    /// The newest version of the commands that it knows.
    version: u32,
    /// The fingerprint of its current master key.
    pub master_key: Digest,
}

impl Node {
    pub(crate) fn capabilities(&self) -> Capabilities {
        let master_key = self.context.keyring.current().fingerprint();
        Capabilities { version: self.context.settings.version, master_key }
    }

    pub(crate) async fn capabilities_of(&self, node: NodeId) -> Result<Capabilities> {
        if node == self.id() {
            return Ok(self.capabilities());
        }
        let response = timeout(REPORT_TIMEOUT, self.rpc.send(node, Rpc::Capabilities)).await;
        response.map_err(|_| unavailable(format!("node {node}: it does not answer")))?
    }

    /// Brings the plan up to date with what the nodes share. This fails unless every node responds.
    pub(crate) async fn agree(&self, plan: &ClusterPlan) -> Result<()> {
        let own = self.capabilities();
        if plan.version >= Some(own.version) && plan.master_key == Some(own.master_key) {
            return Ok(());
        }

        let all = try_join_all(plan.nodes.keys().map(|&node| self.capabilities_of(node))).await?;
        let version = all.iter().map(|node| node.version).fold(own.version, u32::min);
        let master_key = all.iter().all(|node| node.master_key == own.master_key).then_some(own.master_key);
        if plan.version >= Some(version) && master_key.is_none_or(|key| plan.master_key == Some(key)) {
            return Ok(());
        }

        self.execute_in_directory(Operation::UpdatePlan(PlanUpdate::Agree { version, master_key })).await?;
        self.follow_agreement(&self.local_plan()?);
        Ok(())
    }

    pub(crate) fn follow_agreement(&self, plan: &ClusterPlan) {
        if let Some(version) = plan.version {
            self.context.raise_cluster_version(version);
        }
        if let Some(fingerprint) = plan.master_key {
            self.context.keyring.set_agreed(fingerprint);
        }
    }
}
