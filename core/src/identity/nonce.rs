//! Each signature is good once.
//!
//! A spent signature is kept until it is stale. The tenant then remembers which seconds it has
//! pruned, and refuses signatures dated in them, so a clock that steps back revives nothing. It
//! keeps spans and not one mark, so that seconds pruned under a clock that ran ahead do not shut
//! out the true ones before them.

use serde::{Deserialize, Serialize};

use super::Verified;
use super::signature::{AHEAD_BY, FRESH_FOR, check_fresh};
use crate::state::{Txn, table};
use crate::time::MINUTE;
use crate::{Code, Id, Refusal, Result, Timestamp};

/// A signature's timestamp, and a hash of its key and what it signed.
pub type Nonce = (u64, Id);

/// Spans closer than this many seconds are joined.
const SPAN_GAP: u64 = 5 * MINUTE;
/// Beyond this many spans, the oldest two are joined.
const SPAN_LIMIT: usize = 4;

/// The seconds whose nonces are gone, as ordered inclusive spans.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pruned(Vec<(u64, u64)>);

impl Pruned {
    fn holds(&self, second: u64) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&second))
    }

    pub(crate) fn add(&mut self, first: u64, last: u64) {
        self.0.push((first, last));
        self.0.sort_unstable();
        self.0.dedup_by(|later, earlier| {
            let join = later.0 <= earlier.1 + SPAN_GAP;
            if join {
                earlier.1 = earlier.1.max(later.1);
            }
            join
        });
        if self.0.len() > SPAN_LIMIT {
            self.0[1].0 = self.0[0].0;
            self.0.remove(0);
        }
    }
}

pub fn replayed() -> Refusal {
    Code::SignatureReplay
        .because("signature replay: a signature is good once, so sign again with a new timestamp")
}

pub(crate) fn spend(txn: &mut Txn<'_>, signed: &Verified) -> Result<()> {
    let nonce = signed.nonce();
    check_fresh(nonce.0, txn.now)?;
    if txn.view().get(table::NONCES, &nonce)?.is_some() {
        return Err(replayed());
    }
    if txn.ledger.pruned.holds(nonce.0) {
        return Code::StaleSignature.refuse(format!(
            "stale signature: it is from before a restore, or a second that this node has pruned; its clock is {} ({})",
            txn.now.seconds(),
            txn.now
        ));
    }
    crate::planted!(ForgetNonce => return Ok(()));
    txn.put(table::NONCES, &nonce, &());
    Ok(())
}

/// Removes up to `limit` stale nonces. Says when there will be more to remove.
pub(crate) fn prune(txn: &mut Txn<'_>, trusted: Timestamp, limit: usize) -> Result<Option<Timestamp>> {
    let stale_at = |second: u64| Timestamp::from_seconds(second + FRESH_FOR + AHEAD_BY);
    let rows = txn.view().rows(table::NONCES);
    let rows = rows.map(|row| row.map(|(nonce, ())| nonce));
    let (mut stale, mut next) = (Vec::new(), None);
    for nonce in rows {
        let nonce = nonce?;
        if stale_at(nonce.0) > trusted || stale.len() == limit {
            next = Some(stale_at(nonce.0));
            break;
        }
        stale.push(nonce);
    }
    for second in stale.chunk_by(|a, b| a.0 == b.0) {
        txn.ledger.pruned.add(second[0].0, second[0].0);
        second.iter().for_each(|nonce| txn.remove(table::NONCES, nonce));
    }
    Ok(next)
}
