//! A release by a grant needs a live grant that covers the call, and that its voters really signed.

use serde_json::json;

use super::{CREATED, Forgery, QUORUM_MET, RELEASE, VOTE, assert_reported};
use crate::sample_log::SampleLog;
use crate::tenant::id_of;

/// The entry that created the grant of the request `by_grant`. The request was submitted right after it.
fn grant_created(log: &Forgery, sample: &SampleLog) -> usize {
    log.entry_of(sample.by_grant, CREATED) - 1
}

#[test]
fn an_action_outside_the_grant_is_reported() {
    assert_reported("does not cover", |log, sample| {
        log.set(log.entry_of(sample.by_grant, CREATED), "action", json!("pay.large"));
        log.entry_of(sample.by_grant, RELEASE)
    });
}

#[test]
fn an_expired_grant_is_reported() {
    assert_reported("does not cover", |log, sample| {
        log.set(log.entry_of(sample.by_grant, RELEASE), "at", json!(sample.tenant.now.plus_seconds(3600)))
    });
}

#[test]
fn a_grant_that_was_never_created_is_reported() {
    assert_reported("never given", |log, sample| {
        let authority = format!("grant:{}", id_of("none"));
        log.set(log.entry_of(sample.by_grant, RELEASE), "authority", json!(authority))
    });
}

#[test]
fn a_grant_that_had_ended_is_reported() {
    assert_reported("had ended", |log, sample| {
        let release =
            log.insert_copy_before(log.entry_of(sample.by_grant, RELEASE), grant_created(log, sample));
        log.set(release - 1, "event", json!("GRANT_ENDED"));
        release
    });
}

#[test]
fn a_call_beyond_max_calls_is_reported() {
    assert_reported("no calls left", |log, sample| {
        let approval = log.entry_of(sample.by_grant, QUORUM_MET);
        let release = log.insert_copy_before(log.entry_of(sample.by_grant, RELEASE), approval);
        release - 1
    });
}

#[test]
fn a_cap_that_is_higher_than_the_signed_one_is_reported() {
    assert_reported("not the one that was signed", |log, sample| {
        log.set(grant_created(log, sample), "change.max_calls", json!(100))
    });
}

#[test]
fn a_grant_that_remembers_another_call_is_reported() {
    assert_reported("remembers a call other than", |log, sample| {
        let remembered_grant = log.entry_of(sample.remembered, QUORUM_MET) - 1;
        log.set(remembered_grant, "change.action", json!("note.burn"))
    });
}

#[test]
fn a_grant_that_remembers_a_vote_for_only_one_call_is_reported() {
    assert_reported("who has no approval", |log, sample| {
        let id = sample.remembered;
        let only_once = json!({"decision": "approve", "digest": sample.tenant.request(id).digest});
        let signature = sample.tenant.sign("approver1", "POST", &id.to_string(), &only_once.to_string());
        log.set(log.entry_of(id, VOTE), "evidence", json!(signature.evidence()));
        log.entry_of(sample.by_remembered_vote, RELEASE)
    });
}
