//! Appending to the audit log, in the same transaction as the change that an entry records.

use crate::base::merkle::{Subtree, leaf_hash};
use crate::model::{Entry, MAX_ORDINARY_ENTRY_SIZE, MIN_STORED_HEIGHT, StoredLeaf};
use crate::state::{Txn, table};

/// Appends `entry`, and returns its index.
pub(crate) fn append(txn: &mut Txn<'_>, entry: Entry) -> u64 {
    let index = txn.counters.audit_log.size();
    let entry = Box::new(Entry { index, at: txn.now, ..entry });
    let json = entry.to_json();
    if json.len() > MAX_ORDINARY_ENTRY_SIZE && !txn.is_migrated {
        txn.counters.stored_bytes += json.len() as u64;
    }

    for Subtree { height, root } in txn.counters.audit_log.push(leaf_hash(&json)) {
        if height >= MIN_STORED_HEIGHT {
            txn.put(table::SUBTREES, &(height, index >> height), &root);
        }
    }
    txn.put(table::AUDIT, &index, &StoredLeaf::Entry(entry));
    index
}
