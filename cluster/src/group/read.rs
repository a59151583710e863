//! Brings a replica up to date before a read, with Raft's read index protocol.
//!
//! Getting a read index costs a round trip to a majority, so reads share them. One round is in flight at a
//! time, and it serves all the reads that were queued before it began. A read never joins a round that is
//! already in flight, because that round's index could miss a write that finished just before the read.

use std::time::Duration;

use countersign_actors::{COMMIT_TIMEOUT, Journal as _};
use countersign_core::Result;
use openraft::LinearizerOption;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::{Group, LastError, RETRY_DELAY};
use crate::rpc::Rpc;

/// How often a replica without reads checks that it can still reach a majority.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct ReadState {
    /// The reads that wait for the next round.
    queued: Vec<oneshot::Sender<Result<u64>>>,
    /// When a round last succeeded.
    last_confirmed: Option<Instant>,
}

impl Group {
    /// Waits until this replica has applied every entry that was committed before now. Returns how many
    /// entries that is.
    pub async fn read_index(&self) -> Result<u64> {
        let (sender, receiver) = oneshot::channel();
        self.reads.lock().queued.push(sender);
        self.read_queued.notify_one();

        match timeout(COMMIT_TIMEOUT, receiver).await {
            Ok(Ok(result)) => result,
            _ => Err(self.timeout_error(None)),
        }
    }

    /// When this replica last confirmed with a majority that it was up to date.
    pub(super) fn last_confirmed(&self) -> Option<Instant> {
        self.reads.lock().last_confirmed
    }

    /// Runs one round after another, for as long as reads are queued.
    pub(super) async fn serve_reads(&self) -> ! {
        loop {
            self.read_queued.notified().await;
            let waiters = std::mem::take(&mut self.reads.lock().queued);
            if waiters.is_empty() {
                continue;
            }

            // The round times out slightly before its reads do, so that they get an error with the cause.
            let last_error = LastError::default();
            let result = timeout(COMMIT_TIMEOUT - RETRY_DELAY, self.run_round(&last_error))
                .await
                .map_err(|_| self.timeout_error(last_error.lock().take()));

            for waiter in waiters {
                let _ = waiter.send(result.clone());
            }
        }
    }

    async fn run_round(&self, last_error: &LastError) -> u64 {
        let run_locally = || self.read_index_as_leader();
        let make_rpc = || Rpc::ReadIndex { shard: self.shard() };
        let entry_count = self.run_on_leader(run_locally, make_rpc, last_error).await;

        self.wait_until_applied(entry_count).await;
        self.reads.lock().last_confirmed = Some(Instant::now());
        entry_count
    }

    async fn read_index_as_leader(&self) -> Result<u64> {
        // A duration of zero rules out the leader's lease, so a majority has to respond each time.
        let options = LinearizerOption::new(Some(Duration::ZERO), true);
        match self.raft.ensure_linearizable(options).await {
            Ok(read_log_id) => Ok(read_log_id.index() + 1),
            Err(error) => Err(self.leader_error(error)),
        }
    }

    /// Runs a round whenever there has been none for a while, so that an idle replica also knows whether it
    /// is connected.
    pub(super) async fn probe_majority(&self) -> ! {
        loop {
            if self.last_confirmed().is_none_or(|at| at.elapsed() >= PROBE_INTERVAL) {
                let _ = self.barrier().await;
            }
            sleep(PROBE_INTERVAL).await;
        }
    }
}
