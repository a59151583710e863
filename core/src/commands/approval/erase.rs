//! Erasure: an owner removes the contents of a closed request, and everything that was derived from them.
//!
//! The request itself stays, as do its digest and its audit entries. The digest is salted, so without the
//! salt it cannot confirm a guess at the arguments. Every hash that has no salt is cleared.
//!
//! An erasure only overwrites rows. The old bytes leave the journal and the state file in the compaction
//! that it schedules.

use super::record;
use super::submit::RECORD_OVERHEAD;
use crate::commands::authorization::Authorization;
use crate::commands::grant;
use crate::model::{AuditEvent, Erasure, Request};
use crate::state::table::IdempotentSubmit;
use crate::state::{Txn, View, table};
use crate::{Digest, Error, Id, Json, RefusalCode, Result};

/// Loads a request, unless it is still open or has already been erased.
pub(crate) fn load_erasable(view: View<'_>, id: Id) -> Result<Request> {
    let request = view.find_request(id)?.ok_or_else(Request::not_found)?;
    if request.status.is_open() {
        let message = format!("the request is still {}: cancel it, and then erase it", request.status);
        return Err(request.conflict(RefusalCode::Conflict, message));
    }
    if request.is_erased() {
        return Err(request.conflict(RefusalCode::Erased, "the request has already been erased"));
    }
    Ok(request)
}

pub(crate) fn erase(txn: &mut Txn<'_>, erasure: &Erasure, authorization: &Authorization<'_>) -> Result<()> {
    let mut request = load_erasable(txn.view(), erasure.request)?;

    // This entry comes first, because the verifier expects a change right after the proposal that passed.
    record::log(txn, &mut request, authorization.entry(AuditEvent::Erased));
    for &id in &erasure.grants {
        grant::erase(txn, id)?;
    }

    txn.put(table::ARGUMENTS, &request.id, &Json::parse(b"null")?);
    txn.remove(table::CONTEXTS, &request.id);
    // The key stays taken, so that a late retry of the submit cannot run the call again.
    if let Some(key) = &request.idempotency {
        let submit = IdempotentSubmit { request: request.id, contents: Digest::default() };
        txn.put(table::IDEMPOTENCY, key, &submit);
    }

    txn.counters.stored_bytes -= request.size.saturating_sub(RECORD_OVERHEAD);
    request.size = request.size.min(RECORD_OVERHEAD);
    clear_contents(&mut request);
    request.erased_at = Some(txn.now);
    record::save(txn, &mut request);
    txn.erases = true;
    Ok(())
}

fn clear_contents(request: &mut Request) {
    request.summary = None;
    request.salt = [0; 16];
    request.fingerprint = Digest::default();
    request.context_hash = None;
    request.description = None;
    request.verdict.amount = None;
    request.verdict.remember_key = None;
    if let Some(release) = &mut request.release {
        release.detail = None;
    }

    // The error of a condition can quote an argument, and it becomes the reason for the denial.
    let failure = request.verdict.failure.take();
    if let Some(resolution) = &mut request.resolution
        && resolution.reason == failure
    {
        resolution.reason = None;
    }
}

/// Refuses a submit or a consume of an erased request. That command has brought the arguments or their hash
/// back into the journal, so it schedules another compaction.
pub(super) fn refuse_retry(txn: &mut Txn<'_>, request: &Request) -> Error {
    txn.erases = true;
    request.erased_conflict()
}
