//! What a node is started with.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_actors::{Environment, Keyring, Settings};
use countersign_core::model::NodeId;
use ipnet::IpNet;

use crate::Network;

pub struct NodeOptions {
    pub environment: Environment,
    /// If this is `None`, the node opens no QUIC socket, and can have neither a cluster nor peers.
    pub network: Option<Arc<dyn Network>>,
    pub keyring: Arc<Keyring>,
    pub settings: Settings,
    pub topology: Topology,
    /// The private networks in which a federation peer's address may be. Public addresses are always allowed.
    pub allow_networks: Vec<IpNet>,
}

/// The `[cluster]` section of a node's config.
///
/// It seeds the plan when the cluster forms. After that the plan decides which nodes belong to the cluster.
#[derive(Clone, Debug)]
pub struct Topology {
    /// This node's number.
    pub node: NodeId,
    /// The address of every node, including this one. It is empty for a lone node.
    pub nodes: BTreeMap<NodeId, String>,
    pub shards: usize,
    /// How many nodes vote in each shard.
    pub replicas: usize,
}

impl Topology {
    pub(crate) fn is_single_node(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The node that founds the cluster if no node has data. It is the one with the lowest number.
    pub(crate) fn founder(&self) -> NodeId {
        self.nodes.keys().next().copied().unwrap_or(self.node)
    }
}

impl Default for Topology {
    fn default() -> Self {
        Self { node: 1, nodes: BTreeMap::new(), shards: 1, replicas: 3 }
    }
}
