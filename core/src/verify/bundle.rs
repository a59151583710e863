//! Verifies a bundle offline, using nothing but one of the tenant's public keys.
//!
//! The proofs tie each entry to the checkpoint, the digest ties the call to the entries, and the bundle's signature
//! ties down which entries and which call it has. So no part can be changed, added or left out.

use serde::Serialize;

use super::inclusion::is_included;
use super::line::Line;
use super::replay::{CheckpointSignature, Replay, TenantKeys};
use super::{Checked, KeyRotation, Signatures, VotingKey};
use crate::api::{Bundle, BundledCall, Checkpoint};
use crate::base::PublicKey;
use crate::base::merkle::leaf_hash;
use crate::base::signature::Signature;
use crate::model::{AuditEvent, Entry};
use crate::{Id, Refusal};

/// What a bundle has been shown to say. `countersign audit verify-bundle --json` prints it.
#[derive(Clone, Debug, Serialize)]
pub struct BundleReport {
    pub request: Id,
    pub call: Option<BundledCall>,
    pub checkpoint: Checkpoint,
    /// The request's own entries.
    pub history: Vec<Entry>,
    /// The entries that those rest on.
    pub supporting: Vec<Entry>,
    pub votes: Signatures,
    pub keys: Vec<VotingKey>,
    pub rotations: Vec<KeyRotation>,
}

/// `key` is any key that the tenant had by the time that the bundle was made.
pub fn verify_bundle(bundle: Bundle, key: PublicKey) -> Result<BundleReport, Refusal> {
    check(bundle, key).map_err(Refusal::invalid)
}

fn check(bundle: Bundle, key: PublicKey) -> Checked<BundleReport> {
    let about_checkpoint = |problem: String| format!("its checkpoint: {problem}");
    let checkpoint = Checkpoint::parse_unverified(&bundle.checkpoint)
        .map_err(|refusal| about_checkpoint(refusal.message))?;
    let entries = prove_entries(&bundle, &checkpoint)?;

    // A wrong key would make entries fail too, so their problems are reported after those of the signatures.
    let mut replay = Replay::new(TenantKeys::new(checkpoint.origin.clone(), key));
    let replayed: Vec<_> = entries.iter().map(|entry| replay.apply_from_excerpt(entry)).collect();

    let keys = &replay.tenant_keys;
    let note = CheckpointSignature::Note(bundle.checkpoint.clone());
    keys.check_signer(&note, checkpoint.size, checkpoint.size).map_err(about_checkpoint)?;
    check_bundle_signature(&bundle, &entries, keys.key_at(checkpoint.size))?;
    for (entry, result) in entries.iter().zip(replayed) {
        result.map_err(|problem| format!("entry {}: {problem}", entry.index))?;
    }

    let (history, supporting): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| entry.request_id == Some(bundle.request));
    check_call(bundle.call.as_ref(), &history)?;
    Ok(BundleReport {
        request: bundle.request,
        call: bundle.call,
        checkpoint,
        history,
        supporting,
        votes: replay.statistics.votes,
        keys: replay.statistics.keys.into_values().collect(),
        rotations: replay.tenant_keys.rotations,
    })
}

fn prove_entries(bundle: &Bundle, checkpoint: &Checkpoint) -> Checked<Vec<Entry>> {
    let mut entries = Vec::<Entry>::new();
    for (position, text) in bundle.entries.iter().enumerate() {
        let Line { leaf, proof, entry } = Line::parse(text.as_str().as_bytes())
            .map_err(|cause| format!("item {} of its entries was changed: {cause}", position + 1))?;
        if !is_included(checkpoint, entry.index, leaf_hash(&leaf), &proof) {
            return Err(format!(
                "entry {}: its leaf and proof are not those that the checkpoint signs",
                entry.index
            ));
        }
        if entries.last().is_some_and(|previous| previous.index >= entry.index) {
            return Err(format!("entry {}: it is out of order", entry.index));
        }
        entries.push(entry);
    }
    Ok(entries)
}

fn check_bundle_signature(bundle: &Bundle, entries: &[Entry], signer: Option<PublicKey>) -> Checked {
    let text = bundle.signed_text(entries.iter().map(|entry| entry.index));
    match (bundle.signature.parse(), signer) {
        (Ok(Signature::Ed25519(signature)), Some(key)) if key.verifies(text.as_bytes(), &signature) => Ok(()),
        _ => Err(
            "its signature does not match: its call or request was changed, or an entry added or left out"
                .into(),
        ),
    }
}

fn check_call(call: Option<&BundledCall>, history: &[Entry]) -> Checked {
    let created = history.first().filter(|entry| entry.event == AuditEvent::RequestCreated);
    let created = created.ok_or("it lacks the entry that created the request")?;
    let is_logged = |call: &BundledCall| {
        created.digest == Some(call.digest())
            && created.action.as_ref() == Some(&call.action)
            && created.agent_id.as_ref() == Some(&call.agent_id)
            && created.namespace.as_ref() == Some(&call.namespace)
    };
    if !call.is_none_or(is_logged) {
        return Err("its call is not the one that the log has the digest of".into());
    }
    Ok(())
}
