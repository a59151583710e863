//! Canonical JSON and Merkle proofs, checked against public test vectors.
//!
//! The vectors are not in this repository, so these tests are ignored unless they are asked for:
//!
//! ```sh
//! TEST_VECTORS=/path/to/vectors cargo test --workspace --test vectors -- --ignored
//! ```
//!
//! That folder must have:
//!
//! - `jcs/input` and `jcs/output`, from the test data of cyberphone/json-canonicalization.
//! - `merkle/inclusion.jsonl` and `merkle/consistency.jsonl`, with one case on each line, from the test
//!   data of transparency-dev/merkle.

#[path = "audit/stored_log.rs"]
mod stored_log;

use std::fs;
use std::path::{Path, PathBuf};

use countersign_core::api::TreeHash;
use countersign_core::base::merkle::leaf_hash;
use countersign_core::queries::audit::StoredTree;
use countersign_core::state::{MemorySource, View};
use countersign_core::{Json, TenantId};
use serde_json::{Value, json};

use self::stored_log::write_log;

fn vector_path(name: &str) -> PathBuf {
    let folder =
        std::env::var_os("TEST_VECTORS").expect("set TEST_VECTORS to the folder of the test vectors");
    let path = Path::new(&folder).join(name);
    assert!(path.exists(), "there is no {}: check TEST_VECTORS", path.display());
    path
}

#[test]
#[ignore = "needs the folder that TEST_VECTORS names"]
fn canonical_json_matches_the_vectors_of_rfc_8785() {
    let inputs = Vec::from_iter(fs::read_dir(vector_path("jcs/input")).unwrap().map(Result::unwrap));
    assert!(!inputs.is_empty(), "jcs/input is empty");

    for input in inputs {
        let name = input.file_name();
        let expected = fs::read_to_string(vector_path("jcs/output").join(&name)).unwrap();
        let canonical = Json::parse(&fs::read(input.path()).unwrap()).unwrap();
        assert_eq!(canonical.as_str(), expected, "{name:?}");
        assert_eq!(Json::parse(canonical.as_str().as_bytes()).unwrap(), canonical, "{name:?}");
    }
}

/// The eight leaves of RFC 6962's reference tests, in hex.
const LEAVES: [&str; 8] =
    ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"];

/// A log of [`LEAVES`].
struct ReferenceLog {
    state: MemorySource,
    leaves: [Vec<u8>; 8],
    /// The root at each size, starting with the empty log.
    roots: Vec<TreeHash>,
}

impl ReferenceLog {
    fn new() -> Self {
        let leaves = LEAVES.map(|leaf| hex::decode(leaf).unwrap());
        let mut state = MemorySource::default();
        let mut roots = Vec::new();
        for size in 0..=leaves.len() {
            roots.push(TreeHash(write_log(&mut state, leaves[..size].to_vec()).root()));
        }
        Self { state, leaves, roots }
    }

    fn tree(&self, size: u64) -> Option<StoredTree<'_>> {
        (size <= LEAVES.len() as u64)
            .then(|| StoredTree::new(View::new(&self.state, TenantId::DEFAULT), size))
    }

    /// Our values for the fields of an inclusion case, or `None` if there is no such proof.
    fn inclusion_fields(&self, case: &Value) -> Option<Value> {
        let index = case["leafIdx"].as_u64()?;
        let size = case["treeSize"].as_u64()?;
        let proof = self.tree(size)?.inclusion_proof(index).ok()?;
        let hash = TreeHash(leaf_hash(&self.leaves[index as usize]));
        Some(json!({"proof": proof, "root": self.roots[size as usize], "leafHash": hash}))
    }

    /// Our values for the fields of a consistency case, or `None` if there is no such proof.
    fn consistency_fields(&self, case: &Value) -> Option<Value> {
        let old_size = case["size1"].as_u64()?;
        let size = case["size2"].as_u64()?;
        let proof = self.tree(size)?.consistency_proof(old_size).ok()?;
        let old_root = self.roots[old_size as usize];
        Some(json!({"proof": proof, "root1": old_root, "root2": self.roots[size as usize]}))
    }
}

/// The cases are valid proofs over [`LEAVES`], and corruptions of them. We must produce exactly each valid
/// proof, and none of the corrupted ones.
fn check_proofs(file: &str, our_fields: fn(&ReferenceLog, &Value) -> Option<Value>) {
    let log = ReferenceLog::new();
    let mut reproduced = 0;
    for line in fs::read_to_string(vector_path(file)).unwrap().lines() {
        let mut case: Value = serde_json::from_str(line).unwrap();
        if case["proof"].is_null() {
            case["proof"] = json!([]);
        }
        let is_reproduced = our_fields(&log, &case)
            .is_some_and(|ours| ours.as_object().unwrap().iter().all(|(name, value)| case[name] == *value));

        // The other valid cases use invented hashes, which a verifier can check but a log cannot produce.
        if case["wantErr"] == true || case["desc"] == "happy path" {
            assert_eq!(is_reproduced, case["wantErr"] == false, "{case}");
        }
        reproduced += u32::from(is_reproduced);
    }
    assert!(reproduced >= 5, "only {reproduced} cases of {file} were reproduced");
}

#[test]
#[ignore = "needs the folder that TEST_VECTORS names"]
fn inclusion_proofs_match_the_vectors_of_rfc_6962() {
    check_proofs("merkle/inclusion.jsonl", ReferenceLog::inclusion_fields);
}

#[test]
#[ignore = "needs the folder that TEST_VECTORS names"]
fn consistency_proofs_match_the_vectors_of_rfc_6962() {
    check_proofs("merkle/consistency.jsonl", ReferenceLog::consistency_fields);
}
