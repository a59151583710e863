//! Spending and pruning the nonces of signatures. [`PrunedNonces`](crate::model::PrunedNonces) explains why
//! pruning is safe.

use crate::base::signature::{MAX_CLOCK_LEAD, MAX_SIGNATURE_AGE, check_fresh};
use crate::model::Nonce;
use crate::state::{Txn, table};
use crate::{Error, RefusalCode, Result, Timestamp};

pub(crate) fn spend_nonce(txn: &mut Txn<'_>, nonce: Nonce) -> Result<()> {
    check_fresh(nonce.timestamp, txn.now)?;
    if txn.view().get(table::NONCES, &nonce)?.is_some() {
        return Err(Nonce::replayed());
    }
    if txn.counters.pruned_nonces.contains(nonce.timestamp) {
        let message = format!(
            "stale signature: it is from before a restore, or a second that this node has pruned; its clock is {} ({})",
            txn.now.seconds(),
            txn.now
        );
        return Err(Error::refused(RefusalCode::StaleSignature, message));
    }

    crate::planted!(ForgetNonce => return Ok(()));
    txn.put(table::NONCES, &nonce, &());
    Ok(())
}

/// Removes up to `limit` nonces that are stale at `trusted_now`. Returns when the next one will be stale.
pub(crate) fn prune_nonces(
    txn: &mut Txn<'_>,
    trusted_now: Timestamp,
    limit: usize,
) -> Result<Option<Timestamp>> {
    let mut stale = Vec::new();
    let mut next_prune = None;
    for nonce in txn.view().rows(table::NONCES).keys() {
        let nonce = nonce?;
        let stale_at = Timestamp::from_seconds(nonce.timestamp + MAX_SIGNATURE_AGE + MAX_CLOCK_LEAD);
        if stale_at > trusted_now || stale.len() == limit {
            next_prune = Some(stale_at);
            break;
        }
        stale.push(nonce);
    }

    for same_second in stale.chunk_by(|a, b| a.timestamp == b.timestamp) {
        let second = same_second[0].timestamp;
        txn.counters.pruned_nonces.add(second, second);
        for nonce in same_second {
            txn.remove(table::NONCES, nonce);
        }
    }
    Ok(next_prune)
}
