//! Forged groups, escalations and single sign-ons.

use countersign_core::api::{PrincipalSpec, SsoSpec};
use countersign_core::base::PublicKey;
use countersign_core::commands::sign_in::{SignIn, VerifiedToken, nonce_for};
use countersign_core::machine::Operation;
use countersign_core::model::{Change, NewCredential, VerificationKey};
use countersign_core::{Digest, Name};
use serde_json::json;

use super::{CREATED, Forgery, RELEASE, assert_reported_in};
use crate::export::verify;
use crate::tenant::{TestTenant, from_json, id_of, signing_key};

const ESCALATED: &str = "APPROVAL_ESCALATED";
const SIGN_IN: &str = "SSO_SIGN_IN";

const POLICY: &str = r#"
[default]
approvals = 2
including = "group:finance"
escalate = { after = "15m", voters = "olga" }
"#;

/// A log in which a member of a group and an escalated voter release a call, and someone then signs in.
fn honest_tenant() -> TestTenant {
    let mut tenant = TestTenant::new();
    tenant.enrol("ann", "approver");
    tenant.enrol("olga", "viewer");
    let settings = from_json::<PrincipalSpec>(&json!({"roles": ["approver"], "groups": ["finance"]})).into();
    let signature = tenant.sign("admin", "PUT", "/api/v1/principals/ann", "");
    tenant.change(signature, Change::PutPrincipal { name: Name::from_static("ann"), settings }).unwrap();
    tenant.set_policy(POLICY);

    let id = tenant.submit("pay");
    tenant.advance_clock(900);
    tenant.approve("ann", id);
    tenant.approve("olga", id);
    tenant.consume(id, "first").unwrap();

    sign_in(&mut tenant);
    tenant
}

fn sign_in(tenant: &mut TestTenant) {
    let mappings = json!([{"group": "staff", "roles": ["approver"]}]);
    let spec = json!({"issuer": "https://id.example", "client_id": "gate", "mappings": mappings});
    let signature = tenant.sign("admin", "PUT", "/api/v1/sso", &spec.to_string());
    tenant.change(signature, Change::PutSso(from_json::<SsoSpec>(&spec).into_config().unwrap())).unwrap();

    let key = PublicKey::from(&signing_key("bob"));
    let now = tenant.now.seconds();
    let claims = json!({
        "iss": "https://id.example", "aud": "gate", "sub": "bob", "groups": ["staff"], "iat": now, "exp": now + 60,
        "nonce": nonce_for(&Name::from_static("default"), key),
    });
    let token = VerifiedToken { claims: from_json(&claims), hash: Digest::of(b"token") };
    let credential = NewCredential { id: id_of("bob"), key: VerificationKey::Ed25519(key), label: None };
    let view = tenant.view();
    let sign_in = SignIn::prepare(view, &view.sso().unwrap(), &token, credential, tenant.now).unwrap();
    tenant.apply(Operation::SignIn(Box::new(sign_in))).unwrap();
}

#[track_caller]
fn assert_reported(problem: &str, forge: impl FnOnce(&mut Forgery) -> usize) {
    assert_reported_in(honest_tenant(), problem, forge);
}

#[test]
fn the_honest_log_verifies() {
    let report = verify(&honest_tenant().export());
    assert!(report.ok, "{:#?}", report.findings);
}

#[test]
fn a_place_that_no_member_filled_is_reported() {
    assert_reported("lacks the approval of group:finance", |log| {
        let joining = log.find(|entry| entry["change"]["after"]["groups"].is_array());
        log.set(joining, "change.after.groups", json!(["legal"]));
        log.first(RELEASE)
    });
}

#[test]
fn an_escalated_vote_without_an_escalation_is_reported() {
    assert_reported("olga who may not vote", |log| {
        log.entries.remove(log.first(ESCALATED));
        log.first(RELEASE)
    });
}

#[test]
fn an_escalated_vote_after_an_early_escalation_is_reported() {
    assert_reported("olga who may not vote", |log| {
        let created_at = log.entries[log.first(CREATED)]["at"].clone();
        log.set(log.first(ESCALATED), "at", created_at);
        log.first(RELEASE)
    });
}

#[test]
fn a_sign_in_that_gives_more_than_the_mappings_is_reported() {
    for (field, value) in
        [("roles", json!(["owner"])), ("groups", json!(["finance"])), ("acts_as", json!(["*"]))]
    {
        assert_reported("than the mappings do", |log| {
            log.set(log.first(SIGN_IN), &format!("change.after.{field}"), value)
        });
    }
}

#[test]
fn a_sign_in_as_another_principal_is_reported() {
    assert_reported("was not linked to ann", |log| log.set(log.first(SIGN_IN), "change.name", json!("ann")));
}

#[test]
fn a_second_principal_for_one_subject_is_reported() {
    assert_reported("was not linked to sso:twin", |log| {
        let again = log.append_copy(log.first(SIGN_IN));
        log.set(again, "change.name", json!("sso:twin"))
    });
}

#[test]
fn a_sign_in_from_another_issuer_is_reported() {
    assert_reported("was not the tenant's provider", |log| {
        log.set(log.first(SIGN_IN), "change.issuer", json!("https://other.example"))
    });
}

#[test]
fn settings_that_no_owner_signed_are_reported() {
    assert_reported("lacks `evidence`", |log| log.set(log.first("SSO_SET"), "evidence", json!(null)));
}

#[test]
fn mappings_that_nobody_signed_are_reported() {
    assert_reported("is not the one that was signed", |log| {
        let set = log.first("SSO_SET");
        log.set(set, "change.after.lifetime", json!(60))
    });
}
