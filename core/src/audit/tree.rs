//! The Merkle tree of RFC 6962.

use serde::{Deserialize, Serialize};

use crate::Digest;

pub fn leaf_hash(leaf: &[u8]) -> Digest {
    Digest::of_concatenation(&[&[0], leaf])
}

pub fn node_hash(left: Digest, right: Digest) -> Digest {
    Digest::of_concatenation(&[&[1], &left.0, &right.0])
}

/// The roots of a tree's full subtrees, largest first: all that it takes to append and to get
/// the root, in space that grows with the logarithm of its size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    size: u64,
    peaks: Vec<Digest>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds a leaf's hash. Gives the subtrees that it completes, by height.
    pub fn push(&mut self, mut hash: Digest) -> Vec<(u8, Digest)> {
        let lower = self.peaks.len().saturating_sub(self.size.trailing_ones() as usize);
        let mut completed = Vec::new();
        for (left, height) in self.peaks.drain(lower..).rev().zip(1..) {
            hash = node_hash(left, hash);
            completed.push((height, hash));
        }
        self.peaks.push(hash);
        self.size += 1;
        completed
    }

    pub fn root(&self) -> Digest {
        self.peaks
            .iter()
            .rev()
            .copied()
            .reduce(|right, left| node_hash(left, right))
            .unwrap_or_else(|| Digest::of(b""))
    }
}
