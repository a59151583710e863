//! The sweeper's command: records deadlines that have passed, and prunes what is no longer needed.
//!
//! Each part is bounded, so a long job is many commands and other tenants get their turn.

use serde::{Deserialize, Serialize};

use crate::approval::{Request, census, lifecycle};
use crate::federation::outgoing;
use crate::identity::{Serial, invite, nonce};
use crate::policy::grant;
use crate::state::{Txn, table};
use crate::time::{HOUR, MINUTE};
use crate::{Id, Result, Timestamp, notify};

/// How many deadlines, or retired requests, one sweep takes.
const RECORD_CHUNK: usize = 256;
/// How many nonces, or results, one sweep prunes.
const PRUNE_CHUNK: usize = 2048;

/// Seconds for which a command's result is kept: far longer than a node retries one.
pub(crate) const RESULT_LIFE: u64 = MINUTE / 2;
/// Seconds between rounds of pruning, once a round has caught up.
const CHORE_INTERVAL: u64 = 5;

/// What a deadline is for. Its number is in the key.
#[derive(Clone, Copy)]
pub(crate) enum Due {
    Request = 0,
    Grant = 1,
    Invite = 2,
    /// The queue of a webhook or peer that was deleted.
    Channel = 3,
}

pub(crate) fn schedule(txn: &mut Txn<'_>, at: Timestamp, due: Due, id: Id) {
    txn.put(table::DEADLINES, &(at, due as u8, id), &());
    txn.ledger.due = Some(txn.ledger.due.map_or(at, |earlier| earlier.min(at)));
}

/// Comes back for the rest of a deleted webhook's or peer's queue.
pub(crate) fn drain_later(txn: &mut Txn<'_>, queue: Serial) {
    schedule(txn, txn.now, Due::Channel, Id(u128::from(queue.0).to_be_bytes()));
}

pub(crate) fn unschedule(txn: &mut Txn<'_>, at: Timestamp, due: Due, id: Id) {
    txn.remove(table::DEADLINES, &(at, due as u8, id));
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sweep {
    /// A time that has surely come, even if the wall clock has leapt ahead. Deadlines follow the
    /// wall clock, since expiring early is safe. Pruning follows this.
    pub trusted: Timestamp,
    /// Whether the clock has stood long enough to delete requests by.
    pub retire: bool,
    /// Whether the proposer has led for longer than a command is retried. One that has not may have a
    /// clock ahead of the last leader's, by which it would forget results that are still to be asked for.
    pub prune: bool,
}

impl Sweep {
    /// Says whether deadlines that have passed are still left.
    pub(crate) fn apply(self, txn: &mut Txn<'_>) -> Result<bool> {
        if txn.ledger.is_overdue(txn.now) {
            record_deadlines(txn)?;
        }
        if txn.ledger.chores_due.is_some_and(|due| due <= txn.now) {
            self.prune(txn)?;
        }
        Ok(txn.ledger.is_overdue(txn.now))
    }

    fn prune(self, txn: &mut Txn<'_>) -> Result<()> {
        if !self.prune {
            txn.ledger.chores_due = Some(txn.now.plus(CHORE_INTERVAL));
            return Ok(());
        }
        let trusted = self.trusted.min(txn.now);
        let next = [
            prune_results(txn, trusted)?,
            nonce::prune(txn, trusted, PRUNE_CHUNK)?,
            match txn.tenant().settings.retain {
                Some(retain) if self.retire => retire(txn, trusted, retain)?,
                retain => retain.map(|_| trusted.plus(HOUR)),
            },
        ];
        let next = next.into_iter().flatten().min();
        txn.ledger.chores_due = next.map(|at| {
            if at <= trusted { txn.now } else { txn.now.plus(CHORE_INTERVAL + at.since(trusted) / 1000) }
        });
        Ok(())
    }
}

fn record_deadlines(txn: &mut Txn<'_>) -> Result<()> {
    for ((at, due, id), ()) in txn.view().rows(table::DEADLINES).up_to(RECORD_CHUNK)? {
        if at > txn.now {
            break;
        }
        txn.remove(table::DEADLINES, &(at, due, id));
        if due == Due::Request as u8 {
            let mut request = txn.view().expect(table::OPEN, &id)?;
            lifecycle::catch_up(txn, &mut request)?;
        } else if due == Due::Grant as u8 {
            grant::expire(txn, id)?;
        } else if due == Due::Invite as u8 {
            invite::withdraw(txn, id)?;
        } else {
            let queue = Serial(u128::from_be_bytes(id.0) as u64);
            notify::drain(txn, queue)?;
            outgoing::drain(txn, queue)?;
        }
    }
    txn.ledger.due = txn.view().rows(table::DEADLINES).first()?.map(|((at, ..), ())| at);
    Ok(())
}

fn prune_results(txn: &mut Txn<'_>, trusted: Timestamp) -> Result<Option<Timestamp>> {
    let (mut old, mut ahead, mut next) = (Vec::new(), Vec::new(), None);
    for row in txn.view().rows(table::DONE) {
        let (id, mut done) = row?;
        if old.len() + ahead.len() == PRUNE_CHUNK {
            next = Some(trusted);
            break;
        } else if done.at > txn.now {
            // Stamped by a clock since put right, it would hold back every result after it.
            done.at = txn.now;
            next = Some(done.at.plus(RESULT_LIFE));
            ahead.push((id, done));
        } else if done.at.plus(RESULT_LIFE) > trusted {
            next = Some(done.at.plus(RESULT_LIFE));
            break;
        } else {
            old.push(id);
        }
    }
    old.iter().for_each(|id| txn.remove(table::DONE, id));
    ahead.iter().for_each(|(id, done)| txn.put(table::DONE, id, done));
    Ok(next)
}

/// Removes requests that closed more than `retain` seconds ago. Their audit entries stay.
fn retire(txn: &mut Txn<'_>, trusted: Timestamp, retain: u64) -> Result<Option<Timestamp>> {
    let mut removed = 0;
    for (_, request) in txn.view().rows(table::CLOSED).up_to(RECORD_CHUNK)? {
        let released = request.release.as_ref().map(|release| release.at);
        let closed_at =
            released.or(request.decided.as_ref().map(|decided| decided.at)).unwrap_or(request.expires_at);
        // One that a leap of the clock expired would otherwise hold back all that come after it.
        if closed_at.min(request.expires_at).plus(retain) <= trusted {
            remove(txn, request)?;
            removed += 1;
        }
    }
    Ok(Some(if removed > 0 { trusted } else { trusted.plus(HOUR) }))
}

fn remove(txn: &mut Txn<'_>, mut request: Request) -> Result<()> {
    for number in std::mem::take(&mut request.trail.feed) {
        txn.remove(table::FEED, &number);
        notify::forget(txn, number)?;
    }
    request.idempotency.inspect(|key| txn.remove(table::IDEMPOTENCY, key));
    if let Some(key) = request.origin().map(|origin| (request.requester.serial, origin.id))
        && txn.view().get(table::MIRRORS, &key)? == Some(request.id)
    {
        txn.remove(table::MIRRORS, &key);
    }
    census::leave(txn, &request, request.status)?;
    txn.remove(table::CLOSED, &request.id);
    txn.remove(table::ARGUMENTS, &request.id);
    txn.put(table::TRAILS, &request.id, &request.trail);
    txn.ledger.requests[request.status as usize] -= 1;
    txn.ledger.stored_bytes -= request.size;
    Ok(())
}
