//! Proofs over the stored tree. Each reads a number of rows that grows with the logarithm of its size.

use std::ops::Range;

use super::wire::{Proof, ProofQuery, TreeHash};
use super::{Frontier, STORED_HEIGHT, leaf_hash, node_hash};
use crate::identity::Principal;
use crate::state::{View, table};
use crate::{Code, Digest, Result};

/// How many leaves are under the lowest stored subtree.
const BLOCK: usize = 1 << STORED_HEIGHT;

/// Where RFC 6962 divides two or more leaves: after the largest power of two below their number.
fn split(leaves: &Range<u64>) -> u64 {
    leaves.start + (1 << (leaves.end - leaves.start - 1).ilog2())
}

/// The subtrees beside the path from a leaf to the root, lowest first.
fn siblings(index: u64, size: u64) -> Vec<Range<u64>> {
    let (mut within, mut beside) = (0..size, Vec::new());
    while within.end - within.start > 1 {
        let middle = split(&within);
        let (left, right) = (within.start..middle, middle..within.end);
        let other;
        (within, other) = if index < middle { (left, right) } else { (right, left) };
        beside.push(other);
    }
    beside.reverse();
    beside
}

/// The part of a leaf's inclusion proof that the entries before it do not give: the subtrees to
/// its right, up to the largest one that it is the first leaf of.
pub(super) fn siblings_ahead(index: u64, size: u64) -> impl Iterator<Item = Range<u64>> {
    siblings(index, size).into_iter().take_while(move |sibling| sibling.start > index)
}

/// The size that a caller names, which the log must have reached.
pub(super) fn reached(log: &Frontier, size: Option<u64>) -> Result<u64> {
    match size.unwrap_or(log.size()) {
        size if size <= log.size() => Ok(size),
        size => Code::Invalid
            .refuse(format!("size: the log has {} entries, not {size}; use a checkpoint's size", log.size())),
    }
}

/// The tree over a log's first `size` entries.
pub struct Tree<'a> {
    view: View<'a>,
    size: u64,
    /// Leaves that were hashed lately, since neighbouring proofs need the same ones.
    recent: [Option<(u64, Digest)>; BLOCK],
}

impl<'a> Tree<'a> {
    pub fn new(view: View<'a>, size: u64) -> Self {
        Self { view, size, recent: [None; BLOCK] }
    }

    fn root_of(&mut self, leaves: Range<u64>) -> Result<Digest> {
        let count = leaves.end - leaves.start;
        if count == 1 {
            let slot = &mut self.recent[leaves.start as usize % BLOCK];
            let hash = match *slot {
                Some((index, hash)) if index == leaves.start => hash,
                _ => leaf_hash(&self.view.expect(table::AUDIT, &leaves.start)?),
            };
            *slot = Some((leaves.start, hash));
            return Ok(hash);
        }
        if count.is_power_of_two() && count >= BLOCK as u64 {
            return self.view.expect(table::SUBTREES, &(count.ilog2() as u8, leaves.start / count));
        }
        let middle = split(&leaves);
        Ok(node_hash(self.root_of(leaves.start..middle)?, self.root_of(middle..leaves.end)?))
    }

    fn roots_of(&mut self, subtrees: impl IntoIterator<Item = Range<u64>>) -> Result<Vec<TreeHash>> {
        subtrees.into_iter().map(|leaves| self.root_of(leaves).map(TreeHash)).collect()
    }

    /// The `proof` of an exported entry.
    pub(super) fn ahead_of(&mut self, index: u64) -> Result<Vec<TreeHash>> {
        self.roots_of(siblings_ahead(index, self.size))
    }

    pub fn inclusion(&mut self, index: u64) -> Result<Vec<TreeHash>> {
        if index >= self.size {
            return Code::Invalid.refuse(format!("index: use one below the size, {}", self.size));
        }
        self.roots_of(siblings(index, self.size))
    }

    pub fn consistency(&mut self, old_size: u64) -> Result<Vec<TreeHash>> {
        if !(1..=self.size).contains(&old_size) {
            return Code::Invalid.refuse(format!("old_size: use 1 to the size, {}", self.size));
        }
        // The path from the old tree's last leaf, less what lies inside its last full subtree.
        // That subtree comes first, unless it is the old root, which the verifier has.
        let (last, height) = (old_size - 1, old_size.trailing_zeros());
        let subtree = old_size - (1 << height)..old_size;
        if old_size == self.size {
            return Ok(Vec::new());
        }
        let above = siblings(last, self.size).into_iter().skip(height as usize);
        self.roots_of((subtree.start > 0).then_some(subtree).into_iter().chain(above))
    }
}

/// `GET /audit/proof`
pub fn prove(view: View<'_>, reader: &Principal, query: &ProofQuery) -> Result<Proof> {
    let size = reached(&super::open(view, reader)?, query.size)?;
    let mut tree = Tree::new(view, size);
    let hashes = match (query.index, query.old_size) {
        (Some(index), None) => tree.inclusion(index)?,
        (None, Some(old_size)) => tree.consistency(old_size)?,
        _ => return Code::Invalid.refuse("give either index, for inclusion, or old_size, for consistency"),
    };
    Ok(Proof { size, hashes })
}
