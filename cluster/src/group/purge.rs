//! Decides how much of the Raft log to keep.
//!
//! An entry may be purged once the store has flushed it, and never before. But a member that needs a purged
//! entry has to be sent a whole snapshot, so replicas keep more than that minimum:
//!
//! - A leader keeps the entries that any member still lacks, up to a limit. The limit stops a member that
//!   is down from filling the leader's disk.
//! - A follower keeps the entries since its previous flush, because it may become the leader.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver as _;
use tokio::time::sleep;

use super::Group;
use crate::raft::{AppliedState, Log};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// For a member that lags, a leader keeps between this many full flushes' worth of log and about twice that.
const RETAINED_FLUSHES: usize = 4;

/// The log indexes of past flushes, which are the points that the log is purged to.
#[derive(Default)]
struct FlushHistory {
    latest: Option<u64>,
    previous: Option<u64>,
    /// A leader purges up to this flush even if a member lacks the entries. At least the retained number of
    /// bytes has been appended since it became `next_cutoff`.
    cutoff: Option<u64>,
    next_cutoff: Option<u64>,
    /// How many bytes had been appended to the log when `next_cutoff` was chosen.
    appended_at_next_cutoff: u64,
}

impl FlushHistory {
    fn update(&mut self, latest_flush: u64, appended_bytes: u64, retained_bytes: u64) {
        if self.latest != Some(latest_flush) {
            self.previous = self.latest;
            self.latest = Some(latest_flush);
        }

        if appended_bytes - self.appended_at_next_cutoff >= retained_bytes {
            self.cutoff = self.next_cutoff;
            self.next_cutoff = Some(latest_flush);
            self.appended_at_next_cutoff = appended_bytes;
        }
    }
}

impl Group {
    /// Reports each flush of the store to Raft as a snapshot, and purges the log behind it.
    pub(super) async fn purge_log(&self, log: &Log, flush_bytes: usize) -> ! {
        let retained_bytes = (RETAINED_FLUSHES * flush_bytes) as u64;
        let mut flushes = FlushHistory::default();
        loop {
            sleep(CHECK_INTERVAL).await;
            let metrics = self.raft.metrics().borrow_watched().clone();

            let flushed = AppliedState::from_position(&self.store.snapshot().flushed.progress().position);
            if flushed.is_ok_and(|flushed| flushed.last_applied > metrics.snapshot) {
                let _ = self.raft.trigger().snapshot().await;
            }

            let Some(snapshot) = metrics.snapshot else { continue };
            flushes.update(snapshot.index, log.appended_bytes(), retained_bytes);

            // These indexes are `Option`s, in which `None` means "no entry" and sorts first. Only a leader
            // has replication metrics.
            let unneeded_through = match &metrics.replication {
                Some(matched_by_member) => {
                    let matched = matched_by_member.values().map(|log_id| log_id.map(|log_id| log_id.index));
                    let slowest_member = matched.min().flatten();
                    slowest_member.max(flushes.cutoff)
                }
                None => flushes.previous,
            };
            let Some(unneeded_through) = unneeded_through else { continue };

            let purge_through = unneeded_through.min(snapshot.index);
            if metrics.purged.is_none_or(|purged| purged.index < purge_through) {
                let _ = self.raft.trigger().purge_log(purge_through).await;
            }
        }
    }
}
