//! A node: its replicas, its link, and its work on behalf of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use countersign_actors::store::disk_fault;
use countersign_actors::{Environment, Journal as _, NodeContext, Settings};
use countersign_core::cluster::wire::{ClusterInfo, NodeInfo, ShardInfo};
use countersign_core::cluster::{NodeId, Plan};
use countersign_core::identity::count_tenants;
use countersign_core::{Code, Id, Refusal, Result, TenantId, Vault};
use futures_util::future::join_all;
use ipnet::IpNet;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::federation::{self, Links};
use crate::group::Standing;
use crate::link::{FrameStream, Link, Network};
use crate::nodes::{Ask, Nodes};
use crate::raft::Identity;
use crate::replica::{Replica, Running};

/// How long a node that is stopping, or is asked how the cluster stands, waits for the others.
const BRIEFLY: Duration = Duration::from_secs(1);

/// What a node's config says of the cluster.
#[derive(Clone, Debug)]
pub struct Topology {
    pub node: NodeId,
    /// Addresses by node, this one's too. Empty for a lone node.
    pub nodes: BTreeMap<NodeId, String>,
    pub shards: usize,
    pub replicas: usize,
}

impl Default for Topology {
    fn default() -> Self {
        Self { node: 1, nodes: BTreeMap::new(), shards: 1, replicas: 3 }
    }
}

pub struct NodeOptions {
    pub environment: Environment,
    /// Without one, no socket is opened.
    pub network: Option<Arc<dyn Network>>,
    pub vault: Arc<Vault>,
    pub settings: Settings,
    pub topology: Topology,
    /// Networks that peers may be in though they are not public.
    pub allow_networks: Vec<IpNet>,
}

pub struct Node {
    pub context: Arc<NodeContext>,
    pub(crate) topology: Topology,
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) link: Option<Arc<Link>>,
    pub(crate) replicas: RwLock<BTreeMap<u32, Arc<Replica>>>,
    /// Held while a replica is made or removed.
    pub(crate) rearranging: tokio::sync::Mutex<()>,
    /// Why the node does not serve, until it does and once it no longer does.
    pub(crate) closed: RwLock<Option<Refusal>>,
    /// Has the node look at the plan and the directory at once.
    pub(crate) news: Notify,
    pub(crate) relayed: (mpsc::Sender<FrameStream>, tokio::sync::Mutex<mpsc::Receiver<FrameStream>>),
    draining: watch::Sender<bool>,
    tasks: Mutex<JoinSet<()>>,
}

impl Node {
    /// Opens the node's files and its socket. It serves nothing until [`Node::form`] has returned.
    pub async fn start(setup: NodeOptions) -> Result<Arc<Self>> {
        let NodeOptions { environment, network, vault, settings, topology, allow_networks } = setup;
        let link = network.map(|network| Link::open(network, &vault, topology.node)).transpose();
        let link =
            link.map_err(|error| Code::Unavailable.because(format!("[quic] cannot listen on {error}")))?;
        let envoy = Arc::new(Links::new(link.clone(), allow_networks));
        let station = NodeContext::start(environment, envoy, vault, settings)
            .await
            .map_err(|error| Code::Unavailable.because(error.to_string()))?;
        let nodes = Arc::new(Nodes::new(topology.node, topology.nodes.clone(), link.clone()));

        let (files, mut replicas) = (station.disk.list().map_err(disk_fault)?, BTreeMap::new());
        let shard_of = |name: &String| {
            name.strip_prefix("shard-")?
                .split_once('.')
                .filter(|(_, kind)| !kind.contains('.'))?
                .0
                .parse()
                .ok()
        };
        for shard in files.iter().filter_map(shard_of).collect::<BTreeSet<u32>>() {
            replicas.extend(
                Replica::start(station.clone(), nodes.clone(), shard, None)
                    .await?
                    .map(|replica| (shard, replica)),
            );
        }
        let (relay, relayed) = mpsc::channel(64);
        let node = Arc::new(Self {
            context: station,
            topology,
            nodes,
            link,
            replicas: RwLock::new(replicas),
            rearranging: Default::default(),
            closed: RwLock::new(Some(Code::Unavailable.because("the node is starting: try again shortly"))),
            news: Notify::new(),
            relayed: (relay, relayed.into()),
            draining: watch::Sender::new(false),
            tasks: Mutex::default(),
        });
        if let Some(link) = node.link.clone() {
            federation::answer_for_tenants(&link, &node);
            node.tasks.lock().spawn(node.clone().accept(link));
        }
        node.tasks.lock().spawn(node.clone().reconcile());
        node.tasks.lock().spawn(node.clone().steward());
        Ok(node)
    }

    pub(crate) fn replica(&self, shard: u32) -> Result<Arc<Running>> {
        let replicas = self.replicas.read();
        replicas
            .get(&shard)
            .ok_or_else(|| Code::Unavailable.because(format!("this node has no replica of shard {shard}")))?
            .running()
    }

    pub(crate) fn running(&self) -> Vec<(u32, Arc<Running>)> {
        self.replicas
            .read()
            .iter()
            .filter_map(|(shard, replica)| Some((*shard, replica.running().ok()?)))
            .collect()
    }

    /// This node's replica of `shard`, which starts empty and in `history` if there is none.
    pub(crate) async fn join(&self, shard: u32, history: Id) -> Result<Arc<Running>> {
        let _alone = self.rearranging.lock().await;
        if self.replicas.read().get(&shard).is_none_or(|replica| replica.is_over()) {
            let new = Identity { history, member: u64::from_be_bytes(self.context.host.random()) };
            let started = Replica::start(self.context.clone(), self.nodes.clone(), shard, Some(new)).await?;
            self.replicas.write().extend(started.map(|replica| (shard, replica)));
            self.news.notify_waiters();
        }
        self.replica(shard)
    }

    /// The plan as far as this node has heard of it.
    pub(crate) fn plan(&self) -> Result<Plan> {
        Plan::load(self.replica(0)?.shard.peek().view(TenantId::DEFAULT))
    }

    /// The plan as it stands.
    pub(crate) async fn confirmed_plan(&self) -> Result<Plan> {
        self.replica(0)?.shard.read_unchecked(TenantId::DEFAULT, Plan::load).await
    }

    /// Refuses while the node is starting or stopping.
    pub fn check_serving(&self) -> Result<()> {
        self.closed.read().clone().map_or(Ok(()), Err)
    }

    /// Refuses if the last that this node heard is that it was removed.
    pub(crate) fn belongs(&self) -> Result<()> {
        if self.plan().is_ok_and(|plan| plan.former.contains_key(&self.nodes.me)) {
            return Code::Unavailable
                .refuse("this node has been removed from the cluster: stop it, or add it again");
        }
        Ok(())
    }

    /// Whether the node can serve, and has caught up enough to vote in each shard that it should.
    pub async fn check_ready(&self) -> Result<()> {
        self.check_serving()?;
        let plan = self.confirmed_plan().await;
        self.belongs()?;
        let plan = plan?;
        let own = (0..).zip(&plan.shards).filter(|(_, shard)| shard.nodes.contains(&self.nodes.me));
        let ready = own.map(async |(shard, _)| match &self.replica(shard)?.group {
            group if group.is_voter() => group.barrier().await,
            _ => Code::Unavailable.refuse(format!("this node is still catching up with shard {shard}")),
        });
        join_all(ready).await.into_iter().collect()
    }

    /// `GET /cluster`
    pub async fn describe(&self) -> Result<ClusterInfo> {
        let plan = self.confirmed_plan().await?;
        let (state, shards) = (self.replica(0)?.shard.peek(), plan.shards.len());
        let tenants =
            self.context.host.offload(move || count_tenants(state.view(TenantId::DEFAULT), shards)).await?;
        let nodes = join_all(plan.nodes.iter().map(async |(&id, address)| {
            let answered = if id == self.nodes.me {
                Ok(Ok(None))
            } else {
                timeout(BRIEFLY, self.nodes.call::<Option<Id>>(id, Ask::Hello)).await
            };
            let error = answered
                .map_or(Some("it does not answer".into()), |answer| answer.err().map(|fault| fault.message));
            NodeInfo {
                id,
                address: Some(address.clone()).filter(|address| !address.is_empty()),
                reachable: error.is_none(),
                error,
            }
        }));
        let shards = join_all((0..).zip(&plan.shards).zip(tenants).map(async |((id, shard), tenants)| {
            let standing = match self.voting(id) {
                Ok(running) => Some(running.group.look()),
                Err(_) => {
                    timeout(BRIEFLY, self.ask_any(id, || Ask::Standing { shard: id, confirmed: false }))
                        .await
                        .ok()
                        .and_then(Result::ok)
                }
            };
            let Standing { leader, term, voters, .. } = standing.unwrap_or_default();
            let sorted = |nodes: &mut dyn Iterator<Item = NodeId>| {
                nodes.collect::<BTreeSet<_>>().into_iter().collect()
            };
            let (members, planned) =
                (sorted(&mut voters.iter().map(|(_, node)| *node)), sorted(&mut shard.nodes.iter().copied()));
            ShardInfo { id, leader: leader.map(|(_, node)| node), term, members, planned, tenants }
        }));
        let (nodes, shards) = tokio::join!(nodes, shards);
        Ok(ClusterInfo { nodes, shards })
    }

    /// The first half of stopping: takes no new calls, ends streams and waits, and hands over each
    /// shard that it leads. Calls that are under way can still finish.
    pub async fn drain(&self) {
        *self.closed.write() =
            Some(Code::Unavailable.because("the node is stopping: try another, or try again shortly"));
        self.draining.send_replace(true);
        join_all(self.running().into_iter().map(|(_, running)| hand_over(running))).await;
    }

    /// Waits until the node has begun to stop.
    pub fn draining(&self) -> impl Future<Output = ()> + use<> {
        let mut draining = self.draining.subscribe();
        async move { drop(draining.wait_for(|draining| *draining).await) }
    }

    /// Flushes and closes everything.
    pub async fn stop(&self) {
        let _alone = self.rearranging.lock().await;
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        self.link.iter().for_each(|link| link.endpoint.close(0u32.into(), b"the node is stopping"));
        let replicas = std::mem::take(&mut *self.replicas.write());
        join_all(replicas.values().map(|replica| replica.stop())).await;
    }
}

async fn hand_over(running: Arc<Running>) {
    let (group, mut standing) = (&running.group, running.group.standing.subscribe());
    running.shard.dismiss();
    group.raft.runtime_config().elect(false);
    if let Some(heir) = crate::reconcile::heir(group, |_| true) {
        group.raft.trigger().transfer_leader(heir).await.ok();
        let succeeded = |now: &Standing| now.leader.is_some_and(|(leader, _)| leader != group.member);
        timeout(BRIEFLY, standing.wait_for(succeeded)).await.ok();
    }
}
