//! Writes the rows of an audit log directly, without the state machine.

use countersign_core::TenantId;
use countersign_core::base::encoding::encode;
use countersign_core::base::merkle::{Frontier, Subtree, leaf_hash};
use countersign_core::model::StoredLeaf;
use countersign_core::state::{MemorySource, table};

/// The state machine stores the roots of subtrees of at least this height.
const MIN_STORED_HEIGHT: u8 = 4;

/// Overwrites the log of the tenant `default` with `leaves`, and returns the frontier of their tree.
pub fn write_log(state: &mut MemorySource, leaves: impl IntoIterator<Item = Vec<u8>>) -> Frontier {
    let mut tree = Frontier::default();
    for leaf in leaves {
        let index = tree.size();
        for Subtree { height, root } in tree.push(leaf_hash(&leaf)) {
            if height >= MIN_STORED_HEIGHT {
                let key = table::SUBTREES.key(TenantId::DEFAULT, &(height, index >> height));
                state.0.insert(key, encode(&root));
            }
        }
        state.0.insert(table::AUDIT.key(TenantId::DEFAULT, &index), encode(&StoredLeaf::Json(leaf.into())));
    }
    tree
}
