//! The Merkle tree of RFC 6962: its hashes and its shape. A range of leaf indexes names a subtree.

use std::ops::Range;

use minicbor::{Decode, Encode};

use super::Digest;

pub fn leaf_hash(leaf: &[u8]) -> Digest {
    Digest::of_concatenation(&[&[0], leaf])
}

pub fn node_hash(left: Digest, right: Digest) -> Digest {
    Digest::of_concatenation(&[&[1], &left.0, &right.0])
}

/// Where a subtree of two or more leaves divides: after the largest power of two below its size.
pub fn split_point(leaves: &Range<u64>) -> u64 {
    leaves.start + (1 << (leaves.end - leaves.start - 1).ilog2())
}

/// The siblings of the nodes on the path from a leaf to the root, lowest first. Their hashes are the
/// leaf's inclusion proof.
pub fn siblings(index: u64, size: u64) -> Vec<Range<u64>> {
    let mut siblings = Vec::new();
    let mut subtree = 0..size;
    while subtree.end - subtree.start > 1 {
        let middle = split_point(&subtree);
        if index < middle {
            siblings.push(middle..subtree.end);
            subtree.end = middle;
        } else {
            siblings.push(subtree.start..middle);
            subtree.start = middle;
        }
    }
    siblings.reverse();
    siblings
}

/// The siblings that a reader of the earlier leaves does not know yet: those on the right, up to the
/// largest subtree that starts with this leaf.
pub fn right_siblings(index: u64, size: u64) -> impl Iterator<Item = Range<u64>> {
    siblings(index, size).into_iter().take_while(move |sibling| sibling.start > index)
}

/// A perfect subtree, which has `2^height` leaves.
pub struct Subtree {
    pub height: u8,
    pub root: Digest,
}

/// The roots of a tree's maximal perfect subtrees, largest first. They are enough to append a leaf and
/// to compute the root, and their number grows with the logarithm of the tree's size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Frontier {
    #[n(0)]
    size: u64,
    #[n(1)]
    peaks: Vec<Digest>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Appends a leaf's hash. Returns the subtrees that the leaf completes, lowest first.
    pub fn push(&mut self, leaf_hash: Digest) -> Vec<Subtree> {
        // As in binary addition, each trailing one in the size is a peak that merges with the new one.
        let kept = self.peaks.len().saturating_sub(self.size.trailing_ones() as usize);
        let mut root = leaf_hash;
        let mut completed = Vec::new();
        for (left, height) in self.peaks.drain(kept..).rev().zip(1..) {
            root = node_hash(left, root);
            completed.push(Subtree { height, root });
        }
        self.peaks.push(root);
        self.size += 1;
        completed
    }

    pub fn root(&self) -> Digest {
        let right_to_left = self.peaks.iter().rev().copied();
        right_to_left.reduce(|right, left| node_hash(left, right)).unwrap_or_else(|| Digest::of(b""))
    }
}
