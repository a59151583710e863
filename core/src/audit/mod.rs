//! A tenant's audit log: an append-only RFC 6962 Merkle tree, written in the same step as each change.

mod checkpoint;
mod entry;
mod list;
mod proof;
mod summary;
mod tree;
pub mod verify;
pub mod wire;

pub use checkpoint::{Checkpoint, checkpoint, verifier_key};
pub use entry::{AuditEvent, Entry};
pub use list::list;
pub use proof::{Tree, prove};
pub use summary::Summing;
pub use tree::{Frontier, leaf_hash, node_hash};

use crate::Result;
use crate::identity::{Principal, Role};
use crate::state::{Txn, View, table};

/// Subtrees at least this high have their roots stored. Lower ones are hashed again from their
/// 16 leaves or fewer when a proof needs them.
const STORED_HEIGHT: u8 = 4;

/// Appends an entry, and gives its index.
pub(crate) fn append(txn: &mut Txn<'_>, entry: Entry) -> u64 {
    let index = txn.ledger.audit.size();
    let mut leaf = Vec::with_capacity(512);
    serde_json::to_writer(&mut leaf, &Entry { index, at: txn.now, ..entry }).expect("an entry is plain JSON");
    for (height, root) in txn.ledger.audit.push(leaf_hash(&leaf)) {
        if height >= STORED_HEIGHT {
            txn.put(table::SUBTREES, &(height, index >> height), &root);
        }
    }
    txn.put(table::AUDIT, &index, &leaf.into());
    index
}

/// The log as it stands, for a reader that may see it.
fn open(view: View<'_>, reader: &Principal) -> Result<Frontier> {
    reader.need_everywhere(Role::Auditor)?;
    Ok(view.ledger()?.audit)
}
