//! The proofs of the stored Merkle tree, checked by an independent implementation.

use std::cell::Cell;

use bytes::Bytes;
use countersign_core::Result;
use countersign_core::api::TreeHash;
use countersign_core::queries::audit::StoredTree;
use countersign_core::state::{Direction, KeyRange, MemorySource, Row, Source, View};
use tlog_tiles::{Hash, check_record, check_tree, record_hash};

use crate::stored_log::write_log;
use crate::tenant::TENANT;

fn leaf(index: u64) -> Vec<u8> {
    index.to_string().into_bytes()
}

/// Writes a log of `size` leaves, and returns its root.
fn write_leaves(state: &mut MemorySource, size: u64) -> Hash {
    Hash(write_log(state, (0..size).map(leaf)).root().0)
}

fn to_tlog_proof(proof: Vec<TreeHash>) -> Vec<Hash> {
    proof.into_iter().map(|TreeHash(digest)| Hash(digest.0)).collect()
}

#[test]
fn every_inclusion_proof_of_a_small_tree_is_valid() {
    let mut state = MemorySource::default();
    let roots = Vec::from_iter((0..=70).map(|size| write_leaves(&mut state, size)));
    for size in 1..=70 {
        let mut tree = StoredTree::new(View::new(&state, TENANT), size);
        for index in 0..size {
            let proof = to_tlog_proof(tree.inclusion_proof(index).unwrap());
            check_record(&proof, size, roots[size as usize], index, record_hash(&leaf(index))).unwrap();
        }
    }
}

#[test]
fn every_consistency_proof_of_a_small_tree_is_valid() {
    let mut state = MemorySource::default();
    let roots = Vec::from_iter((0..=70).map(|size| write_leaves(&mut state, size)));
    for size in 1..=70 {
        let mut tree = StoredTree::new(View::new(&state, TENANT), size);
        for old_size in 1..=size {
            let proof = to_tlog_proof(tree.consistency_proof(old_size).unwrap());
            check_tree(&proof, size, roots[size as usize], old_size, roots[old_size as usize]).unwrap();
        }
    }
}

struct CountingSource {
    state: MemorySource,
    rows_read: Cell<u32>,
}

impl Source for CountingSource {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.rows_read.update(|count| count + 1);
        self.state.get(key)
    }

    fn scan(&self, _: &KeyRange, _: Direction, _: usize) -> Result<Vec<Row>> {
        panic!("a proof must not scan")
    }
}

#[test]
fn a_proof_reads_few_rows_of_a_large_tree() {
    // A proof needs at most two blocks of 16 leaves, and two subtrees on each of the ten levels above them.
    const MAX_ROWS_READ: u32 = 2 * 16 + 2 * 10;

    let size = 16_383;
    let mut state = MemorySource::default();
    let root = write_leaves(&mut state, size);
    let source = CountingSource { state, rows_read: Cell::new(0) };

    for index in (0..size).step_by(997) {
        let proof = StoredTree::new(View::new(&source, TENANT), size).inclusion_proof(index).unwrap();
        check_record(&to_tlog_proof(proof), size, root, index, record_hash(&leaf(index))).unwrap();
        assert!(source.rows_read.take() <= MAX_ROWS_READ);
    }
}
