//! The sweeper's command. It records the deadlines that have passed, and prunes what is no longer needed.
//!
//! Each part handles one bounded chunk, so a long job becomes many commands, with other tenants' commands
//! in between.

use minicbor::{Decode, Encode};

use super::approval::{history, indexes, transitions};
use super::deadlines::{self, Deadline};
use super::grant;
use super::identity::{invite, prune_nonces};
use super::outbox::{peers, webhooks};
use crate::base::time::HOUR;
use crate::model::{CommandOutput, Request, StoredResult};
use crate::state::{Txn, table};
use crate::{Result, Timestamp};

/// How many deadlines, and how many requests past `retain`, one sweep handles.
const RECORD_CHUNK: usize = 256;
/// How many nonces, and how many command results, one sweep prunes.
const PRUNE_CHUNK: usize = 2048;
/// The fewest seconds between two rounds of pruning, once pruning has caught up.
const PRUNE_INTERVAL: u64 = 5;

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Sweep {
    /// A time that has certainly come, even if the wall clock has leapt ahead. Pruning uses this time.
    /// Deadlines use the wall clock, because expiring something early is safe.
    #[n(0)]
    pub trusted_now: Timestamp,
    /// Whether the clock has been steady for long enough to delete requests that are past `retain`.
    #[n(1)]
    pub may_delete_requests: bool,
    /// Whether the proposer has been the leader for longer than a command is retried. A new leader's clock
    /// may be ahead of the old one's, and would prune results that a retry is about to ask for.
    #[n(2)]
    pub may_prune: bool,
}

impl Sweep {
    /// Returns [`CommandOutput::MoreToDo`] while there are still deadlines that have passed.
    pub(crate) fn apply(self, txn: &mut Txn<'_>) -> Result<CommandOutput> {
        if txn.counters.is_overdue(txn.now) {
            deadlines::take_overdue(txn, RECORD_CHUNK, handle_deadline)?;
        }
        if txn.counters.next_prune.is_some_and(|due| due <= txn.now) {
            txn.counters.next_prune =
                if self.may_prune { self.prune(txn)? } else { Some(txn.now.plus_seconds(PRUNE_INTERVAL)) };
        }
        Ok(CommandOutput::after_chunk(txn.counters.is_overdue(txn.now)))
    }

    /// Returns when to prune next, by the wall clock.
    fn prune(self, txn: &mut Txn<'_>) -> Result<Option<Timestamp>> {
        let trusted_now = self.trusted_now.min(txn.now);
        let next_for_results = prune_results(txn, trusted_now)?;
        let next_for_nonces = prune_nonces(txn, trusted_now, PRUNE_CHUNK)?;
        let next_for_requests = match txn.tenant().settings.retain {
            None => None,
            Some(retain) => {
                let deleted_any = self.may_delete_requests && delete_old_requests(txn, trusted_now, retain)?;
                Some(if deleted_any { trusted_now } else { trusted_now.plus_seconds(HOUR) })
            }
        };

        let next = [next_for_results, next_for_nonces, next_for_requests].into_iter().flatten().min();
        Ok(next.map(|next| match next.millis_since(trusted_now) {
            0 => txn.now,
            wait => txn.now.plus_seconds(PRUNE_INTERVAL + wait / 1000),
        }))
    }
}

fn handle_deadline(txn: &mut Txn<'_>, deadline: Deadline) -> Result<()> {
    match deadline {
        Deadline::Request(id) => {
            let mut request = txn.view().require(table::OPEN, &id)?;
            transitions::apply_deadlines(txn, &mut request)
        }
        Deadline::Grant(id) => grant::expire(txn, id),
        Deadline::Invite(id) => invite::remove(txn, id),
        Deadline::ProposedInvite(id) => {
            txn.remove(table::PROPOSED_INVITES, &id);
            Ok(())
        }
        // A serial belongs to a webhook or to a peer, so one of these finds nothing.
        Deadline::DrainQueue(queue) => {
            webhooks::drain(txn, queue)?;
            peers::drain(txn, queue)
        }
    }
}

/// Removes old command results. Returns when there will be more to remove.
fn prune_results(txn: &mut Txn<'_>, trusted_now: Timestamp) -> Result<Option<Timestamp>> {
    let mut expired = Vec::new();
    let mut future_dated = Vec::new();
    let mut next_prune = None;
    for row in txn.view().rows(table::RESULTS) {
        let (id, stored) = row?;
        let expires_at = stored.at.min(txn.now).plus_seconds(StoredResult::LIFETIME);
        if expired.len() + future_dated.len() == PRUNE_CHUNK {
            next_prune = Some(trusted_now);
            break;
        } else if stored.at > txn.now {
            next_prune = Some(expires_at);
            future_dated.push((id, stored));
        } else if expires_at > trusted_now {
            next_prune = Some(expires_at);
            break;
        } else {
            expired.push(id);
        }
    }

    for id in expired {
        txn.remove(table::RESULTS, &id);
    }
    // A result from a clock that has since been set back would block the pruning of every later result.
    for (id, stored) in future_dated {
        txn.put(table::RESULTS, &id, &StoredResult { at: txn.now, ..stored });
    }
    Ok(next_prune)
}

/// Deletes requests that closed more than `retain` seconds ago. Returns whether there were any.
fn delete_old_requests(txn: &mut Txn<'_>, trusted_now: Timestamp, retain: u64) -> Result<bool> {
    let mut deleted_any = false;
    for (_, request) in txn.view().rows(table::CLOSED).up_to(RECORD_CHUNK)? {
        if deleted_any && txn.is_full() {
            break;
        }
        if closed_at(&request).plus_seconds(retain) <= trusted_now {
            delete_request(txn, request)?;
            deleted_any = true;
        }
    }
    Ok(deleted_any)
}

fn closed_at(request: &Request) -> Timestamp {
    let released_at = request.release.as_ref().map(|release| release.at);
    let resolved_at = request.resolution.as_ref().map(|resolution| resolution.at);
    // A request that a leap of the clock expired is dated in the future, and would block later ones.
    released_at.or(resolved_at).unwrap_or(Timestamp::MAX).min(request.expires_at)
}

/// Deletes a closed request with all its rows. Its audit entries stay, and can still be found by its id.
fn delete_request(txn: &mut Txn<'_>, mut request: Request) -> Result<()> {
    for event_number in std::mem::take(&mut request.trail.feed) {
        txn.remove(table::FEED, &event_number);
        webhooks::remove_deliveries(txn, event_number)?;
    }
    if let Some(key) = &request.idempotency {
        txn.remove(table::IDEMPOTENCY, key);
    }
    if let Some(origin) = request.origin() {
        // The index may point to a newer mirror of the same request.
        let key = (request.requester.serial, origin.id);
        if txn.view().get(table::MIRRORS, &key)? == Some(request.id) {
            txn.remove(table::MIRRORS, &key);
        }
    }

    indexes::remove(txn, &request, request.status)?;
    history::remove(txn, &request)?;
    txn.remove(table::CLOSED, &request.id);
    txn.remove(table::ARGUMENTS, &request.id);
    if request.context_hash.is_some() {
        txn.remove(table::CONTEXTS, &request.id);
    }
    txn.put(table::TRAILS, &request.id, &request.trail);
    txn.counters.requests[request.status as usize] -= 1;
    txn.counters.stored_bytes -= request.size;
    Ok(())
}
