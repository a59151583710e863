//! [`Node`], which owns a node's replicas, its QUIC endpoint and its background tasks.
//!
//! The program takes a node through four steps:
//!
//! 1. [`Node::start`] opens the files and the socket. The node takes part in Raft, but refuses API calls.
//! 2. [`Node::bootstrap`] waits for the cluster to form. The node then serves.
//! 3. [`Node::drain`] refuses new API calls, and transfers leadership to other nodes.
//! 4. [`Node::stop`] closes everything.
//!
//! Other modules of this crate add the methods for their own subjects to `Node`.

mod bootstrap;
mod metrics;
mod options;
mod shutdown;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use countersign_actors::{NodeContext, disk_fault};
use countersign_core::model::{ClusterPlan, NodeId};
use countersign_core::{Error, Id, Result, TenantId};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;

pub use self::bootstrap::InitialCredentials;
pub use self::metrics::ReplicaMetrics;
pub use self::options::{NodeOptions, Topology};
use crate::federation::{self, QuicPeerTransport};
use crate::quic::{FrameStream, QuicEndpoint};
use crate::raft::ReplicaIdentity;
use crate::replica::{OpenReplica, Replica, is_quarantined, shard_of_file};
use crate::rpc::RpcClient;
use crate::{DIRECTORY_SHARD, listener};

/// How many relayed API calls may wait for [`Node::accept_relay`].
const RELAY_QUEUE_LENGTH: usize = 64;

pub struct Node {
    pub context: Arc<NodeContext>,
    pub(crate) topology: Topology,
    pub(crate) rpc: Arc<RpcClient>,
    /// `None` if the config has no `[quic]`.
    pub(crate) quic: Option<Arc<QuicEndpoint>>,
    /// This node's replicas, by shard.
    pub(crate) replicas: RwLock<BTreeMap<u32, Arc<Replica>>>,
    /// Held while a replica is being created or deleted, and while the node stops.
    pub(crate) replica_change_lock: tokio::sync::Mutex<()>,
    /// Held while a replica is being compacted, so that the disk needs room for only one copy.
    pub(crate) compaction_lock: tokio::sync::Mutex<()>,
    /// Makes the tasks that reconcile groups and tenants run now, without waiting for their interval.
    pub(crate) reconcile_now: Notify,
    /// The two ends of the queue of API calls that other nodes have relayed to this one.
    pub(crate) relay_sender: mpsc::Sender<FrameStream>,
    pub(crate) relay_receiver: tokio::sync::Mutex<mpsc::Receiver<FrameStream>>,
    /// The error that API calls get while the node is starting or stopping. `None` while it serves.
    not_serving: RwLock<Option<Error>>,
    draining: watch::Sender<bool>,
    tasks: Mutex<JoinSet<()>>,
}

impl Node {
    /// Opens the node's files and its socket. The node serves nothing until [`Node::bootstrap`] returns.
    pub async fn start(options: NodeOptions) -> Result<Arc<Self>> {
        let NodeOptions { environment, network, keyring, settings, topology, allow_networks } = options;

        let quic = network
            .map(|network| QuicEndpoint::bind(network, keyring.clone(), topology.node))
            .transpose()
            .map_err(|error| Error::unavailable(format!("[quic] cannot listen on {error}")))?;
        let peer_transport = Arc::new(QuicPeerTransport::new(quic.clone(), allow_networks));
        let context = NodeContext::start(environment, peer_transport, keyring, settings)
            .await
            .map_err(|error| Error::unavailable(error.to_string()))?;
        let rpc = Arc::new(RpcClient::new(topology.node, topology.nodes.clone(), quic.clone()));
        let replicas = start_stored_replicas(&context, &rpc).await?;

        let (relay_sender, relay_receiver) = mpsc::channel(RELAY_QUEUE_LENGTH);
        let starting = Error::unavailable("the node is starting: try again shortly");
        let node = Arc::new(Self {
            context,
            topology,
            rpc,
            quic,
            replicas: RwLock::new(replicas),
            replica_change_lock: Default::default(),
            compaction_lock: Default::default(),
            reconcile_now: Notify::new(),
            relay_sender,
            relay_receiver: relay_receiver.into(),
            not_serving: RwLock::new(Some(starting)),
            draining: watch::Sender::new(false),
            tasks: Mutex::default(),
        });
        if let Ok(plan) = node.local_plan() {
            node.follow_agreement(&plan);
        }
        node.spawn_tasks();
        Ok(node)
    }

    fn spawn_tasks(self: &Arc<Self>) {
        let mut tasks = self.tasks.lock();
        if let Some(quic) = &self.quic {
            federation::register_tenant_keys(quic, self);
            tasks.spawn(listener::accept_connections(self.clone(), quic.clone()));
        }
        tasks.spawn(self.clone().reconcile_groups());
        tasks.spawn(self.clone().reconcile_tenants());
        tasks.spawn(self.clone().publish_signing_keys());
        tasks.spawn(self.clone().compact_when_due());
    }

    /// This node's number in the cluster.
    pub(crate) fn id(&self) -> NodeId {
        self.topology.node
    }

    /// Returns this node's replica of `shard`. Fails if there is none, or if it is not open.
    pub(crate) fn replica(&self, shard: u32) -> Result<Arc<OpenReplica>> {
        match self.replicas.read().get(&shard) {
            Some(replica) => replica.get_open(),
            None => Err(Error::unavailable(format!("this node has no replica of shard {shard}"))),
        }
    }

    pub(crate) fn directory_replica(&self) -> Result<Arc<OpenReplica>> {
        self.replica(DIRECTORY_SHARD)
    }

    pub(crate) fn open_replicas(&self) -> Vec<Arc<OpenReplica>> {
        self.replicas.read().values().filter_map(|replica| replica.get_open().ok()).collect()
    }

    /// Returns this node's replica of `shard`. If there is none, or its files were quarantined, this first
    /// creates an empty replica with a new member id.
    pub(crate) async fn ensure_replica(&self, shard: u32, cluster_id: Id) -> Result<Arc<OpenReplica>> {
        let _guard = self.replica_change_lock.lock().await;

        let is_missing = self.replicas.read().get(&shard).is_none_or(|replica| replica.is_stopped());
        if is_missing {
            let member = u64::from_be_bytes(self.context.host.random());
            let identity = ReplicaIdentity { cluster_id, member, id_key: self.context.id_key()?.clone() };
            let started = Replica::start(self.context.clone(), self.rpc.clone(), shard, Some(identity));
            if let Some(replica) = started.await? {
                self.replicas.write().insert(shard, replica);
            }
            self.reconcile_now.notify_waiters();
        }
        self.replica(shard)
    }

    /// Reads the plan without contacting any other node. The result may be out of date.
    pub(crate) fn local_plan(&self) -> Result<ClusterPlan> {
        self.directory_replica()?.shard.local_snapshot().view(TenantId::DEFAULT).cluster_plan()
    }

    /// Reads the plan linearizably, which needs a majority of the directory shard.
    pub(crate) async fn confirmed_plan(&self) -> Result<ClusterPlan> {
        self.directory_replica()?.shard.read_unchecked(TenantId::DEFAULT, |view| view.cluster_plan()).await
    }
}

/// Starts a replica for each shard that has files in the data directory.
async fn start_stored_replicas(
    context: &Arc<NodeContext>,
    rpc: &Arc<RpcClient>,
) -> Result<BTreeMap<u32, Arc<Replica>>> {
    let mut file_names = context.storage.disk.list().map_err(disk_fault)?;
    file_names.retain(|name| !is_quarantined(name));
    let shards: BTreeSet<u32> = file_names.iter().filter_map(|name| shard_of_file(name)).collect();

    let mut replicas = BTreeMap::new();
    for shard in shards {
        if let Some(replica) = Replica::start(context.clone(), rpc.clone(), shard, None).await? {
            replicas.insert(shard, replica);
        }
    }
    Ok(replicas)
}
