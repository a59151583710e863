//! Proofs over the stored Merkle tree. The rows that a proof reads grow with the logarithm of its size.

use std::ops::Range;

use crate::api::TreeHash;
use crate::base::merkle::{leaf_hash, node_hash, right_siblings, siblings, split_point};
use crate::model::MIN_STORED_HEIGHT;
use crate::state::{View, table};
use crate::{Digest, Error, Result};

/// How many leaves the smallest stored subtree has.
const MIN_STORED_SIZE: usize = 1 << MIN_STORED_HEIGHT;

#[derive(Clone, Copy)]
struct CachedLeaf {
    index: u64,
    hash: Digest,
}

/// The tree over the first `size` entries of a log.
pub struct StoredTree<'a> {
    view: View<'a>,
    size: u64,
    /// The proofs of neighbouring entries hash the same leaves. A leaf's slot follows from its index.
    leaf_cache: [Option<CachedLeaf>; MIN_STORED_SIZE],
}

impl<'a> StoredTree<'a> {
    pub fn new(view: View<'a>, size: u64) -> Self {
        Self { view, size, leaf_cache: [None; MIN_STORED_SIZE] }
    }

    /// The `proof` of an exported entry. It leaves out the hashes that follow from earlier entries.
    pub(super) fn export_proof(&mut self, index: u64) -> Result<Vec<TreeHash>> {
        self.roots_of(right_siblings(index, self.size))
    }

    pub fn inclusion_proof(&mut self, index: u64) -> Result<Vec<TreeHash>> {
        if index >= self.size {
            return Err(Error::invalid(format!("index: use one below the size, {}", self.size)));
        }
        self.roots_of(siblings(index, self.size))
    }

    /// The proof starts at the last perfect subtree of the old tree, and continues with the siblings above it.
    pub fn consistency_proof(&mut self, old_size: u64) -> Result<Vec<TreeHash>> {
        if !(1..=self.size).contains(&old_size) {
            return Err(Error::invalid(format!("old_size: use 1 to the size, {}", self.size)));
        }
        if old_size == self.size {
            return Ok(Vec::new());
        }

        let height = old_size.trailing_zeros();
        let last_subtree = old_size - (1 << height)..old_size;
        let mut subtrees = Vec::new();
        // If that subtree is the whole old tree, the verifier already has its root.
        if last_subtree.start > 0 {
            subtrees.push(last_subtree);
        }
        subtrees.extend(siblings(old_size - 1, self.size).into_iter().skip(height as usize));
        self.roots_of(subtrees)
    }

    fn roots_of(&mut self, subtrees: impl IntoIterator<Item = Range<u64>>) -> Result<Vec<TreeHash>> {
        subtrees.into_iter().map(|leaves| self.root_of(leaves).map(TreeHash)).collect()
    }

    fn root_of(&mut self, leaves: Range<u64>) -> Result<Digest> {
        let count = leaves.end - leaves.start;
        if count == 1 {
            return self.hash_of_leaf(leaves.start);
        }
        if count.is_power_of_two() && count >= MIN_STORED_SIZE as u64 {
            return self.view.require(table::SUBTREES, &(count.ilog2() as u8, leaves.start / count));
        }
        let middle = split_point(&leaves);
        Ok(node_hash(self.root_of(leaves.start..middle)?, self.root_of(middle..leaves.end)?))
    }

    fn hash_of_leaf(&mut self, index: u64) -> Result<Digest> {
        let slot = &mut self.leaf_cache[index as usize % MIN_STORED_SIZE];
        if let Some(cached) = slot.filter(|cached| cached.index == index) {
            return Ok(cached.hash);
        }
        let hash = leaf_hash(&self.view.require(table::AUDIT, &index)?.into_json());
        *slot = Some(CachedLeaf { index, hash });
        Ok(hash)
    }
}
