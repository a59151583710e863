//! When the policy's `[admin]` table requires two approvals, one owner's change is only a proposal.

use serde_json::{Value, json};

use crate::harness::*;

const TWO_OWNERS_POLICY: &str = "[default]\napprovals = 2\n[admin]\napprovals = 2\n";

/// A node with two owners, the tenant `acme`, and [`TWO_OWNERS_POLICY`].
struct TwoOwners {
    admin: ApiClient,
    second_owner: ApiClient,
    bot: ApiClient,
    node: Node,
}

impl TwoOwners {
    async fn start() -> Self {
        let Fixture { admin, bot, node, .. } = Fixture::start().await;
        let second_owner = admin.create_principal("owner2", "owner").await;
        admin.create_tenant("acme", json!({})).await;
        admin.set_policy(TWO_OWNERS_POLICY).await;
        Self { admin, second_owner, bot, node }
    }
}

async fn propose_credential_for_second_owner(admin: &ApiClient) -> Value {
    admin.post_signed("/principals/owner2/credentials", json!({"signing": "hmac"})).await.expect(202)
}

#[tokio::test]
async fn one_owner_cannot_release_a_call_that_needs_two_by_any_administrative_change() {
    let TwoOwners { admin, bot, node, .. } = TwoOwners::start().await;
    let request = bot.submit(deploy()).await;

    // Each change is accepted only as a proposal.
    let grant = json!({"rule": "default", "principal": "bot", "expires_at": seconds_from_now(600)});
    let credential = propose_credential_for_second_owner(&admin).await;
    let invite = admin.invite("approver1").await.expect(202);
    let changes = [
        admin.put_policy(ALLOW_ALL_POLICY).await.expect(202),
        admin.put("/principals/puppet", json!({"roles": ["owner"]})).await.expect(202),
        admin.put("/principals/bot", json!({"roles": ["owner"]})).await.expect(202),
        admin.delete("/principals/approver1").await.expect(202),
        admin.delete("/tenants/acme").await.expect(202),
        admin.put("/tenants/acme", json!({"retain": 604_800})).await.expect(202),
        admin.put("/webhooks/leak", json!({"url": "https://hooks.invalid/"})).await.expect(202),
        admin.post_signed("/grants", grant).await.expect(202),
        credential.clone(),
        invite.clone(),
    ];

    // The proposer can neither cast the second vote nor force a proposal through.
    let device = admin.enrol_device("admin").await;
    for change in &changes {
        let proposal = &change["approval"];
        assert!(string(&proposal["action"]).starts_with("countersign."), "{proposal}");
        assert!(matches!(device.approve(proposal).await.code(), "self_approval" | "already_voted"));
        admin.consume(proposal, "a").await.expect_error(403, "forbidden");
        bot.post("/approvals", json!({"action": proposal["action"]})).await.expect_error(400, "invalid");
        assert_fields(&admin.show(proposal).await, json!({"status": "pending", "quorum": {"received": 1}}));
    }

    // Nothing that was proposed is in effect.
    ApiClient::from_issued(&node.url, &credential)
        .approve(&request)
        .await
        .expect_error(401, "unauthenticated");
    admin.redeem(&invite["code"], random_public_key()).await.expect_error(404, "not_found");
    admin.post_signed("/principals/puppet/credentials", json!({})).await.expect_error(404, "not_found");
    assert_eq!(admin.get("/policy").await.text, TWO_OWNERS_POLICY);
    assert_eq!(admin.get("/tenants/acme").await.expect(200)["retain"], Value::Null);

    // So the owner still has only one vote on the call, even if that vote is remembered.
    admin.vote(&request, json!({"decision": "approve", "remember": "forever"})).await.expect(200);
    device.approve(&request).await.expect_error(409, "already_voted");
    bot.consume(&request, "a").await.expect_error(409, "not_approved");
    assert_eq!(bot.submit(deploy()).await["status"], "pending");
}

#[tokio::test]
async fn an_owner_whom_the_quorum_needs_cannot_be_removed() {
    let TwoOwners { admin, second_owner, node: _node, .. } = TwoOwners::start().await;

    admin.delete("/principals/owner2").await.expect(409);
    admin.delete(&second_owner.credential_path().await).await.expect(409);
}

#[tokio::test]
async fn a_proposal_takes_effect_when_the_second_owner_approves_it() {
    let TwoOwners { admin, second_owner, node, .. } = TwoOwners::start().await;
    let credential = propose_credential_for_second_owner(&admin).await;
    let deletion = admin.delete("/tenants/acme").await.expect(202);

    for change in [&credential, &deletion] {
        assert_eq!(second_owner.approve(&change["approval"]).await.expect(200)["status"], "consumed");
    }

    let new_credential = ApiClient::from_issued(&node.url, &credential);
    assert_eq!(new_credential.get("/me").await.expect(200)["principal"], "owner2");
    admin.get("/tenants/acme").await.expect_error(404, "not_found");
}

#[tokio::test]
async fn a_proposal_is_denied_if_its_subject_has_changed_since() {
    let TwoOwners { admin, second_owner, node: _node, .. } = TwoOwners::start().await;
    let first = admin.put_policy(&format!("{TWO_OWNERS_POLICY}# one")).await.expect(202);
    let second = admin.put_policy(&format!("{TWO_OWNERS_POLICY}# two")).await.expect(202);
    second_owner.approve(&second["approval"]).await.expect(200);

    let vote = second_owner.approve(&first["approval"]).await.expect(200);

    assert_fields(&vote, json!({"status": "denied", "approved": false}));
    assert_contains(&string(&admin.show(&first["approval"]).await["reason"]), "changed");
    assert!(admin.get("/policy").await.text.ends_with("# two"));
}
