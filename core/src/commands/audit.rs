//! Appending to the audit log, in the same transaction as the change that an entry records.

use crate::base::merkle::{Subtree, leaf_hash};
use crate::model::{Entry, MIN_STORED_HEIGHT, StoredLeaf};
use crate::state::{Txn, table};

/// Appends `entry`, and returns its index.
pub(crate) fn append(txn: &mut Txn<'_>, entry: Entry) -> u64 {
    let index = txn.counters.audit_log.size();
    let entry = Box::new(Entry { index, at: txn.now, ..entry });

    for Subtree { height, root } in txn.counters.audit_log.push(leaf_hash(&entry.to_json())) {
        if height >= MIN_STORED_HEIGHT {
            txn.put(table::SUBTREES, &(height, index >> height), &root);
        }
    }
    txn.put(table::AUDIT, &index, &StoredLeaf::Entry(entry));
    index
}
