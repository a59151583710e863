//! One shard's files on this node, and the task that keeps them open.
//!
//! Each replica has one thread, on which its commit queue, Raft, its log and the store's writer all run. A
//! write therefore changes threads only twice: from its HTTP thread to this one, and back. Only a leader with
//! followers fsyncs on another thread, so that it can replicate in the meantime.
//!
//! After a failed write or fsync, nothing in memory can be assumed to match the disk. So a replica never
//! repairs itself in place. It closes everything, and opens its files again as it would after a crash.
//!
//! ```text
//!          a fault
//!   Open ───────────► Closed      Open or Closed ───► Stopped, when the node stops, or when the
//!        ◄───────────                                 files are deleted or quarantined
//!       after a backoff
//! ```
//!
//! Reopening does not cure files that fail their integrity check. If the shard's other replicas have a
//! majority without this one, the replica *quarantines* its files by renaming them to `*.damaged`. The
//! leader then finds that this node has no replica, and adds an empty one as a new member.

mod open;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_actors::store::Store;
use countersign_actors::{Disk, Executor, NodeContext, disk_fault};
use countersign_core::{Error, Result};
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::open::OpenReplica;
use crate::group::GroupStatus;
use crate::raft::ReplicaIdentity;
use crate::rpc::{Rpc, RpcClient};

/// The delay before reopening doubles with each failure, between these limits.
const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// How long a replica that is stopping waits for its last flush.
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(20);

const QUARANTINE_SUFFIX: &str = ".damaged";

enum State {
    Open(Arc<OpenReplica>),
    /// Closed because of this error.
    Closed(Error),
    /// Closed permanently.
    Stopped,
}

pub(crate) struct Replica {
    shard: u32,
    state: watch::Sender<State>,
    stop_requested: watch::Sender<bool>,
    delete_on_stop: AtomicBool,
    context: Arc<NodeContext>,
    rpc: Arc<RpcClient>,
    executor: Arc<Executor>,
}

impl Replica {
    /// Opens a shard's files, and spawns the task that keeps them open. If the files were never written,
    /// this creates them with the identity `create_as`, or returns `None` if no identity is given.
    pub async fn start(
        context: Arc<NodeContext>,
        rpc: Arc<RpcClient>,
        shard: u32,
        create_as: Option<ReplicaIdentity>,
    ) -> Result<Option<Arc<Self>>> {
        let executor = Arc::new(context.host.new_executor(&format!("shard {shard}")).map_err(disk_fault)?);
        let opened = match OpenReplica::open(&context, &rpc, &executor, shard, create_as).await {
            Ok(Some(open)) => Ok(open),
            Ok(None) => return Ok(None),
            // Damaged files need not stop the node from starting, if other nodes may be able to rebuild them.
            Err(error) if error.is_integrity_fault() && !rpc.other_nodes().is_empty() => Err(error),
            Err(error) => return Err(error),
        };

        let state = match opened.clone() {
            Ok(open) => State::Open(open),
            Err(error) => State::Closed(error),
        };
        let replica = Arc::new(Self {
            shard,
            state: watch::Sender::new(state),
            stop_requested: watch::Sender::new(false),
            delete_on_stop: AtomicBool::new(false),
            context,
            rpc,
            executor,
        });
        replica.executor.spawn(replica.clone().supervise(opened));
        Ok(Some(replica))
    }

    /// Returns the open replica, or the reason why it is not open.
    pub fn get_open(&self) -> Result<Arc<OpenReplica>> {
        match &*self.state.borrow() {
            State::Open(open) => Ok(open.clone()),
            State::Closed(cause) => Err(closed_error(cause)),
            State::Stopped => {
                Err(Error::unavailable(format!("this node no longer serves shard {}", self.shard)))
            }
        }
    }

    pub fn is_stopped(&self) -> bool {
        matches!(*self.state.borrow(), State::Stopped)
    }

    /// Flushes the store, and closes the files.
    pub async fn stop(&self) {
        self.stop_requested.send_replace(true);
        let _ = self.state.subscribe().wait_for(|state| matches!(state, State::Stopped)).await;
    }

    /// Stops the replica, and deletes its files. Once started, both happen even if this future is dropped.
    pub async fn delete(&self) {
        self.delete_on_stop.store(true, Ordering::SeqCst);
        self.stop().await;
    }

    /// Runs the replica and reopens it after each fault, until it is stopped or quarantined.
    async fn supervise(self: Arc<Self>, mut opened: Result<Arc<OpenReplica>>) {
        let mut backoff = MIN_BACKOFF;
        loop {
            let started_at = Instant::now();
            let error = match opened {
                Ok(open) => self.run_and_close(open).await,
                Err(error) => error,
            };
            if self.is_stop_requested() {
                break;
            }
            self.state.send_replace(State::Closed(error.clone()));
            if error.is_unsupported() {
                self.context.host.abort(&format!("shard {}: {error}", self.shard));
                break;
            }
            tracing::error!(shard = self.shard, "the replica is closed, and will open again: {error}");

            let ran_for_long = started_at.elapsed() > MAX_BACKOFF;
            backoff = if ran_for_long { MIN_BACKOFF } else { MAX_BACKOFF.min(2 * backoff) };
            let should_reopen = tokio::select! {
                biased;
                () = self.wait_for_stop_request() => false,
                quarantined = self.quarantine_or_back_off(&error, backoff) => !quarantined,
            };
            if !should_reopen {
                break;
            }

            opened = self.reopen().await;
        }

        if self.delete_on_stop.load(Ordering::SeqCst) {
            self.delete_files();
        }
        self.state.send_replace(State::Stopped);
    }

    /// Runs the replica until it fails or is asked to stop, and then closes it. Returns the cause.
    async fn run_and_close(&self, open: Arc<OpenReplica>) -> Error {
        self.state.send_replace(State::Open(open.clone()));
        let cause = tokio::select! {
            biased;
            error = open.group.run(&open.log, self.context.settings.flush_bytes) => error,
            error = open.shard.run() => error,
            error = open.wait_for_repairable_damage() => error,
            () = self.wait_for_stop_request() => Error::unavailable("the node is stopping"),
        };

        self.state.send_replace(State::Closed(cause.clone()));
        open.shard.stop(closed_error(&cause));
        let _ = open.group.raft.shutdown().await;
        if self.is_stop_requested() {
            // The log already has every write. This flush only spares the next start from replaying it.
            let _ = timeout(FINAL_FLUSH_TIMEOUT, open.writer.flush()).await;
        }

        open.log.clone().close().await;
        open.group.store.clone().close().await;
        cause
    }

    async fn reopen(&self) -> Result<Arc<OpenReplica>> {
        let opened = OpenReplica::open(&self.context, &self.rpc, &self.executor, self.shard, None).await?;
        let open = opened.ok_or_else(|| disk_fault("its files are gone"))?;
        tracing::info!(shard = self.shard, "the replica is open again");
        Ok(open)
    }

    /// Returns whether the files were quarantined. If they were not, it returns after `backoff`.
    async fn quarantine_or_back_off(&self, error: &Error, backoff: Duration) -> bool {
        let quarantined = error.is_integrity_fault() && self.try_quarantine().await;
        sleep(if quarantined { Duration::ZERO } else { backoff }).await;
        quarantined
    }

    /// Renames the files, but only if the other replicas have a majority without this one.
    async fn try_quarantine(&self) -> bool {
        // This replica is closed, so a majority that confirms the status cannot include it.
        let queries = self.rpc.other_nodes().into_iter().map(|node| {
            self.rpc.send::<GroupStatus>(node, Rpc::GroupStatus { shard: self.shard, confirmed: true })
        });
        let others_have_majority = join_all(queries).await.iter().any(Result::is_ok);
        if !others_have_majority {
            return false;
        }

        tracing::warn!(
            shard = self.shard,
            "the replica steps out, to be rebuilt; its files are kept as *.damaged"
        );
        self.for_each_file(|disk, name| disk.rename(name, &format!("{name}{QUARANTINE_SUFFIX}"))).is_ok()
    }

    fn delete_files(&self) {
        match self.for_each_file(|disk, name| disk.remove(name)) {
            Ok(()) => tracing::info!(shard = self.shard, "this node no longer holds the shard"),
            Err(error) => tracing::warn!(shard = self.shard, "its files cannot be removed: {error}"),
        }
    }

    /// Visits the state file, and then the journal from its oldest segment. Whatever a crash leaves of them
    /// is either a complete replica or fails its integrity check, so Raft never sees a shortened log.
    fn for_each_file(&self, action: impl Fn(&dyn Disk, &str) -> io::Result<()>) -> io::Result<()> {
        let disk = &*self.context.storage.disk;
        let state_file = Store::file_name(self.shard);
        let mut names = disk.list()?;
        names.retain(|name| is_file_of_shard(name, self.shard) && !is_quarantined(name));
        names.sort_by_key(|name| (*name != state_file, name.clone()));
        names.iter().try_for_each(|name| action(disk, name))
    }

    fn is_stop_requested(&self) -> bool {
        *self.stop_requested.borrow()
    }

    async fn wait_for_stop_request(&self) {
        let _ = self.stop_requested.subscribe().wait_for(|&requested| requested).await;
    }
}

/// The error that API calls get from a replica that closed because of `cause`.
fn closed_error(cause: &Error) -> Error {
    Error::unavailable(format!("{cause}; a write may or may not have happened"))
}

/// The shard that a file such as `shard-3.store` belongs to.
pub(crate) fn shard_of_file(name: &str) -> Option<u32> {
    name.strip_prefix("shard-")?.split_once('.')?.0.parse().ok()
}

fn is_file_of_shard(name: &str, shard: u32) -> bool {
    shard_of_file(name) == Some(shard)
}

pub(crate) fn is_quarantined(name: &str) -> bool {
    shard_of_file(name).is_some() && name.ends_with(QUARANTINE_SUFFIX)
}
