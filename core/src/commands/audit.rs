//! Appending to the audit log, in the same transaction as the change that an entry records.

use crate::base::merkle::{Subtree, leaf_hash};
use crate::model::{Entry, MIN_STORED_HEIGHT};
use crate::state::{Txn, table};

/// Appends `entry`, and returns its index.
pub(crate) fn append(txn: &mut Txn<'_>, entry: Entry) -> u64 {
    let index = txn.counters.audit_log.size();
    let mut leaf = Vec::with_capacity(512);
    serde_json::to_writer(&mut leaf, &Entry { index, at: txn.now, ..entry }).expect("an entry is plain JSON");

    for Subtree { height, root } in txn.counters.audit_log.push(leaf_hash(&leaf)) {
        if height >= MIN_STORED_HEIGHT {
            txn.put(table::SUBTREES, &(height, index >> height), &root);
        }
    }
    txn.put(table::AUDIT, &index, &leaf.into());
    index
}
