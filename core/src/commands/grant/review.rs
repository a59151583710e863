//! The *review*: a pass over the live grants, one chunk at a time, that ends those which are obsolete.
//!
//! A new policy or a deleted principal can make thousands of grants obsolete. Such a grant covers nothing
//! from that moment, because matching asks [`View::why_obsolete`](crate::state::View::why_obsolete) while a
//! review is under way. The review only records the fact. It also indexes the session grants of format 1.

use super::end::{end_because, index_session};
use crate::Result;
use crate::model::GrantReview;
use crate::state::{Txn, table};

const CHUNK_SIZE: usize = 64;

/// Works towards an index that has every session grant, if it may still lack some.
pub(crate) fn complete_session_index(txn: &mut Txn<'_>) -> Result<()> {
    if txn.is_migrated || txn.counters.has_indexed_sessions.is_some() {
        return Ok(());
    }
    if txn.counters.grant_review.is_none() {
        txn.counters.start_grant_review();
    }
    continue_review(txn)
}

/// Does the next chunk of the review, if one is under way.
pub(crate) fn continue_review(txn: &mut Txn<'_>) -> Result<()> {
    let Some(GrantReview { after }) = txn.counters.grant_review else { return Ok(()) };
    let keys = txn.view().rows(table::LIVE_GRANTS).after(after.as_ref()).up_to(CHUNK_SIZE)?;
    for (key, ()) in &keys {
        let grant = txn.view().require(table::GRANTS, &key.grant)?;
        match txn.view().why_obsolete(&grant, &txn.counters, txn.now)? {
            Some(cause) => end_because(txn, grant, cause),
            None if txn.counters.has_indexed_sessions.is_none() => index_session(txn, &grant),
            None => {}
        }
    }

    txn.counters.grant_review = keys.get(CHUNK_SIZE - 1).map(|(key, ())| GrantReview { after: Some(*key) });
    if txn.counters.grant_review.is_none() {
        txn.counters.has_indexed_sessions = Some(true);
    }
    Ok(())
}
