//! Proves the entries of an export against a checkpoint, in order and in logarithmic memory.
//!
//! The check keeps a stack of subtree roots that are already proven, and that together cover the entries
//! still to come. It starts with the signed root. The next entry is always the first leaf of the subtree on
//! top, and its line carries the roots of the rest of that subtree. If they hash to the root on top, the
//! entry is proven, and they replace that root. For a log of four entries:
//!
//! ```text
//! entry   its proof      check                           the stack afterwards
//!   0     h1, h23        H(H(h0, h1), h23) = the root    h23, h1
//!   1     none           h1 is on top                    h23
//!   2     h3             H(h2, h3) = h23                 h3
//!   3     none           h3 is on top                    empty
//! ```

use super::Checked;
use crate::Digest;
use crate::api::{Checkpoint, TreeHash};
use crate::base::merkle::{Frontier, node_hash, right_siblings, siblings};

pub(super) struct InclusionCheck {
    size: u64,
    next_index: u64,
    proven_roots: Vec<Digest>,
}

impl InclusionCheck {
    pub fn new(checkpoint: &Checkpoint) -> Self {
        Self { size: checkpoint.size, next_index: 0, proven_roots: vec![checkpoint.root.0] }
    }

    pub fn next_index(&self) -> u64 {
        self.next_index
    }

    /// Whether `leaf_hash` is the next leaf of the signed tree. After a failure, the check cannot continue.
    pub fn prove_next(&mut self, leaf_hash: Digest, proof: &[TreeHash]) -> bool {
        // Without this, an inner node could pose as a leaf with a shorter proof.
        if proof.len() != right_siblings(self.next_index, self.size).count() {
            return false;
        }
        let root = proof.iter().fold(leaf_hash, |left, right| node_hash(left, right.0));
        if self.proven_roots.pop() != Some(root) {
            return false;
        }
        self.proven_roots.extend(proof.iter().rev().map(|sibling| sibling.0));
        self.next_index += 1;
        true
    }
}

/// Checks that the export starts with the entries of an earlier checkpoint, by computing their root again.
pub(super) struct ConsistencyCheck {
    earlier: Checkpoint,
    tree: Frontier,
}

impl ConsistencyCheck {
    pub fn new(earlier: Checkpoint) -> Self {
        Self { earlier, tree: Frontier::default() }
    }

    /// Adds the next leaf. At the earlier checkpoint's size, this returns the result, which is that size.
    pub fn push(&mut self, leaf_hash: Digest) -> Option<Checked<u64>> {
        self.tree.push(leaf_hash);
        let size = self.earlier.size;
        if self.tree.size() < size {
            return None;
        }
        if self.tree.root() != self.earlier.root.0 {
            let problem = format!(
                "the log was rewritten: its first {size} entries are not those of the earlier checkpoint"
            );
            return Some(Err(problem));
        }
        Some(Ok(size))
    }
}

/// Whether `proof`, a whole inclusion proof, ties the leaf at `index` to the root of `checkpoint`.
pub(super) fn is_included(
    checkpoint: &Checkpoint,
    index: u64,
    leaf_hash: Digest,
    proof: &[TreeHash],
) -> bool {
    let siblings = siblings(index, checkpoint.size);
    let root = siblings.iter().zip(proof).fold(leaf_hash, |hash, (sibling, TreeHash(other))| {
        if sibling.start > index { node_hash(hash, *other) } else { node_hash(*other, hash) }
    });
    index < checkpoint.size && siblings.len() == proof.len() && root == checkpoint.root.0
}
