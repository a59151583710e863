//! Under `[admin]`, one owner cannot do what takes two.

use reqwest::Method;
use serde_json::json;

use super::principals::public_key;
use super::*;

const GUARDED: &str = "[default]\napprovals = 2\n[admin]\napprovals = 2\n";

#[tokio::test]
async fn no_calls_by_one_owner_release_what_needs_two() {
    let Cast { admin, bot, node: _node, .. } = Cast::start().await;
    let second = admin.principal("owner2", &["owner"]).await;
    admin.tenant("acme", json!({})).await;
    admin.set_policy(GUARDED).await;
    let request = bot.submit(deploy()).await;
    let post = async |path: &str, body: Value| admin.signed(Method::POST, path, &body.to_string()).await;
    let grant = json!({"rule": "default", "principal": "bot", "expires_at": in_seconds(600)});
    let credential = post("/principals/owner2/credentials", json!({"signing": "hmac"})).await.expect(202);
    let invite = post("/principals/approver1/invites", json!({})).await.expect(202);
    let proposals = [
        admin.signed(Method::PUT, "/policy", "[default]\neffect = \"allow\"").await.expect(202),
        admin.put("/principals/puppet", json!({"roles": ["owner"]})).await.expect(202),
        admin.put("/principals/bot", json!({"roles": ["owner"]})).await.expect(202),
        admin.delete("/principals/approver1").await.expect(202),
        admin.delete("/tenants/acme").await.expect(202),
        admin.put("/tenants/acme", json!({"retain": 604_800})).await.expect(202),
        admin.put("/webhooks/leak", json!({"url": "https://hooks.invalid/"})).await.expect(202),
        post("/grants", grant).await.expect(202),
        credential.clone(),
        invite.clone(),
    ];
    let forged =
        Caller::new(&admin.url, &text(&credential["api_key"])).with_secret(&text(&credential["secret"]));
    forged.approve(&request).await.refused(401, "unauthenticated");
    let redeem = json!({"code": invite["code"], "public_key": public_key(1)});
    admin.post("/invites/redeem", redeem).await.refused(404, "not_found");
    post("/principals/puppet/credentials", json!({})).await.refused(404, "not_found");
    admin.delete("/principals/owner2").await.expect(409);
    let only = text(&second.get("/me").await.expect(200)["credential"]);
    admin.delete(&format!("/principals/owner2/credentials/{only}")).await.expect(409);

    let device = admin.device("admin").await;
    for proposal in proposals.iter().map(|reply| &reply["approval"]) {
        assert!(text(&proposal["action"]).starts_with("countersign."), "{proposal}");
        assert!(matches!(device.approve(proposal).await.code(), "self_approval" | "already_voted"));
        admin.consume(proposal, "a").await.refused(403, "forbidden");
        bot.post("/approvals", json!({"action": proposal["action"]})).await.refused(400, "invalid");
        assert_has(&admin.show(proposal).await, json!({"status": "pending", "quorum": {"received": 1}}));
    }
    admin.decide(&request, json!({"decision": "approve", "remember": "forever"})).await.expect(200);
    device.approve(&request).await.refused(409, "already_voted");
    bot.consume(&request, "a").await.refused(409, "not_approved");
    assert_eq!(bot.submit(deploy()).await["status"], "pending");
    assert_eq!(admin.get("/policy").await.text, GUARDED);
    assert_eq!(admin.get("/tenants/acme").await.expect(200)["retain"], Value::Null);

    for passed in [&credential, &proposals[4]] {
        assert_eq!(second.approve(&passed["approval"]).await.expect(200)["status"], "consumed");
    }
    assert_eq!(forged.get("/me").await.expect(200)["principal"], "owner2");
    admin.get("/tenants/acme").await.refused(404, "not_found");
}

#[tokio::test]
async fn a_proposal_is_denied_if_its_subject_has_changed() {
    let node = Node::start().await;
    let (admin, second) = (node.admin(), node.admin().principal("owner2", &["owner"]).await);
    admin.set_policy(GUARDED).await;
    let propose =
        async |note| admin.signed(Method::PUT, "/policy", &format!("{GUARDED}# {note}")).await.expect(202);
    let (stale, passed) = (propose("one").await["approval"].take(), propose("two").await["approval"].take());
    second.approve(&passed).await.expect(200);
    assert_has(&second.approve(&stale).await.expect(200), json!({"status": "denied", "approved": false}));
    assert_says(&text(&admin.show(&stale).await["reason"]), "changed");
    assert!(admin.get("/policy").await.text.ends_with("# two"));
}
