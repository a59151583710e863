//! Sends RPCs to the other nodes of the cluster, and keeps their addresses and connections.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use countersign_actors::COMMIT_TIMEOUT;
use countersign_core::model::{ClusterPlan, NodeId};
use countersign_core::{Error, Id, Result};
use parking_lot::Mutex;
use quinn::Connection;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{Envelope, Rpc};
use crate::error::{no_response, unavailable, wrong_master_key};
use crate::quic::{self, ClusterKey, ConnectOptions, ConnectionPool, FrameStream, QuicEndpoint};

/// How long a node may be silent before its connection is dropped.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// There are two connections to each node, so that the streams and bytes that tenants leave waiting cannot
/// use up the flow-control limits that Raft's messages need.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TrafficClass {
    /// Raft, and the cluster's other RPCs.
    Internal,
    /// API calls that are relayed for clients.
    Relayed,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Destination {
    node: NodeId,
    class: TrafficClass,
}

pub(crate) struct RpcClient {
    /// The id of the cluster that this node's data belongs to. The first replica to open sets it.
    pub cluster_id: OnceLock<Id>,
    own_node: NodeId,
    quic: Option<Arc<QuicEndpoint>>,
    configured_addresses: BTreeMap<NodeId, String>,
    planned_addresses: Mutex<BTreeMap<NodeId, String>>,
    connections: ConnectionPool<Destination>,
}

impl RpcClient {
    pub fn new(
        own_node: NodeId,
        configured_addresses: BTreeMap<NodeId, String>,
        quic: Option<Arc<QuicEndpoint>>,
    ) -> Self {
        Self {
            cluster_id: OnceLock::new(),
            own_node,
            quic,
            configured_addresses,
            planned_addresses: Mutex::default(),
            connections: ConnectionPool::new(),
        }
    }

    /// Remembers the addresses in the plan. Removed nodes are included, because a group may need their
    /// votes to commit their removal.
    pub fn learn_addresses(&self, plan: &ClusterPlan) {
        let mut known = self.planned_addresses.lock();
        for (node, address) in plan.removed_nodes.iter().chain(&plan.nodes) {
            if !address.is_empty() {
                known.insert(*node, address.clone());
            }
        }
    }

    /// Returns every other node whose address is known, in order of their numbers.
    pub fn other_nodes(&self) -> Vec<NodeId> {
        let mut nodes: BTreeSet<NodeId> = self.configured_addresses.keys().copied().collect();
        nodes.extend(self.planned_addresses.lock().keys());
        nodes.remove(&self.own_node);
        nodes.into_iter().collect()
    }

    /// Sends an RPC, and returns its response. An error's message starts with the node's number.
    pub async fn send<T: DeserializeOwned>(&self, to: NodeId, rpc: Rpc) -> Result<T> {
        let response = self.try_send(to, rpc).await?;
        response.map_err(|error| from_node(to, error))
    }

    /// Like [`Self::send`], but separates a failure to get a response (the outer `Err`) from an error that
    /// the node responded with (the inner one, which is returned unchanged).
    pub async fn try_send<T: DeserializeOwned>(&self, to: NodeId, rpc: Rpc) -> Result<Result<T>> {
        let exchange = async {
            let stream = self.open(to, rpc).await?;
            stream.receive_last().await.map_err(|error| from_node(to, error))
        };
        timeout(COMMIT_TIMEOUT, exchange).await.unwrap_or_else(|_| Err(from_node(to, no_response())))
    }

    /// Sends an RPC, and returns the stream on which its response will arrive.
    pub async fn open(&self, to: NodeId, rpc: Rpc) -> Result<FrameStream> {
        let class = match rpc {
            Rpc::Relay { .. } => TrafficClass::Relayed,
            _ => TrafficClass::Internal,
        };
        let connection = self.connection(to, class).await.map_err(|error| from_node(to, error))?;

        let envelope = Envelope { to, cluster_id: self.cluster_id.get().copied(), rpc };
        open_stream(&connection, &envelope).await.map_err(|error| from_node(to, error))
    }

    async fn connection(&self, node: NodeId, class: TrafficClass) -> Result<Connection> {
        let quic = self.quic.clone().ok_or_else(|| unavailable("this node has no [quic] listen"))?;
        let destination = Destination { node, class };
        self.connections.get_or_connect(destination, || connect(quic, node, self.addresses_of(node))).await
    }

    /// The plan and the config can disagree after a node has changed its address, so both are tried.
    fn addresses_of(&self, node: NodeId) -> Vec<String> {
        let mut addresses = Vec::new();
        addresses.extend(self.planned_addresses.lock().get(&node).cloned());
        addresses.extend(self.configured_addresses.get(&node).cloned());
        addresses.dedup();
        addresses
    }
}

/// Tries each trusted key in turn, because the other node may not have been given the new master key yet.
async fn connect(quic: Arc<QuicEndpoint>, node: NodeId, addresses: Vec<String>) -> Result<Connection> {
    let keys: Vec<_> = quic.keys.trusted_cluster_keys().collect();
    for key in keys {
        match connect_with_key(&quic, node, &addresses, key).await {
            Err(error) if error == wrong_master_key() => {}
            result => return result,
        }
    }
    Err(wrong_master_key())
}

async fn connect_with_key(
    quic: &QuicEndpoint,
    node: NodeId,
    addresses: &[String],
    key: &ClusterKey,
) -> Result<Connection> {
    let options = ConnectOptions {
        protocol: quic::CLUSTER_PROTOCOL,
        server_name: key.server_name.clone(),
        key: key.key.clone(),
        timeout: IDLE_TIMEOUT,
    };
    let allow_any_address = |_| Ok(());
    let verify = async |connection: Connection, remote_key| {
        if remote_key != options.key.public() {
            return Err(wrong_master_key());
        }

        // The address may now belong to another node of the cluster, which rejects this envelope.
        let hello = Envelope { to: node, cluster_id: None, rpc: Rpc::Hello };
        let response: Result<Option<Id>> = open_stream(&connection, &hello).await?.receive_last().await?;
        response?;
        Ok(())
    };
    quic.connect(&options, addresses, allow_any_address, verify).await
}

async fn open_stream(connection: &Connection, envelope: &Envelope) -> Result<FrameStream> {
    let mut stream = FrameStream::from(connection.open_bi().await.map_err(quic::connection_lost)?);
    stream.send(envelope).await?;
    Ok(stream)
}

fn from_node(node: NodeId, error: Error) -> Error {
    let message = format!("node {node}: {error}");
    error.with_message(message)
}
