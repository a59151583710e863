//! The other nodes of the cluster, and all that can be asked of one.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use countersign_actors::COMMIT_TIMEOUT;
use countersign_core::cluster::{MemberId, NodeId, Plan};
use countersign_core::machine::Command;
use countersign_core::state::Key;
use countersign_core::{Code, Id, Refusal, Result, TenantId};
use parking_lot::Mutex;
use quinn::Connection;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::link::{self, Connections, Dial, FrameStream, Keys, Link, down};
use crate::raft::RaftCall;

/// How long a node may be silent before its connection is given up.
const SILENCE: Duration = Duration::from_secs(3);

/// New variants go last. Each is answered with a `Result` of what its comment says.
#[derive(Serialize, Deserialize)]
pub(crate) enum Ask {
    /// Its history, if it has one.
    Hello,
    /// Its member of the shard, for which it makes an empty replica if it has none.
    Join {
        shard: u32,
    },
    /// A [`crate::group::Standing`]. If `confirmed`, only once it has heard from its majority.
    Standing {
        shard: u32,
        confirmed: bool,
    },
    Raft {
        shard: u32,
        member: MemberId,
        call: Box<RaftCall>,
    },
    /// Of the leader: the end of the entry that it made, and the answers.
    Commit {
        shard: u32,
        commands: Vec<Arc<Command>>,
    },
    /// Of the leader: the end of what a read must see.
    ReadIndex {
        shard: u32,
    },
    /// Of any voter: the command's reply.
    Execute {
        shard: u32,
        command: Arc<Command>,
    },
    /// Of any voter: a [`crate::route::Excerpt`] of a tenant's rows, from after `after` if given.
    Excerpt {
        shard: u32,
        tenant: TenantId,
        after: Option<Key>,
    },
    /// Of any voter: nothing, after which the pipe carries an API call.
    Relay {
        shard: u32,
    },
    /// Of any voter: what the tenant makes of the notes of the peer with this key.
    Notes {
        shard: u32,
        tenant: TenantId,
        key: countersign_core::identity::PublicKey,
        notes: bytes::Bytes,
    },
    /// Nothing, if it could lead the shard: it has caught up, also with the plan, and is neither starting
    /// nor stopping.
    Fit {
        shard: u32,
    },
    /// Of any voter: nothing, and then excerpts of one snapshot of the tenant, up to an empty one.
    Dump {
        shard: u32,
        tenant: TenantId,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub to: NodeId,
    pub history: Option<Id>,
    pub ask: Ask,
}

/// Relayed calls have a connection of their own, so that however many streams and bytes tenants
/// leave waiting in it, Raft's messages still pass.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cargo {
    Own,
    Relayed,
}

pub(crate) struct Nodes {
    pub me: NodeId,
    /// Set by this node's first replica.
    pub history: OnceLock<Id>,
    link: Option<Arc<Link>>,
    configured: BTreeMap<NodeId, String>,
    planned: Mutex<BTreeMap<NodeId, String>>,
    connections: Connections<(NodeId, Cargo)>,
}

pub(crate) fn another_key() -> Refusal {
    Code::Unauthenticated
        .because("it has another master key: every node of a cluster needs the same key_file")
}

pub(crate) fn another_history() -> Refusal {
    Code::Conflict.because(
        "it holds another history, and histories are never merged: keep the nodes that have the right one \
         (after a restore, only the restored node), and start every other with an empty data_dir",
    )
}

impl Nodes {
    pub fn new(me: NodeId, configured: BTreeMap<NodeId, String>, link: Option<Arc<Link>>) -> Self {
        Self {
            me,
            history: OnceLock::new(),
            link,
            configured,
            planned: Mutex::default(),
            connections: Connections::new(),
        }
    }

    pub fn learn(&self, plan: &Plan) {
        let addresses = plan.former.iter().chain(&plan.nodes).filter(|(_, address)| !address.is_empty());
        self.planned.lock().extend(addresses.map(|(node, address)| (*node, address.clone())));
    }

    /// Every other node that this one has an address of.
    pub fn others(&self) -> Vec<NodeId> {
        let all: std::collections::BTreeSet<_> =
            self.configured.keys().chain(self.planned.lock().keys()).copied().collect();
        all.into_iter().filter(|&node| node != self.me).collect()
    }

    async fn connection(&self, to: NodeId, cargo: Cargo) -> Result<Connection> {
        let link = self.link.clone().ok_or_else(|| down("this node has no [quic] listen"))?;
        let connect = || {
            let mut addresses: Vec<_> =
                self.planned.lock().get(&to).into_iter().chain(self.configured.get(&to)).cloned().collect();
            addresses.dedup();
            let key = link.keys.cluster.clone();
            let dial = Dial {
                protocol: link::CLUSTER,
                server_name: Keys::CLUSTER_NAME.into(),
                key,
                patience: SILENCE,
            };
            async move {
                let greet = async |connection: Connection, key| {
                    if key != dial.key.public() {
                        return Err(another_key());
                    }
                    open(&connection, &Envelope { to, history: None, ask: Ask::Hello })
                        .await?
                        .conclude::<Result<Option<Id>>>()
                        .await?
                        .map(drop)
                };
                link.connect(&dial, &addresses, |_| Ok(()), greet).await
            }
        };
        self.connections.get((to, cargo), connect).await
    }

    /// Asks `to`, and gives the pipe that the answer will come by.
    pub async fn open(&self, to: NodeId, ask: Ask) -> Result<FrameStream> {
        let cargo = if matches!(ask, Ask::Relay { .. }) { Cargo::Relayed } else { Cargo::Own };
        let opened = async {
            open(
                &self.connection(to, cargo).await?,
                &Envelope { to, history: self.history.get().copied(), ask },
            )
            .await
        };
        opened.await.map_err(|fault| of_node(to, fault))
    }

    /// The outer `Err` is the link's, and the inner one the node's answer.
    pub async fn try_call<T: DeserializeOwned>(&self, to: NodeId, ask: Ask) -> Result<Result<T>> {
        let called = async { self.open(to, ask).await?.conclude().await.map_err(|fault| of_node(to, fault)) };
        tokio::time::timeout(COMMIT_TIMEOUT, called)
            .await
            .unwrap_or_else(|_| Err(of_node(to, down("it does not answer"))))
    }

    pub async fn call<T: DeserializeOwned>(&self, to: NodeId, ask: Ask) -> Result<T> {
        self.try_call(to, ask).await?.map_err(|fault| of_node(to, fault))
    }
}

fn of_node(node: NodeId, fault: Refusal) -> Refusal {
    Refusal { message: format!("node {node}: {fault}"), ..fault }
}

async fn open(connection: &Connection, envelope: &Envelope) -> Result<FrameStream> {
    let mut pipe = FrameStream::from(connection.open_bi().await.map_err(link::lost)?);
    pipe.send(envelope).await?;
    Ok(pipe)
}
