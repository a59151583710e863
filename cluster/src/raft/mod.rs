//! What openraft needs of us: its types and timing, a log, a state machine and a network.

mod log;
mod machine;
mod network;
#[cfg(test)]
mod suite;

use std::sync::Arc;
use std::{fmt, io};

use countersign_actors::Batch;
use countersign_core::cluster::NodeId;
use countersign_core::machine::Answer;
use countersign_core::{Code, Refusal};
use openraft::type_config::alias;
use openraft::{Config, SnapshotPolicy};
use serde::{Deserialize, Serialize};

pub(crate) use self::log::{Identity, Log};
pub(crate) use machine::{Copy, Machine, Position};
pub(crate) use network::{Appended, Callers, RaftCall};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposed(pub Arc<Batch>);

impl fmt::Display for Proposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.0.commands.len())
    }
}

// Raft's own ids are member ids. What it keeps beside each is the node that the member is on.
openraft::declare_raft_types!(pub Types: D = Proposed, R = Vec<Answer>, Node = NodeId);

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Members = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

pub(crate) fn config() -> Arc<Config> {
    Arc::new(Config {
        // A follower first waits out the longer timeout as the leader's lease, so an election
        // starts 600 to 800 ms into a silence: eight missed heartbeats, and writes within a second.
        heartbeat_interval: 75,
        election_timeout_min: 200,
        election_timeout_max: 400,
        enable_pre_vote: Some(true),
        // A leader that resumed its term after a restart could read from before its last flush.
        enable_leader_restore: Some(false),
        // The store flushes by itself, and the group decides how much of the journal to keep.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    })
}

/// Keeps the first fault of a replica's files, which openraft would only hand back as text.
#[derive(Clone, Default)]
pub(crate) struct Faults(Arc<std::sync::OnceLock<Refusal>>);

impl Faults {
    pub fn note(&self, fault: Refusal) -> io::Error {
        self.0.get_or_init(|| fault.clone());
        io::Error::other(fault)
    }

    /// The first fault, or else `cause`.
    pub fn or(&self, cause: impl fmt::Display) -> Refusal {
        self.0
            .get()
            .cloned()
            .unwrap_or_else(|| Code::Unavailable.because(format!("the shard has stopped: {cause}")))
    }
}
