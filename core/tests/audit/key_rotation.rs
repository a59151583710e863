//! A log whose tenant has rotated its key verifies under any of its keys, and under no other.

use countersign_core::Digest;
use countersign_core::api::{Checkpoint, KeySuccession};
use countersign_core::base::{SecretKey, TenantKey};
use countersign_core::verify::{Report, Verifier, extract_note};
use serde_json::{Value, json};

use crate::tenant::{TestTenant, own_public_key, tenant_key};

/// The names of the keys of [`rotated_twice`], oldest first.
const KEYS: [&str; 3] = ["default", "second", "third"];

/// Returns the tenant, and a checkpoint under each of its keys.
fn rotated_twice() -> (TestTenant, Vec<String>) {
    let mut tenant = TestTenant::new();
    let mut checkpoints = vec![tenant.checkpoint()];
    for name in &KEYS[1..] {
        tenant.rotate_key(name);
        checkpoints.push(tenant.checkpoint());
    }
    (tenant, checkpoints)
}

fn verify(export: &[String], key: &str, earlier: Option<&str>) -> Report {
    let note = extract_note(export[0].as_bytes()).unwrap();
    let mut verifier = Verifier::for_notes(&note, earlier, tenant_key(key).public()).unwrap();
    for line in &export[1..] {
        if !verifier.read_line(line.as_bytes()) {
            break;
        }
    }
    verifier.finish()
}

#[track_caller]
fn assert_reported(report: &Report, problem: &str) {
    assert!(!report.ok);
    assert!(
        report.findings.iter().any(|finding| finding.problem.contains(problem)),
        "{:#?}",
        report.findings
    );
}

/// A checkpoint of the tenant's log, with the right origin, that the key `name` signs.
fn checkpoint_by(tenant: &TestTenant, name: &str) -> String {
    let own_name = tenant.view().tenant().unwrap().name;
    let seed = SecretKey(Digest::of(name.as_bytes()).0);
    let key = TenantKey::from_seed(own_name, &seed).succeeding(own_public_key());
    Checkpoint::sign(&tenant.view().counters().unwrap().audit_log, &key)
}

/// Verifies the log under its first key, after `forge` has edited the entry of its last rotation.
fn verify_forged(forge: impl FnOnce(&mut Value)) -> Report {
    let (mut tenant, _) = rotated_twice();
    let mut entries = tenant.entries();
    forge(entries.last_mut().unwrap());
    tenant.replace_log(entries);
    verify(&tenant.export(), "default", None)
}

#[test]
fn every_key_verifies_the_log_against_every_earlier_checkpoint() {
    let (tenant, checkpoints) = rotated_twice();
    for key in KEYS {
        for earlier in &checkpoints {
            let report = verify(&tenant.export(), key, Some(earlier));
            assert!(report.ok, "{key}: {:?}", report.findings);
            assert_eq!(report.rotations.len(), 2);

            let earlier = Checkpoint::parse_unverified(earlier).unwrap();
            assert_eq!(report.grew_from, Some(earlier.size));
            assert_eq!(report.checkpoint.origin, earlier.origin);
        }
    }
}

#[test]
fn a_key_that_the_tenant_never_had_verifies_nothing() {
    let (tenant, _) = rotated_twice();
    assert_reported(&verify(&tenant.export(), "acme", None), "no signature by this public key");
}

#[test]
fn a_replaced_key_cannot_sign_for_the_log() {
    let (tenant, _) = rotated_twice();
    let forged = checkpoint_by(&tenant, "second");
    let mut forged_export = tenant.export();
    forged_export[0] = json!({"checkpoint": forged}).to_string();

    for key in KEYS {
        assert_reported(&verify(&forged_export, key, None), "the export's checkpoint");
        assert_reported(&verify(&tenant.export(), key, Some(&forged)), "the earlier checkpoint");
    }
}

#[test]
fn a_successor_that_a_leaked_key_signed_does_not_verify_under_the_real_successor() {
    let mut fork = TestTenant::new();
    fork.rotate_key("thief");
    assert_reported(&verify(&fork.export(), "second", None), "no signature by this public key");
}

#[test]
fn an_export_that_ends_before_its_rotation_does_not_verify() {
    let (tenant, _) = rotated_twice();
    let mut export = tenant.export();
    export.pop();
    for key in KEYS {
        assert_reported(&verify(&export, key, None), "it was dropped");
    }
}

#[test]
fn a_successor_that_the_current_key_did_not_sign_is_reported() {
    let by_stranger = KeySuccession::sign(&tenant_key("acme"), tenant_key("third").public(), false);
    let by_replaced_key = KeySuccession::sign(&tenant_key("default"), tenant_key("third").public(), false);
    let reports = [
        verify_forged(|entry| entry["change"] = json!(by_stranger)),
        verify_forged(|entry| entry["change"] = json!(by_replaced_key)),
        verify_forged(|entry| entry["change"]["leaked"] = json!(true)),
    ];
    for report in reports {
        assert_reported(&report, "was not signed by the key that the tenant had");
    }
}

#[test]
fn a_rotation_without_an_owners_signature_is_reported() {
    assert_reported(&verify_forged(|entry| entry["evidence"] = Value::Null), "evidence");
}
