//! The table of deadlines, which tells the sweeper what to look at and when.

use crate::state::{Txn, table};
use crate::{Id, Result, Serial, Timestamp};

#[derive(Clone, Copy)]
pub(crate) enum Deadline {
    /// The request expires, or one of its votes lapses.
    Request(Id),
    Grant(Id),
    Invite(Id),
    /// The queue of a deleted webhook or peer still has rows to remove.
    DrainQueue(Serial),
    /// The proposal of this invite has certainly closed.
    ProposedInvite(Id),
}

impl Deadline {
    fn to_key(self, at: Timestamp) -> (Timestamp, u8, Id) {
        match self {
            Self::Request(id) => (at, 0, id),
            Self::Grant(id) => (at, 1, id),
            Self::Invite(id) => (at, 2, id),
            Self::DrainQueue(queue) => (at, 3, Id(u128::from(queue.0).to_be_bytes())),
            Self::ProposedInvite(id) => (at, 4, id),
        }
    }

    fn from_key(kind: u8, id: Id) -> Self {
        match kind {
            0 => Self::Request(id),
            1 => Self::Grant(id),
            2 => Self::Invite(id),
            3 => Self::DrainQueue(Serial(u128::from_be_bytes(id.0) as u64)),
            _ => Self::ProposedInvite(id),
        }
    }
}

pub(crate) fn schedule(txn: &mut Txn<'_>, at: Timestamp, deadline: Deadline) {
    txn.put(table::DEADLINES, &deadline.to_key(at), &());
    txn.counters.next_deadline = Timestamp::earliest(txn.counters.next_deadline, Some(at));
}

pub(crate) fn unschedule(txn: &mut Txn<'_>, at: Timestamp, deadline: Deadline) {
    txn.remove(table::DEADLINES, &deadline.to_key(at));
}

/// Removes up to `limit` deadlines that have passed, oldest first, and calls `handle` with each.
pub(crate) fn take_overdue(
    txn: &mut Txn<'_>,
    limit: usize,
    handle: fn(&mut Txn<'_>, Deadline) -> Result<()>,
) -> Result<()> {
    for (key @ (at, kind, id), ()) in txn.view().rows(table::DEADLINES).up_to(limit)? {
        if at > txn.now || txn.is_full() {
            break;
        }
        txn.remove(table::DEADLINES, &key);
        handle(txn, Deadline::from_key(kind, id))?;
    }
    txn.counters.next_deadline = txn.view().rows(table::DEADLINES).first()?.map(|((at, ..), ())| at);
    Ok(())
}
