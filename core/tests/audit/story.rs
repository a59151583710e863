//! A log in which every kind of authority is used, and that an honest node writes only logs that verify.

use countersign_core::api::{PeerMessageBody, PeerSpec, PendingRequest, RequestContent, SignedPeerVote};
use countersign_core::base::signature::Signature;
use countersign_core::commands::notify::prepare_webhook;
use countersign_core::machine::{Operation, SignedOperation};
use countersign_core::model::{Change, DigestInput, Mode, PeerVote, Status};
use countersign_core::verify::{Releases, Signatures};
use countersign_core::{Id, Json, Label, Name, RefusalCode};
use serde_json::{Value, json};

use crate::gate::{Gate, TENANT, id_of, public_key, read, tenant_key, verify};

pub const POLICY: &str = r#"
[[rule]]
name = "reads"
action = "fs.read"
effect = "allow"

[[rule]]
name = "wipes"
action = "db.wipe"
effect = "deny"

[[rule]]
name = "refunds"
action = "pay.*"
approvals = 2

[[rule]]
name = "joint"
action = "ship"
approvals = 2
including = ["peer:acme"]
"#;

/// The requests of the story that were released, by what they rest on.
pub struct Story {
    pub gate: Gate,
    pub by_votes: Id,
    pub by_policy: Id,
    pub by_grant: Id,
    pub remembered: Id,
    pub by_memory: Id,
    pub simulated: Id,
    pub with_peer: Id,
    pub denied: Id,
    pub policy_proposal: Id,
}

fn peer_spec() -> Value {
    json!({"addresses": ["acme.test:9078"], "tenant": "acme", "public_key": tenant_key("acme").public(),
        "roles": ["approver", "agent"], "namespaces": ["*"]})
}

fn peer_votes(gate: &mut Gate, id: Id, stance: PeerVote) {
    let (key, digest) = (tenant_key("acme"), gate.request(id).digest);
    let signature = key.sign(stance.signed_text(key.public(), public_key(), id, digest).as_bytes());
    let signature = Signature::Ed25519(signature).to_string();
    gate.hear(id, PeerMessageBody::Vote(SignedPeerVote { vote: stance, digest, reason: None, signature }));
}

/// A peer asks for our vote. Gives the id of the mirror.
fn peer_asks(gate: &mut Gate, id: Id) -> Id {
    let [action, namespace, agent_id] = ["deploy", "default", "their-bot"].map(Label::from_static);
    let digest = DigestInput {
        action: &action,
        agent_id: &agent_id,
        arguments: &Json::default(),
        namespace: &namespace,
        salt: "salt",
        tenant: "acme",
    }
    .digest();
    let content =
        Some(RequestContent { arguments: "{}".into(), salt: Label::from_static("salt"), summary: None });
    let mode = Mode::Execute;
    gate.hear(
        id,
        PeerMessageBody::Pending(Box::new(PendingRequest {
            action,
            namespace,
            agent_id,
            mode,
            digest,
            ttl: 600,
            content,
        })),
    );
    read(&gate.entries().last().unwrap()["request_id"])
}

fn release(gate: &mut Gate, action: &str, votes: &[(&str, Value)]) -> Id {
    let id = gate.submit(action);
    for (by, vote) in votes {
        gate.vote(by, id, vote.clone());
    }
    gate.consume(id, "first").unwrap();
    id
}

pub fn story() -> Story {
    let mut gate = Gate::new();
    for (name, role) in [("approver1", "approver"), ("approver2", "approver"), ("owner2", "owner")] {
        gate.enrol(name, role, true);
    }
    gate.enrol("dashboard", "approver", false);
    let peer =
        Change::PutPeer { name: Name::from_static("acme"), settings: read::<PeerSpec>(&peer_spec()).into() };
    gate.administer("PUT", "peers/acme", &peer_spec().to_string(), peer);
    gate.set_policy(POLICY);
    let yes = || json!({"decision": "approve"});

    let lapsing = json!({"decision": "approve", "valid_for": 60, "reason": "vu ✓ \u{202e}🙂"});
    let by_votes = release(&mut gate, "pay.refund", &[("approver1", lapsing), ("approver2", yes())]);
    assert!(gate.consume(by_votes, "second").unwrap_err().is(RefusalCode::AlreadyConsumed));
    gate.report(by_votes, "first");
    let by_policy = release(&mut gate, "fs.read", &[]);
    release(&mut gate, "note.write", &[("dashboard", yes())]);
    let simulated =
        release(&mut gate, "note.write", &[("approver1", json!({"decision": "approve_simulate"}))]);
    gate.submit("db.wipe");
    let denied = gate.submit("note.write");
    gate.approve("approver1", denied);
    gate.vote("approver2", denied, json!({"decision": "deny"}));

    let forever = json!({"decision": "approve", "remember": "forever"});
    let remembered = release(&mut gate, "note.edit", &[("approver1", forever)]);
    let by_memory = release(&mut gate, "note.edit", &[]);
    let until = gate.now.plus_seconds(3600);
    gate.grant(
        "approver1",
        &json!({"rule": "default", "principal": "bot", "action": "log.*", "expires_at": until}),
    );
    release(&mut gate, "log.trim", &[]);
    let spec = json!({"rule": "refunds", "principal": "bot", "action": "pay.small*", "max_calls": 1, "expires_at": until});
    let proposal = gate.grant("approver1", &spec).unwrap();
    gate.approve("approver2", proposal);
    let by_grant = release(&mut gate, "pay.small", &[]);

    let with_peer = gate.submit("ship");
    gate.approve("approver1", with_peer);
    for stance in [PeerVote::Execute, PeerVote::Withdraw, PeerVote::Execute] {
        peer_votes(&mut gate, with_peer, stance);
    }
    gate.consume(with_peer, "first").unwrap();
    let mirror = peer_asks(&mut gate, id_of("theirs"));
    gate.approve("approver1", mirror);
    gate.hear(id_of("theirs"), PeerMessageBody::Status(Status::Consumed));

    let guarded = format!("{POLICY}\n[admin]\napprovals = 2\n");
    gate.set_policy(&guarded);
    let policy_proposal = gate.set_policy(&format!("\u{feff}{}", guarded.replace('\n', "\r\n"))).unwrap();
    gate.approve("owner2", policy_proposal);
    let body = json!({"url": "https://hooks.test/private-token"});
    let webhook = prepare_webhook(read(&body), &gate.keyring, TENANT, &[1; 32]).unwrap();
    let call = gate.sign("admin", "PUT", "/api/v1/webhooks/ops", &body.to_string()).without_body();
    let proposal =
        gate.change(call, Change::PutWebhook { name: Name::from_static("ops"), config: webhook }).proposal;
    gate.approve("owner2", proposal.unwrap());

    // A quorum that is lost with a credential, and made again by someone else.
    let regained = gate.submit("pay.refund");
    gate.approve("approver1", regained);
    gate.approve("approver2", regained);
    gate.revoke("approver2");
    assert!(gate.consume(regained, "first").unwrap_err().is(RefusalCode::QuorumLost));
    gate.approve("owner2", regained);
    gate.consume(regained, "first").unwrap();

    Story {
        gate,
        by_votes,
        by_policy,
        by_grant,
        remembered,
        by_memory,
        simulated,
        with_peer,
        denied,
        policy_proposal,
    }
}

#[test]
fn an_honest_log_verifies_and_says_what_could_not_be_checked() {
    let lines = story().gate.export();
    let report = verify(&lines, None);
    assert_eq!((report.findings, report.ok, report.entries), (vec![], true, lines.len() as u64 - 1));
    assert_eq!(report.votes, Signatures { verified: 19, hmac: 1, withheld: 1 });
    assert_eq!(report.releases, Releases { by_votes: 9, by_grant: 3, by_policy: 1, on_unchecked_votes: 2 });
    let voters: Vec<_> =
        report.keys.iter().map(|key| (key.principal.as_str(), key.issued_by.as_str())).collect();
    assert!(
        voters.contains(&("approver1", "admin")) && voters.contains(&("peer:acme", "admin")),
        "{voters:?}"
    );
}

#[test]
fn an_export_is_ascii_and_holds_no_arguments_summary_salt_or_secret() {
    let gate = story().gate;
    assert!(gate.export()[1..].iter().all(|line| line.bytes().all(|byte| (b' '..=b'~').contains(&byte))));
    let text = json!(gate.entries()).to_string();
    assert!(text.contains("vu ✓") && !text.contains("private-") && !text.contains("abababab"));
}

#[test]
fn a_principal_that_is_deleted_and_made_again_leaves_a_log_that_verifies() {
    let mut gate = Gate::new();
    gate.enrol("approver1", "approver", true);
    let id = gate.submit("deploy");
    gate.approve("approver1", id);
    gate.administer(
        "DELETE",
        "principals/approver1",
        "",
        Change::DeletePrincipal { name: Name::from_static("approver1") },
    );
    gate.now = gate.now.plus_seconds(1);
    gate.enrol("approver1", "approver", true);
    gate.consume(id, "first").unwrap_err();
    gate.approve("approver1", id);
    gate.consume(id, "first").unwrap();
    assert_eq!(verify(&gate.export(), None).findings, []);
}

#[test]
fn no_name_is_too_long_to_be_read_back_from_the_log() {
    let mut gate = Gate::new();
    // Each of these letters takes two bytes, and three in lower case.
    let id = gate.submit_as(&"İ".repeat(128), "deploy");
    gate.vote("admin", id, json!({"decision": "approve", "remember": "forever"}));
    let mut add_peer = |length: usize| {
        let name = "p".repeat(length);
        let call = gate.sign("admin", "PUT", &format!("/api/v1/peers/{name}"), &peer_spec().to_string());
        let change =
            Change::PutPeer { name: name.parse().unwrap(), settings: read::<PeerSpec>(&peer_spec()).into() };
        gate.apply(Operation::Signed(
            Box::new(call),
            Box::new(SignedOperation::Change { change: Box::new(change), salt: [0; 16] }),
        ))
    };
    assert!(add_peer(252).unwrap_err().is(RefusalCode::Invalid));
    add_peer(251).unwrap();
    assert_eq!(verify(&gate.export(), None).findings, []);
}
