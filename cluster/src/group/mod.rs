//! One replica's part in its shard's Raft group. [`Group`] implements the [`Journal`] trait, through which
//! the actors write and read.
//!
//! Every replica serves API calls, whether or not it is the leader:
//!
//! - For a **write**, it sends the commands to the leader, which commits them and returns their answers.
//!   The replica then waits until it has applied that entry itself, because the response is rendered from
//!   its own state.
//! - For a **read**, it asks the leader how many entries are committed (Raft's *read index*). It waits
//!   until it has applied that many, and then reads its own state.
//!
//! # Invariants
//!
//! - Reads are linearizable without leases or clocks. The leader confirms with a majority that it still
//!   leads before it gives out a read index, so a leader that was replaced while it was paused cannot
//!   cause a stale read.
//! - Only the leader puts a timestamp on an entry.
//! - A write is retried until it succeeds or its deadline passes, so its commands can be committed more than
//!   once. The state machine recognises a repeated command, and returns the first answer.
//! - A write that times out may still be committed, and its error says so.
//!
//! Indexes start at 0, so "the first `n` entries" ends just before index `n`. This module passes such counts
//! around, which avoids a special case for an empty log.

mod progress;
mod purge;
mod read;
mod status;
mod write;

use std::sync::Arc;
use std::time::Duration;

use countersign_actors::store::Store;
use countersign_actors::{EncodedCommand, Host, Journal};
use countersign_core::model::{CommandOutput, MemberId};
use countersign_core::{Error, Result};
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use openraft::errors::RaftError;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use self::read::ReadState;
pub(crate) use self::status::{GroupStatus, Member};
use crate::raft::{FirstFault, Log, Raft, TypeConfig};
use crate::rpc::{Rpc, RpcClient};

/// How long to wait before retrying an operation that failed on the leader.
const RETRY_DELAY: Duration = Duration::from_millis(25);
/// A replica counts as cut off when it has not confirmed a read index for this long.
const CUT_OFF_AFTER: Duration = Duration::from_millis(3500);

/// The latest error of an operation that is being retried. It explains a timeout.
type LastError = Mutex<Option<Error>>;

pub(crate) struct Group {
    /// This replica's id in the group.
    pub member: MemberId,
    pub raft: Raft,
    pub store: Arc<Store>,
    /// Follows [`Group::current_status`] with a short delay. It is cheap to read, and can be waited on.
    pub status: watch::Sender<GroupStatus>,
    /// How many entries this replica has applied.
    applied_count: watch::Sender<u64>,
    reads: Mutex<ReadState>,
    read_queued: Notify,
    rpc: Arc<RpcClient>,
    host: Arc<dyn Host>,
    first_fault: FirstFault,
}

impl Group {
    pub fn new(
        raft: Raft,
        store: Arc<Store>,
        applied_count: watch::Sender<u64>,
        rpc: Arc<RpcClient>,
        host: Arc<dyn Host>,
        first_fault: FirstFault,
    ) -> Self {
        Self {
            member: *raft.node_id(),
            status: watch::Sender::new(GroupStatus::of(&raft)),
            raft,
            store,
            applied_count,
            reads: Mutex::default(),
            read_queued: Notify::new(),
            rpc,
            host,
            first_fault,
        }
    }

    pub fn shard(&self) -> u32 {
        self.store.shard
    }

    /// Runs the group's background work. Returns only when Raft has stopped, with the cause.
    pub async fn run(&self, log: &Log, flush_bytes: usize) -> Error {
        tokio::select! {
            biased;
            error = self.publish_status(log) => error,
            never = self.serve_reads() => never,
            never = self.probe_majority() => never,
            never = self.purge_log(log, flush_bytes) => never,
        }
    }

    /// Runs an operation on the leader, and retries until it succeeds. The caller must set a timeout.
    ///
    /// The operation is `run_locally` while this replica leads, and `make_rpc` while another does. An
    /// attempt is abandoned as soon as the leader changes.
    async fn run_on_leader<T, F>(
        &self,
        run_locally: impl Fn() -> F,
        make_rpc: impl Fn() -> Rpc,
        last_error: &LastError,
    ) -> T
    where
        T: DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        let mut status = self.status.subscribe();
        loop {
            let leader = status.borrow_and_update().leader;
            let attempt = async {
                let result = match leader {
                    Some(leader) if leader.id == self.member => run_locally().await,
                    Some(leader) => self.rpc.send(leader.node, make_rpc()).await,
                    None => std::future::pending().await,
                };
                if let Err(error) = &result {
                    *last_error.lock() = Some(error.clone());
                    sleep(RETRY_DELAY).await;
                }
                result
            };
            let leader_changed = status.wait_for(|status| status.leader != leader).map(drop);

            tokio::select! {
                biased;
                result = attempt => {
                    if let Ok(value) = result {
                        return value;
                    }
                }
                () = leader_changed => {}
            }
        }
    }

    /// Waits until this replica has applied the first `count` entries.
    async fn wait_until_applied(&self, count: u64) {
        let _ = self.applied_count.subscribe().wait_for(|&applied| applied >= count).await;
    }

    /// Explains why a read or a write timed out.
    fn timeout_error(&self, last_error: Option<Error>) -> Error {
        let cause = last_error.map_or(String::new(), |cause| format!(" ({cause})"));
        let message = if self.is_only_member() {
            format!("this node or its disk cannot keep up{cause}: try again")
        } else {
            format!(
                "this node cannot reach a majority of shard {}{cause}: try again, or try another node",
                self.shard()
            )
        };
        Error::unavailable(message)
    }

    /// Converts the error of a Raft operation that only a leader can perform.
    fn leader_error<E: std::error::Error>(&self, error: RaftError<TypeConfig, E>) -> Error {
        match error.fatal() {
            Some(fatal) => self.first_fault.explain_stop(fatal),
            None => Error::unavailable("the node that was taken for the leader is not"),
        }
    }
}

impl Journal for Group {
    fn commit(
        &self,
        commands: Vec<EncodedCommand>,
        deadline: Instant,
    ) -> BoxFuture<'_, Result<Vec<Result<CommandOutput>>>> {
        Box::pin(self.commit_and_apply(commands, deadline))
    }

    fn barrier(&self) -> BoxFuture<'_, Result<()>> {
        if self.is_always_current() {
            return Box::pin(std::future::ready(Ok(())));
        }

        Box::pin(async {
            self.read_index().await?;
            Ok(())
        })
    }

    /// With no other member, every write is acknowledged here. One confirmed read index shows that the log
    /// has been replayed.
    fn is_always_current(&self) -> bool {
        self.is_only_member() && self.last_confirmed().is_some()
    }

    fn leads(&self) -> bool {
        self.is_raft_leader() && self.is_connected()
    }

    fn is_connected(&self) -> bool {
        self.last_confirmed().is_some_and(|at| self.is_only_member() || at.elapsed() < CUT_OFF_AFTER)
    }
}
