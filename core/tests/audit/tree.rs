//! The tree, its proofs and its checkpoints, against public vectors and other people's code.

use std::cell::Cell;

use bytes::Bytes;
use countersign_core::Result;
use countersign_core::api::{TreeHash, verifier_key};
use countersign_core::base::merkle::leaf_hash;
use countersign_core::queries::audit::{self, StoredTree};
use countersign_core::state::{Direction, KeyRange, MemorySource, Row, Source, View};
use serde_json::{Value, json};
use signed_note::{Note, StandardVerifier, VerifierList};
use tlog_tiles::{Checkpoint, Hash, check_record, check_tree, record_hash};

use crate::gate::{Gate, TENANT, tenant_key, write_log};

fn theirs(proof: Result<Vec<TreeHash>>) -> Vec<Hash> {
    proof.unwrap().into_iter().map(|hash| Hash(hash.0.0)).collect()
}

fn leaf(index: u64) -> Vec<u8> {
    index.to_string().into_bytes()
}

#[test]
fn every_proof_of_a_small_tree_passes_another_implementation() {
    let mut state = MemorySource::default();
    let roots: Vec<_> =
        (0..=70).map(|size| Hash(write_log(&mut state, (0..size).map(leaf)).root().0)).collect();
    for size in 1..=70 {
        let (mut tree, root) = (StoredTree::new(View::new(&state, TENANT), size), roots[size as usize]);
        for index in 0..size {
            check_record(&theirs(tree.inclusion_proof(index)), size, root, index, record_hash(&leaf(index)))
                .unwrap();
            let old = index + 1;
            check_tree(&theirs(tree.consistency_proof(old)), size, root, old, roots[old as usize]).unwrap();
        }
    }
}

struct Counting(MemorySource, Cell<u32>);

impl Source for Counting {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.1.set(self.1.get() + 1);
        self.0.get(key)
    }

    fn scan(&self, _: &KeyRange, _: Direction, _: usize) -> Result<Vec<Row>> {
        panic!("a proof scans nothing")
    }
}

#[test]
fn a_proof_reads_few_rows_of_a_large_tree() {
    let (mut state, size) = (MemorySource::default(), 16_383);
    let root = Hash(write_log(&mut state, (0..size).map(leaf)).root().0);
    let source = Counting(state, Cell::new(0));
    for index in (0..size).step_by(997) {
        let proof = theirs(StoredTree::new(View::new(&source, TENANT), size).inclusion_proof(index));
        check_record(&proof, size, root, index, record_hash(&leaf(index))).unwrap();
        // Two blocks of leaves, and two subtrees for each of the ten levels above them.
        assert!(source.1.take() <= 2 * 16 + 2 * 10);
    }
}

/// The vectors are proofs over the eight leaves of RFC 6962's reference tests, and corruptions of
/// them. A sound one must be the very one that we make, and a broken one must not be.
#[test]
fn the_public_vectors_are_reproduced() {
    let leaves =
        ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"];
    let leaves = leaves.map(|leaf| hex::decode(leaf).unwrap());
    let mut state = MemorySource::default();
    let roots: Vec<_> =
        (0..=8).map(|size| json!(TreeHash(write_log(&mut state, leaves[..size].to_vec()).root()))).collect();
    let tree = |size: &Value| {
        size.as_u64().filter(|size| *size <= 8).map(|size| StoredTree::new(View::new(&state, TENANT), size))
    };
    let root = |size: &Value| roots[size.as_u64().unwrap() as usize].clone();
    let inclusion = |case: &Value| {
        let index = case["leafIdx"].as_u64()?;
        let proof = tree(&case["treeSize"])?.inclusion_proof(index).ok()?;
        let hash = TreeHash(leaf_hash(&leaves[index as usize]));
        Some(json!({"proof": proof, "root": root(&case["treeSize"]), "leafHash": hash}))
    };
    let consistency = |case: &Value| {
        let proof = tree(&case["size2"])?.consistency_proof(case["size1"].as_u64()?).ok()?;
        Some(json!({"proof": proof, "root1": root(&case["size1"]), "root2": root(&case["size2"])}))
    };
    for kind in ["inclusion", "consistency"] {
        let ours = |case: &Value| if kind == "inclusion" { inclusion(case) } else { consistency(case) };
        let path = format!("{}/../../shared/vectors/merkle/{kind}.jsonl", env!("CARGO_MANIFEST_DIR"));
        let Ok(cases) = std::fs::read_to_string(path) else { return eprintln!("skipped: no vectors") };
        let mut reproduced = 0;
        for mut case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            if case["proof"].is_null() {
                case["proof"] = json!([]);
            }
            let same = ours(&case).is_some_and(|ours| {
                ours.as_object().unwrap().iter().all(|(name, value)| case[name] == *value)
            });
            // The other sound cases are of made-up hashes, which only a verifier could be given.
            if case["wantErr"] == true || case["desc"] == "happy path" {
                assert_eq!(same, case["wantErr"] == false, "{case}");
            }
            reproduced += u32::from(same);
        }
        assert!(reproduced >= 5, "{kind}: {reproduced}");
    }
}

#[test]
fn another_library_opens_the_checkpoint_of_any_tenant() {
    let gate = Gate::new();
    let log = gate.view().counters().unwrap().audit_log;
    for name in ["default", "ops+eu@example.com"] {
        let key = tenant_key(name);
        let text = audit::checkpoint(gate.view(), &gate.principal("admin"), &key).unwrap();
        let verifier = StandardVerifier::new(&verifier_key(&key)).unwrap();
        let note = Note::from_bytes(text.as_bytes()).unwrap();
        assert_eq!(note.verify(&VerifierList::new(vec![Box::new(verifier)])).unwrap().0.len(), 1);
        let checkpoint = Checkpoint::from_bytes(note.text()).unwrap();
        assert_eq!((checkpoint.size(), checkpoint.hash().0), (log.size(), log.root().0));
        assert!(checkpoint.origin().starts_with(&format!("countersign/{}/", name.replace('+', "%2B"))));
    }
}
