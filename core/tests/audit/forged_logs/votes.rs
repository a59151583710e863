//! A logged vote must be exactly what its voter signed, with a key that the voter held at the time.

use countersign_core::Digest;
use countersign_core::base::PublicKey;
use serde_json::{Value, json};

use super::{CREATED, QUORUM_MET, VOTE, WITHDRAWAL, assert_reported};
use crate::tenant::signing_key;

#[test]
fn a_changed_body_is_reported() {
    assert_reported("signature of approver1 does not match", |log, sample| {
        log.set(log.entry_of(sample.by_votes, VOTE), "evidence.body", json!(r#"{"decision":"approve"}"#))
    });
}

#[test]
fn a_missing_body_is_reported() {
    assert_reported("lacks the body", |log, sample| {
        log.set(log.entry_of(sample.by_votes, VOTE), "evidence.body", Value::Null)
    });
}

#[test]
fn an_approved_simulation_that_is_logged_as_an_execution_is_reported() {
    assert_reported("approver1 signed approve (simulate)", |log, sample| {
        log.set(log.entry_of(sample.simulated, VOTE), "mode", json!("execute"))
    });
}

#[test]
fn a_denial_that_is_logged_as_an_approval_is_reported() {
    assert_reported("approver2 signed deny", |log, sample| {
        let denial = log.entry_of(sample.denied, QUORUM_MET) + 1;
        log.set(denial, "decision", json!("approve"))
    });
}

#[test]
fn a_signature_from_another_request_is_reported() {
    assert_reported("other than a decision on this request", |log, sample| {
        let evidence = log.entries[log.entry_of(sample.denied, VOTE)]["evidence"].clone();
        log.set(log.entry_of(sample.by_votes, VOTE), "evidence", evidence)
    });
}

#[test]
fn a_digest_that_the_voter_did_not_sign_is_reported() {
    assert_reported("signed another digest", |log, sample| {
        let digest = json!(Digest::of(b"other"));
        log.set(log.entry_of(sample.by_votes, CREATED), "digest", digest.clone());
        log.set(log.entry_of(sample.by_votes, VOTE), "digest", digest)
    });
}

#[test]
fn a_stale_signature_is_reported() {
    assert_reported("at another time", |log, sample| {
        log.set(log.entry_of(sample.by_votes, VOTE), "at", json!(sample.tenant.now.plus_seconds(301)))
    });
}

#[test]
fn a_peers_withdrawal_that_is_logged_as_an_approval_is_reported() {
    assert_reported("peer:acme did not sign approve_execute", |log, sample| {
        let withdrawal = log.entries[log.entry_of(sample.with_peer, WITHDRAWAL)]["evidence"].clone();
        let peers_vote = log.entry_of(sample.with_peer, VOTE) + 1;
        log.set(peers_vote, "evidence", withdrawal)
    });
}

#[test]
fn a_vote_that_is_attributed_to_someone_else_is_reported() {
    assert_reported("not issued to owner2", |log, sample| {
        log.set(log.entry_of(sample.by_votes, VOTE), "by", json!("owner2"))
    });
}

#[test]
fn a_key_that_was_never_issued_is_reported() {
    assert_reported("not issued to approver1", |log, sample| {
        let key = PublicKey::from(&signing_key("node"));
        log.set(log.entry_of(sample.by_votes, VOTE), "evidence.public_key", json!(key))
    });
}

#[test]
fn an_hmac_in_place_of_an_ed25519_signature_is_reported() {
    assert_reported("not of the kind", |log, sample| {
        let hmac = format!("sha256={}", Digest::of(b""));
        log.set(log.entry_of(sample.by_votes, VOTE), "evidence.signature", json!(hmac))
    });
}

#[test]
fn a_vote_with_a_revoked_key_is_reported() {
    assert_reported("had been revoked", |log, sample| {
        // The revoked key is that of `approver2`, who cast the second vote.
        let first_vote = log.entry_of(sample.by_votes, VOTE);
        log.insert_copy_before(first_vote, log.first("CREDENTIAL_REVOKED")) + 1
    });
}
