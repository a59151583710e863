//! A change to the policy or to a principal needs an owner's signature, or a proposal that has just passed.

use serde_json::json;

use super::{QUORUM_MET, RELEASE, assert_reported};

#[test]
fn a_policy_that_differs_from_the_signed_one_is_reported() {
    assert_reported("not the one that was signed", |log, _| {
        log.set(log.first("POLICY_SET"), "change.after", json!(""))
    });
}

#[test]
fn a_policy_that_differs_from_the_proposed_one_is_reported() {
    assert_reported("not the one that was signed", |log, sample| {
        let policy_set = log.entry_of(sample.policy_proposal, RELEASE) + 1;
        log.set(policy_set, "change.after", json!(""))
    });
}

#[test]
fn a_change_by_one_owner_when_admin_requires_two_is_reported() {
    assert_reported("1 of the 2 approvals", |log, _| log.append_copy(log.first("POLICY_SET")));
}

#[test]
fn a_proposal_that_is_used_again_is_reported() {
    assert_reported("was not just carried", |log, sample| {
        let policy_set = log.entry_of(sample.policy_proposal, RELEASE) + 1;
        log.append_copy(policy_set)
    });
}

#[test]
fn a_principal_without_an_author_is_reported_after_the_bootstrap() {
    assert_reported("lacks `by`", |log, _| log.append_copy(log.first("PRINCIPAL_SET")));
}

#[test]
fn an_erasure_of_another_request_than_the_signed_one_is_reported() {
    assert_reported("not the one that was signed", |log, sample| {
        log.set(log.first("APPROVAL_ERASED"), "request_id", json!(sample.by_votes))
    });
}

#[test]
fn an_erasure_by_one_owner_when_admin_requires_two_is_reported() {
    assert_reported("1 of the 2 approvals", |log, _| log.append_copy(log.first("APPROVAL_ERASED")));
}

#[test]
fn an_erasure_of_an_open_request_is_reported() {
    assert_reported("still open", |log, sample| {
        let while_approved = log.entry_of(sample.denied, QUORUM_MET) + 1;
        log.insert_copy_before(while_approved, log.first("APPROVAL_ERASED"));
        while_approved
    });
}
