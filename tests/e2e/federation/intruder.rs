//! What a node makes of a peer that does not keep to the protocol, or to its place.

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::stranger::{Stranger, note, own};
use super::*;
use crate::harness::Port;

/// A node with a pending request that only the peer `customer` can approve.
struct Scene {
    node: Node,
    admin: Caller,
    key: String,
    peer: Stranger,
    request: Value,
    /// Where the node sends its own notes. Nothing answers.
    port: Port,
}

impl Scene {
    async fn with(roles: &[&str]) -> Self {
        let node = node().await;
        let admin = node.admin();
        let key = text(&admin.get("/identity").await.expect(200)["public_key"]);
        admin.set_policy("[default]\nincluding = [\"peer:customer\"]").await;
        let request = admin.submit(call()).await;
        let scene = Self { node, admin, key, peer: Stranger::new(), request, port: Port::reserve() };
        scene.grant(roles).await;
        scene
    }

    async fn grant(&self, roles: &[&str]) {
        let spec = json!({
            "addresses": [self.port.address()], "tenant": Stranger::TENANT, "public_key": self.peer.public_key(),
            "roles": roles, "namespaces": ["prod/*"],
        });
        assert!(matches!(self.admin.put("/peers/customer", spec).await.status, 200 | 201));
    }

    fn vote(&self, number: u64, stance: &str) -> String {
        note(number, &self.request["id"], self.peer.vote(&self.key, &self.request, stance))
    }

    /// The requests, and the size and root of the audit log.
    async fn state(&self) -> (Vec<Value>, String) {
        let checkpoint = self.admin.get("/audit/checkpoint").await;
        assert_eq!(checkpoint.status, 200);
        (requests(&self.admin).await, checkpoint.text)
    }
}

fn ask(number: u64) -> String {
    note(number, &own(number), Stranger::ask("deploy", "prod/web", json!({})))
}

#[tokio::test]
async fn only_the_pinned_key_gets_past_the_handshake_and_never_into_the_cluster() {
    let scene = Scene::with(&["agent", "approver"]).await;
    let (before, other, node) = (scene.state().await, Stranger::new(), &scene.node);
    let notes = ask(1) + &scene.vote(2, "approve_execute");
    let refusals = [
        (other.call(node).await, "no peer of the tenant"),
        (other.call_as(&scene.peer, "countersign-peer/1", node).await, "handshake failed"),
        (scene.peer.call_as(&scene.peer, "countersign-peer/0", node).await, "handshake failed"),
        (scene.peer.call_as(&scene.peer, "countersign-cluster/1", node).await, "master key"),
    ];
    for (line, cause) in refusals {
        let why = line.send(&notes).await.unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
    assert_eq!(scene.state().await, before);

    let line = scene.peer.call(node).await;
    assert_eq!(line.send(&notes).await.unwrap(), ["taken"; 2]);
    assert_eq!(scene.admin.show(&scene.request).await["status"], "approved");
    scene.admin.delete("/peers/customer").await.expect(204);
    assert!(line.send(ask(3)).await.unwrap_err().contains("no peer of the tenant"));
    scene.admin.consume(&scene.request, "late").await.refused(409, "quorum_lost");
}

#[tokio::test]
async fn a_peer_does_nothing_outside_its_roles_and_namespaces() {
    let scene = Scene::with(&["viewer"]).await;
    let hidden = scene.admin.submit(json!({"action": "deploy", "namespace": "staging"})).await;
    let (line, before) = (scene.peer.call(&scene.node).await, scene.state().await);
    assert_eq!(line.tell(&ask(1)).await, "forbidden");
    assert_eq!(line.tell(&scene.vote(2, "approve_execute")).await, "forbidden");
    assert_eq!(line.tell(&scene.vote(3, "deny")).await, "forbidden");
    assert_eq!(scene.state().await, before);

    scene.grant(&["agent", "approver"]).await;
    let (before, id) = (scene.state().await, &scene.request["id"]);
    let changed = |mut says: Value, pointer: &str, value: Value| {
        *says.pointer_mut(pointer).unwrap() = value;
        says
    };
    let (asks, votes) =
        (Stranger::ask("deploy", "prod/web", json!({})), scene.peer.vote(&scene.key, &scene.request, "deny"));
    let another_digest = changed(scene.request.clone(), "/digest", hidden["digest"].clone());
    let cases = [
        (&own(1), Stranger::ask("deploy", "staging", json!({})), "forbidden"),
        (&own(1), Stranger::ask("countersign.policy.set", "prod/web", json!({})), "invalid"),
        (&own(1), changed(asks, "/pending/content/arguments", "[1]".into()), "digest_mismatch"),
        (&hidden["id"], scene.peer.vote(&scene.key, &hidden, "deny"), "not_found"),
        (id, changed(votes, "/vote/stance", "approve_execute".into()), "bad_signature"),
        (id, Stranger::new().vote(&scene.key, &scene.request, "deny"), "bad_signature"),
        (id, scene.peer.vote(&Stranger::new().public_key(), &scene.request, "deny"), "bad_signature"),
        (id, scene.peer.vote(&scene.key, &another_digest, "deny"), "digest_mismatch"),
        // Only a home says how a request stands, so this is about a mirror that does not exist.
        (id, json!({"status": "approved"}), "taken"),
    ];
    for (number, (id, says, word)) in (10..).zip(cases) {
        assert_eq!(line.tell(&note(number, id, says.clone())).await, word, "{says}");
    }
    assert_eq!(scene.state().await, before);

    scene.admin.set_policy("").await;
    assert_eq!(line.tell(&scene.vote(30, "approve_execute")).await, "not_eligible");
}

#[tokio::test]
async fn old_notes_change_nothing_also_after_a_crash() {
    let mut scene = Scene::with(&["agent", "approver"]).await;
    let history = [
        scene.vote(1, "approve_execute"),
        scene.vote(2, "withdraw"),
        ask(3),
        note(4, &own(3), json!({"status": "cancelled"})),
    ];
    assert_eq!(scene.peer.call(&scene.node).await.send(history.concat()).await.unwrap(), ["taken"; 4]);
    let before = scene.state().await;
    assert_eq!(before.0.iter().map(|it| text(&it["status"])).collect::<Vec<_>>(), ["pending", "cancelled"]);
    for _ in 0..2 {
        let line = scene.peer.call(&scene.node).await;
        for old in history.iter().rev().chain([&ask(2)]) {
            assert_eq!(line.tell(old).await, "taken");
        }
        assert_eq!(scene.state().await, before);
        scene.node.kill();
        scene.node.resume().await;
    }
    // A new number does not reopen what has closed.
    let again = note(5, &own(3), Stranger::ask("deploy", "prod/web", json!({})));
    assert_eq!(scene.peer.call(&scene.node).await.tell(&again).await, "taken");
    assert_eq!(scene.state().await, before);
}

#[tokio::test]
async fn malformed_and_oversized_notes_are_refused_and_the_next_is_taken() {
    let scene = Scene::with(&["agent", "approver"]).await;
    let (line, before, sound) = (scene.peer.call(&scene.node).await, scene.state().await, ask(1));
    let malformed: [Vec<u8>; 9] = [
        b"\xff\xfe\x00".into(),
        b"[]".into(),
        b"{}".into(),
        "[".repeat(100_000).into(),
        sound[..sound.len() / 2].into(),
        sound.replace("\"epoch\":0", "\"epoch\":0,\"epoch\":1").into(),
        sound.replace("\"epoch\":0", "\"epoch\":0,\"extra\":1").into(),
        sound.replace("\"number\":1", "\"number\":-1").into(),
        note(1, &own(1), Stranger::ask(&"a".repeat(257), "prod/web", json!({}))).into(),
    ];
    for bytes in malformed {
        assert_eq!(line.send(&bytes).await.unwrap(), ["invalid"], "{:.200}", String::from_utf8_lossy(&bytes));
    }
    let large = Stranger::ask("import", "prod/web", "x".repeat(1 << 20).into());
    assert_eq!(line.tell(&note(1, &own(1), large)).await, "too_large");
    assert!(line.send("?\n".repeat(1000)).await.unwrap().len() <= 64);
    let why = line.send(sound.clone() + &" ".repeat(3 << 20)).await.unwrap_err();
    assert!(why.contains("at most 3145728 bytes"), "{why}");
    assert_eq!(scene.state().await, before);

    assert_eq!(
        scene.peer.call(&scene.node).await.send(format!("?\n{sound}")).await.unwrap(),
        ["invalid", "taken"]
    );
    assert_eq!(requests(&scene.admin).await.len(), 2);
}

#[tokio::test]
async fn a_flood_meets_its_quota_and_no_local_call_is_turned_away() {
    let scene = Scene::with(&["agent"]).await;
    scene.admin.set_policy("").await;
    scene.admin.put("/tenants/default", json!({"quotas": {"pending_per_agent": 5}})).await.expect(200);
    let neighbour = scene.admin.tenant("neighbour", json!({})).await;
    let locals = [
        (scene.admin.principal("bot", &["agent"]).await, &scene.admin),
        (neighbour.principal("bot", &["agent"]).await, &neighbour),
    ];
    let mut lines = Vec::new();
    let refusal = loop {
        let line = scene.peer.call(&scene.node).await;
        match line.send("").await {
            Ok(_) if lines.len() < 100 => lines.push(line),
            refused => break refused.unwrap_err(),
        }
    };
    assert!(refusal.contains("too many connections") && lines.len() == 32, "{} {refusal}", lines.len());

    let (number, over_quota, working) = (Cell::new(0), Cell::new(0), Cell::new(true));
    let flood = join_all(lines.iter().map(async |line| {
        while working.get() {
            let first = number.replace(number.get() + 4) + 1;
            let notes: String = (first..first + 4).map(|number| ask(number) + "garbage\n").collect();
            let words = line.send(notes).await.unwrap();
            over_quota.set(over_quota.get() + words.iter().filter(|word| *word == "quota_exceeded").count());
        }
    }));
    let work = async {
        eventually("the flood is under way", async || (over_quota.get() > 0).then_some(())).await;
        for (bot, approver) in locals.iter().cycle().take(10) {
            let request = bot.submit(call()).await;
            approver.approve(&request).await.expect(200);
            bot.consume(&request, "once").await.expect(200);
        }
        working.set(false);
    };
    tokio::join!(flood, work);
    assert_eq!(requests(&scene.admin).await.iter().filter(|it| !it["origin"].is_null()).count(), 5);
}
