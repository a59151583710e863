//! The indexes and counts that are kept in step with the requests.
//!
//! They let a reader find and count the requests that it may see without reading the others. Pending
//! requests are indexed one by one, which the quota `pending` bounds. All other requests are only counted,
//! by requester and namespace, because those two fields decide who sees a request.

use crate::model::{Request, Status, StatusCounts, session_hash};
use crate::state::table::Visibility;
use crate::state::{Txn, table};
use crate::{Digest, Id, Result, Serial};

/// Adds a request under its current status.
pub(crate) fn add(txn: &mut Txn<'_>, request: &Request) -> Result<()> {
    if request.status != Status::Pending {
        return adjust_count(txn, request, request.status, 1);
    }
    let visibility = Visibility { requester: request.requester.serial, namespace: request.namespace.clone() };
    txn.put(table::PENDING, &request.id, &visibility);
    adjust_pending_of_agent(txn, request, 1)
}

/// Removes a request that was added under `status`.
pub(crate) fn remove(txn: &mut Txn<'_>, request: &Request, status: Status) -> Result<()> {
    if status != Status::Pending {
        return adjust_count(txn, request, status, -1);
    }
    txn.remove(table::PENDING, &request.id);
    adjust_pending_of_agent(txn, request, -1)
}

fn adjust_count(txn: &mut Txn<'_>, request: &Request, status: Status, change: i64) -> Result<()> {
    let key = (request.requester.serial, request.namespace.clone());
    let mut counts = txn.view().get(table::COUNTS, &key)?.unwrap_or_default();
    counts[status as usize] = counts[status as usize].saturating_add_signed(change);
    if counts == StatusCounts::default() {
        txn.remove(table::COUNTS, &key);
    } else {
        txn.put(table::COUNTS, &key, &counts);
    }
    Ok(())
}

fn agent_key(requester: Serial, agent_id: &str) -> (Serial, Id) {
    (requester, Digest::of(agent_id.to_lowercase().as_bytes()).truncate())
}

pub(super) fn pending_of_agent(txn: &Txn<'_>, requester: Serial, agent_id: &str) -> Result<u64> {
    Ok(txn.view().get(table::PENDING_PER_AGENT, &agent_key(requester, agent_id))?.unwrap_or(0))
}

fn adjust_pending_of_agent(txn: &mut Txn<'_>, request: &Request, change: i64) -> Result<()> {
    let key = agent_key(request.requester.serial, &request.agent_id);
    match txn.view().get(table::PENDING_PER_AGENT, &key)?.unwrap_or(0).saturating_add_signed(change) {
        0 => txn.remove(table::PENDING_PER_AGENT, &key),
        count => txn.put(table::PENDING_PER_AGENT, &key, &count),
    }
    Ok(())
}

pub(super) fn add_to_session(txn: &mut Txn<'_>, request: &Request) {
    txn.put(table::SESSIONS, &(request.requester.serial, session_hash(&request.session), request.id), &());
}

pub(super) fn remove_from_session(txn: &mut Txn<'_>, request: &Request) {
    txn.remove(table::SESSIONS, &(request.requester.serial, session_hash(&request.session), request.id));
}

/// The ids of the first `limit` open requests in a session.
pub(super) fn open_in_session(
    txn: &Txn<'_>,
    requester: Serial,
    session: &str,
    limit: usize,
) -> Result<Vec<Id>> {
    let rows =
        txn.view().rows_with_prefix(table::SESSIONS, &(requester, session_hash(session))).up_to(limit)?;
    Ok(rows.into_iter().map(|((_, _, id), ())| id).collect())
}
