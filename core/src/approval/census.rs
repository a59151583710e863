//! What lets a reader find and count its share of a tenant's requests without reading the rest.
//!
//! Pending requests have an index, which the `pending` quota bounds. All others are counted by
//! requester and namespace, the two things that decide who sees a request.

use std::collections::{BTreeMap, BTreeSet};

use super::{Request, Status};
use crate::identity::{Principal, Role, Serial};
use crate::state::{Order, Txn, View, table};
use crate::{Id, Label, Pattern, Result};

/// Where counting stops.
pub(super) const COUNT_LIMIT: usize = 10_000;

/// How many requests there are of each status. Pending ones are not counted here.
pub type Counts = [u64; Status::ALL.len()];

/// Enters a request under its present status.
pub(crate) fn enter(txn: &mut Txn<'_>, request: &Request) -> Result<()> {
    if request.status != Status::Pending {
        return adjust(txn, request, request.status, 1);
    }
    txn.put(table::PENDING, &request.id, &(request.requester.serial, request.namespace.clone()));
    Ok(())
}

/// Takes out a request that was entered under `status`.
pub(crate) fn leave(txn: &mut Txn<'_>, request: &Request, status: Status) -> Result<()> {
    if status != Status::Pending {
        return adjust(txn, request, status, -1);
    }
    txn.remove(table::PENDING, &request.id);
    Ok(())
}

fn adjust(txn: &mut Txn<'_>, request: &Request, status: Status, change: i64) -> Result<()> {
    let key = (request.requester.serial, request.namespace.clone());
    let mut counts = txn.view().get(table::COUNTS, &key)?.unwrap_or_default();
    counts[status as usize] = counts[status as usize].saturating_add_signed(change);
    if counts == Counts::default() {
        txn.remove(table::COUNTS, &key);
    } else {
        txn.put(table::COUNTS, &key, &counts);
    }
    Ok(())
}

/// The ids of the pending requests that `reader` sees.
pub(super) fn pending<'a>(
    view: View<'a>,
    reader: &'a Principal,
    order: Order,
    after: Option<Id>,
) -> impl Iterator<Item = Result<Id>> + 'a {
    view.rows(table::PENDING).in_order(order).after(after.as_ref()).filter_map(|row| {
        row.map(|(id, (requester, namespace))| reader.sees(requester, &namespace).then_some(id)).transpose()
    })
}

/// How many requests of each status `reader` sees, and whether counting reached the end.
pub(super) fn count(view: View<'_>, reader: &Principal) -> Result<(BTreeMap<Status, u64>, bool)> {
    let mut sums = Counts::default();
    let whole = if reader.has(Role::Viewer) && reader.covers_all() {
        sums = view.ledger()?.requests;
        true
    } else {
        sums[Status::Pending as usize] =
            pending(view, reader, Order::Oldest, None).try_fold(0, |count, id| id.map(|_| count + 1))?;
        add_counted(view, reader, &mut sums)?
    };
    Ok((Status::ALL.iter().copied().zip(sums).collect(), whole))
}

/// Reads only counters that `reader` sees, and at most [`COUNT_LIMIT`]. Says whether that was all.
fn add_counted(view: View<'_>, reader: &Principal, sums: &mut Counts) -> Result<bool> {
    let all: BTreeSet<&Pattern> = reader.namespaces.iter().collect();
    let is_widest = |pattern: &&Pattern| !all.iter().any(|other| other != pattern && other.matches(pattern));
    let patterns: Vec<_> = all.iter().copied().filter(is_widest).collect();
    let mut read = 0;
    for requester in requesters(view, reader)? {
        for pattern in &patterns {
            let start = (requester, Label::composed(pattern.prefix().unwrap_or(pattern)));
            for row in view.rows_under(table::COUNTS, &start) {
                let ((_, namespace), counts) = row?;
                // An exact name sorts before the longer ones that start with it.
                if !pattern.matches(&namespace) {
                    break;
                }
                if read == COUNT_LIMIT {
                    return Ok(false);
                }
                read += 1;
                sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
            }
        }
    }
    Ok(true)
}

/// The requesters with counters whose requests `reader` has the role to see.
fn requesters(view: View<'_>, reader: &Principal) -> Result<Vec<Serial>> {
    if !reader.has(Role::Viewer) {
        return Ok(reader.has(Role::Agent).then_some(reader.serial).into_iter().collect());
    }
    let (mut found, mut next) = (Vec::new(), Serial::default());
    while let Some(((requester, _), _)) = view.rows(table::COUNTS).from(&(next, Label::fixed(""))).first()? {
        found.push(requester);
        next = Serial(requester.0 + 1);
    }
    Ok(found)
}
