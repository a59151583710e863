//! A release must meet the rule of the logged policy, and must happen only once.

use countersign_core::policy::Policy;
use serde_json::{Value, json};

use super::{CREATED, Forgery, QUORUM_MET, RELEASE, WITHDRAWAL, assert_reported};
use crate::export::verify;
use crate::sample_log::POLICY;
use crate::tenant::TestTenant;

/// Has a release that needs two approvals claim that it needed one, and that it had `approvers`.
#[track_caller]
fn assert_approvers_are_reported(problem: &str, approvers: Value) {
    assert_reported(problem, |log, sample| {
        let release = log.entry_of(sample.by_votes, RELEASE);
        log.set(release, "required", json!(1));
        log.set(release, "approvers", approvers)
    });
}

#[test]
fn too_few_approvals_are_reported() {
    assert_approvers_are_reported("1 of the 2 approvals", json!(["approver1"]));
}

#[test]
fn an_approver_who_is_counted_twice_is_reported() {
    assert_approvers_are_reported("approver1 twice", json!(["approver1", "approver1"]));
}

#[test]
fn an_approver_who_never_voted_is_reported() {
    assert_approvers_are_reported("owner2, who has no approval", json!(["approver1", "owner2"]));
}

#[test]
fn an_approval_whose_credential_was_revoked_is_reported() {
    assert_reported("after the credential was revoked", |log, sample| {
        log.insert_copy_before(log.entry_of(sample.by_votes, RELEASE), log.first("CREDENTIAL_REVOKED"))
    });
}

#[test]
fn an_approval_that_had_lapsed_is_reported() {
    assert_reported("after the vote had lapsed", |log, sample| {
        log.set(log.entry_of(sample.by_votes, RELEASE), "at", json!(sample.tenant.now.plus_seconds(60)))
    });
}

#[test]
fn an_approval_that_was_withdrawn_is_reported() {
    assert_reported("peer:acme, who has no approval", |log, sample| {
        let withdrawal = log.entry_of(sample.with_peer, WITHDRAWAL);
        log.insert_copy_before(log.entry_of(sample.with_peer, RELEASE), withdrawal)
    });
}

#[test]
fn an_execution_of_an_approved_simulation_is_reported() {
    assert_reported("only a simulation", |log, sample| {
        log.set(log.entry_of(sample.simulated, RELEASE), "mode", json!("execute"))
    });
}

#[test]
fn a_self_approval_is_reported() {
    assert_reported("on their own request", |log, sample| {
        log.set(log.entry_of(sample.by_votes, CREATED), "by", json!("approver1"));
        log.entry_of(sample.by_votes, RELEASE)
    });
}

#[test]
fn an_approver_who_had_lost_the_role_is_reported() {
    assert_reported("who may not vote", |log, sample| {
        let principal_set = log.find(|entry| entry["change"]["name"] == "approver1");
        let release = log.insert_copy_before(log.entry_of(sample.by_votes, RELEASE), principal_set);
        log.set(release - 1, "change.after.roles", json!(["viewer"]));
        release
    });
}

#[test]
fn a_missing_required_approver_is_reported() {
    assert_reported("lacks the approval of owner2", |log, sample| {
        let stricter = POLICY.replacen("approvals = 2", "approvals = 2\nincluding = 'owner2'", 1);
        log.set(log.first("POLICY_SET"), "change.after", json!(stricter));
        log.entry_of(sample.by_votes, RELEASE)
    });
}

#[test]
fn a_release_after_a_denial_is_reported() {
    assert_reported("approver2 had denied", |log, sample| {
        let denial = log.entry_of(sample.denied, "APPROVAL_DENIED");
        log.replace_with_release(denial, log.entry_of(sample.denied, QUORUM_MET))
    });
}

#[test]
fn a_release_by_policy_under_a_rule_that_asks_is_reported() {
    assert_reported("which asks people", |log, sample| {
        log.set(log.entry_of(sample.by_votes, RELEASE), "authority", json!("policy"))
    });
}

#[test]
fn a_release_under_a_rule_that_does_not_match_the_call_is_reported() {
    assert_reported("does not let", |log, sample| {
        log.set(log.entry_of(sample.by_policy, CREATED), "action", json!("fs.write"));
        log.entry_of(sample.by_policy, RELEASE)
    });
}

#[test]
fn a_release_under_the_default_that_skips_a_matching_rule_is_reported() {
    assert_reported("does not let", |log, sample| {
        log.set(log.entry_of(sample.by_votes, RELEASE), "rule", json!("default"))
    });
}

#[test]
fn a_local_request_that_is_released_as_if_it_were_a_mirror_is_reported() {
    assert_reported("this tenant's own", |log, sample| {
        log.set(log.entry_of(sample.by_votes, RELEASE), "authority", json!("home"))
    });
}

#[test]
fn a_mirror_that_is_released_on_local_votes_is_reported() {
    assert_reported("only its home", |log, _| {
        let consumed_at_home = log.find(|entry| entry["authority"] == "home");
        let local_approval = consumed_at_home - 1;
        log.replace_with_release(consumed_at_home, local_approval)
    });
}

#[test]
fn a_second_release_is_reported() {
    assert_reported("released or closed before", |log, sample| {
        log.append_copy(log.entry_of(sample.by_votes, RELEASE))
    });
}

#[test]
fn a_request_that_is_logged_again_from_its_creation_is_reported() {
    assert_reported("is not new", |log, sample| {
        let second_creation = log.entries.len();
        let history = log.entry_of(sample.by_votes, CREATED)..=log.entry_of(sample.by_votes, RELEASE);
        log.entries.extend_from_within(history);
        second_creation
    });
}

#[test]
fn a_deny_rule_is_checked_by_the_matching_that_was_in_force() {
    let mut tenant = TestTenant::new();
    tenant.set_policy("[[rule]]\nname = 'drops'\naction = 'DROP'\neffect = 'deny'");
    // To a release that compared names byte for byte, that rule had nothing to do with `drop`.
    let without_the_rule = Policy::compile_stored("", 1).unwrap();
    let id = tenant.submit_under(&without_the_rule, "Worker-1", "drop");
    tenant.approve("admin", id);
    tenant.consume(id, "first").unwrap();
    assert!(verify(&tenant.export()).ok);

    let mut forgery = Forgery { entries: tenant.entries() };
    forgery.set(forgery.first("POLICY_SET"), "change.denials_ignore_case", json!(true));
    let release = forgery.first(RELEASE) as u64;
    tenant.replace_log(forgery.entries);
    assert!(verify(&tenant.export()).findings.iter().any(|finding| finding.entry == Some(release)));
}
