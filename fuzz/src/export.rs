//! Audit exports. One that passes has exactly the leaves that its checkpoint signs.
//!
//! A changed leaf fails its proof, and so never reaches the replay of the log. An input that does not
//! begin with a checkpoint is therefore taken as leaves, and proved as a dishonest node would.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_core::Digest;
use countersign_core::audit::verify::{Verifier, note_in};
use countersign_core::audit::wire::TreeHash;
use countersign_core::audit::{Checkpoint, Frontier, leaf_hash};
use countersign_core::identity::PublicKey;
use serde_json::Value;

fn root(hashes: &[Digest]) -> Digest {
    let mut tree = Frontier::default();
    hashes.iter().for_each(|hash| drop(tree.push(*hash)));
    tree.root()
}

/// The siblings of the leaf `at` from the bottom up, while they lie to its right.
fn proof(hashes: &[Digest], at: usize) -> Vec<TreeHash> {
    let widths = (0..usize::BITS).map(|height| 1 << height);
    let widths = widths.take_while(|width| at & width == 0 && at + width < hashes.len());
    widths.map(|width| TreeHash(root(&hashes[at + width..hashes.len().min(at + 2 * width)]))).collect()
}

fn verify(checkpoint: Checkpoint, lines: &[&[u8]]) -> bool {
    let mut verifier = Verifier::new(checkpoint.clone(), None, PublicKey([7; 32]));
    lines.iter().for_each(|line| _ = verifier.read(line));
    if !verifier.finish().ok {
        return false;
    }
    let hash = |line: &&[u8]| {
        let fields: Value = serde_json::from_slice(line.trim_ascii()).unwrap();
        leaf_hash(&BASE64_STANDARD.decode(fields["leaf"].as_str().unwrap()).unwrap())
    };
    let hashes: Vec<_> = lines.iter().filter(|line| !line.trim_ascii().is_empty()).map(hash).collect();
    assert_eq!((hashes.len() as u64, root(&hashes)), (checkpoint.size, checkpoint.root.0));
    true
}

pub fn fuzz(input: &[u8]) -> bool {
    let lines: Vec<_> = input.trim_ascii_end().split(|&byte| byte == b'\n').collect();
    if let Ok(note) = note_in(lines[0])
        && let Ok(checkpoint) = Checkpoint::claimed(&note)
    {
        assert!(Checkpoint::open(&note, PublicKey([7; 32])).is_err());
        return verify(checkpoint, &lines[1..]);
    }
    let hashes: Vec<_> = lines.iter().map(|leaf| leaf_hash(leaf)).collect();
    let prove = |(at, leaf): (usize, &&[u8])| {
        let proof = serde_json::to_string(&proof(&hashes, at)).unwrap();
        let rest = format!(r#","leaf":"{}","proof":{proof}}}"#, BASE64_STANDARD.encode(leaf));
        [leaf.strip_suffix(b"}").unwrap_or(leaf), rest.as_bytes()].concat()
    };
    let proved: Vec<_> = lines.iter().enumerate().map(prove).collect();
    let checkpoint =
        Checkpoint { origin: "fuzz".into(), size: hashes.len() as u64, root: TreeHash(root(&hashes)) };
    verify(checkpoint, &proved.iter().map(Vec::as_slice).collect::<Vec<_>>())
}
