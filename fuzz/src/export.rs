//! Fuzzes the verifier of audit exports. An export that passes must have exactly the leaves that its
//! checkpoint covers.
//!
//! A mutated leaf fails its Merkle proof, so mutating an export would never exercise the replay of the log.
//! An input that does not start with a checkpoint is therefore treated as a list of leaves, and gets valid
//! proofs and a matching checkpoint, as a dishonest node could produce.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_core::Digest;
use countersign_core::api::{Checkpoint, TreeHash};
use countersign_core::base::PublicKey;
use countersign_core::base::merkle::{Frontier, leaf_hash};
use countersign_core::verify::{Verifier, extract_note};
use serde_json::Value;

/// No input is signed with this key.
const TENANT_KEY: PublicKey = PublicKey([7; 32]);

pub fn fuzz(input: &[u8]) -> bool {
    let lines: Vec<_> = input.trim_ascii_end().split(|&byte| byte == b'\n').collect();

    if let Ok(signed) = extract_note(lines[0])
        && let Ok(checkpoint) = Checkpoint::parse_unverified(&signed)
    {
        assert!(Checkpoint::verify(&signed, TENANT_KEY).is_err());
        return verify_export(&checkpoint, &lines[1..]);
    }
    verify_leaves(&lines)
}

/// Builds an export of `leaves` with valid proofs, and verifies it.
fn verify_leaves(leaves: &[&[u8]]) -> bool {
    let hashes: Vec<_> = leaves.iter().map(|leaf| leaf_hash(leaf)).collect();
    let checkpoint =
        Checkpoint { origin: "fuzz".into(), size: hashes.len() as u64, root: TreeHash(merkle_root(&hashes)) };

    // A line of an export is the leaf's JSON object with the fields `leaf` and `proof` added.
    let mut lines = Vec::new();
    for (index, leaf) in leaves.iter().enumerate() {
        let proof = serde_json::to_string(&proof(&hashes, index)).unwrap();
        let added_fields = format!(r#","leaf":"{}","proof":{proof}}}"#, BASE64_STANDARD.encode(leaf));
        lines.push([leaf.strip_suffix(b"}").unwrap_or(leaf), added_fields.as_bytes()].concat());
    }

    let lines: Vec<_> = lines.iter().map(Vec::as_slice).collect();
    verify_export(&checkpoint, &lines)
}

/// Runs the verifier. If that accepts the lines, this recomputes the root to confirm that it was right to.
fn verify_export(checkpoint: &Checkpoint, lines: &[&[u8]]) -> bool {
    let mut verifier = Verifier::new(checkpoint.clone(), None, TENANT_KEY);
    for line in lines {
        verifier.read_line(line);
    }
    if !verifier.finish().ok {
        return false;
    }

    let mut hashes = Vec::new();
    for line in lines.iter().map(|line| line.trim_ascii()).filter(|line| !line.is_empty()) {
        let fields: Value = serde_json::from_slice(line).unwrap();
        let leaf = BASE64_STANDARD.decode(fields["leaf"].as_str().unwrap()).unwrap();
        hashes.push(leaf_hash(&leaf));
    }
    assert_eq!(hashes.len() as u64, checkpoint.size);
    assert_eq!(merkle_root(&hashes), checkpoint.root.0);
    true
}

fn merkle_root(hashes: &[Digest]) -> Digest {
    let mut tree = Frontier::default();
    for &hash in hashes {
        tree.push(hash);
    }
    tree.root()
}

/// The proof that an export gives for a leaf: its siblings from the bottom up, while they are on its right.
fn proof(hashes: &[Digest], index: usize) -> Vec<TreeHash> {
    let mut siblings = Vec::new();
    let mut width = 1;
    while index & width == 0 && index + width < hashes.len() {
        let end = hashes.len().min(index + 2 * width);
        siblings.push(TreeHash(merkle_root(&hashes[index + width..end])));
        width *= 2;
    }
    siblings
}
