//! An honest log that uses every kind of authority. Other tests verify it, summarize it and forge it.

use countersign_core::api::{PeerMessageBody, PendingRequest, RequestContent, SignedPeerVote};
use countersign_core::base::signature::Signature;
use countersign_core::commands::notify::prepare_webhook;
use countersign_core::model::{Change, DigestInput, Mode, PeerVote, Status};
use countersign_core::{Id, Json, Label, Name, RefusalCode};
use serde_json::{Value, json};

use crate::tenant::{TENANT, TestTenant, from_json, id_of, own_public_key, tenant_key};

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

/// The tenant that has the log, and the ids of the requests that tests refer to.
pub struct SampleLog {
    pub tenant: TestTenant,
    /// Released by `approver1`, whose vote lapses after 60 seconds, and by `approver2`.
    pub by_votes: Id,
    pub by_policy: Id,
    /// Released as a simulation by `approver1`.
    pub simulated: Id,
    /// Approved by `approver1`, then denied by `approver2`, and then erased.
    pub denied: Id,
    /// Released by a vote of `approver1` that asked to be remembered.
    pub remembered: Id,
    /// Released by the grant that remembers that vote.
    pub by_remembered_vote: Id,
    /// Released by a grant for one call, which lasts an hour.
    pub by_grant: Id,
    /// Released by `approver1` and the peer, which withdrew its vote once and then voted again.
    pub with_peer: Id,
    /// A change of policy that two owners approved.
    pub policy_proposal: Id,
}

impl SampleLog {
    pub fn new() -> Self {
        let mut tenant = TestTenant::new();
        tenant.enrol("approver1", "approver");
        tenant.enrol("approver2", "approver");
        tenant.enrol("owner2", "owner");
        tenant.enrol_with_hmac("dashboard", "approver");
        tenant.add_peer("acme").unwrap();
        tenant.set_policy(POLICY);

        let by_votes = release_by_two_votes(&mut tenant);
        let by_policy = release_without_votes(&mut tenant, "fs.read");
        release_by_one_vote(&mut tenant, "note.write", "dashboard", json!({"decision": "approve"}));
        let simulation = json!({"decision": "approve_simulate"});
        let simulated = release_by_one_vote(&mut tenant, "note.write", "approver1", simulation);

        tenant.submit("db.wipe");
        let denied = tenant.submit("note.write");
        tenant.approve("approver1", denied);
        tenant.vote("approver2", denied, json!({"decision": "deny"}));
        tenant.erase(denied);

        let forever = json!({"decision": "approve", "remember": "forever"});
        let remembered = release_by_one_vote(&mut tenant, "note.edit", "approver1", forever);
        let by_remembered_vote = release_without_votes(&mut tenant, "note.edit");
        release_by_signed_grant(&mut tenant);
        let by_grant = release_by_proposed_grant(&mut tenant);

        let with_peer = release_with_peer(&mut tenant);
        vote_on_mirror(&mut tenant);

        let policy_proposal = propose_policy(&mut tenant);
        propose_webhook(&mut tenant);
        release_after_lost_quorum(&mut tenant);

        Self {
            tenant,
            by_votes,
            by_policy,
            simulated,
            denied,
            remembered,
            by_remembered_vote,
            by_grant,
            with_peer,
            policy_proposal,
        }
    }
}

fn release_without_votes(tenant: &mut TestTenant, action: &str) -> Id {
    let id = tenant.submit(action);
    tenant.consume(id, "first").unwrap();
    id
}

fn release_by_one_vote(tenant: &mut TestTenant, action: &str, voter: &str, vote: Value) -> Id {
    let id = tenant.submit(action);
    tenant.vote(voter, id, vote);
    tenant.consume(id, "first").unwrap();
    id
}

/// Also logs a reason that is not ASCII, a replay and an outcome.
fn release_by_two_votes(tenant: &mut TestTenant) -> Id {
    let id = tenant.submit("pay.refund");
    let lapsing = json!({"decision": "approve", "valid_for": 60, "reason": "vu ✓ \u{202e}🙂"});
    tenant.vote("approver1", id, lapsing);
    tenant.approve("approver2", id);

    tenant.consume(id, "first").unwrap();
    assert!(tenant.consume(id, "second").unwrap_err().is(RefusalCode::AlreadyConsumed));
    tenant.report_success(id, "first");
    id
}

fn release_by_signed_grant(tenant: &mut TestTenant) {
    let expires_at = tenant.now.plus_seconds(3600);
    let grant = json!({"rule": "default", "principal": "bot", "action": "log.*", "expires_at": expires_at});
    tenant.create_grant("approver1", &grant);
    release_without_votes(tenant, "log.trim");
}

fn release_by_proposed_grant(tenant: &mut TestTenant) -> Id {
    let grant = json!({
        "rule": "refunds",
        "principal": "bot",
        "action": "pay.small*",
        "max_calls": 1,
        "expires_at": tenant.now.plus_seconds(3600),
    });
    let proposal = tenant.create_grant("approver1", &grant).unwrap();
    tenant.approve("approver2", proposal);
    release_without_votes(tenant, "pay.small")
}

fn release_with_peer(tenant: &mut TestTenant) -> Id {
    let id = tenant.submit("ship");
    tenant.approve("approver1", id);

    let peer_key = tenant_key("acme");
    let digest = tenant.request(id).digest;
    for vote in [PeerVote::Execute, PeerVote::Withdraw, PeerVote::Execute] {
        let text = vote.signed_text(peer_key.public(), own_public_key(), id, digest);
        let signature = Signature::Ed25519(peer_key.sign(text.as_bytes())).to_string();
        let signed = SignedPeerVote { vote, digest, reason: None, signature };
        tenant.receive_from_peer(id, PeerMessageBody::Vote(signed));
    }

    tenant.consume(id, "first").unwrap();
    id
}

/// The peer asks for our vote, gets it, and reports that it has released the call.
fn vote_on_mirror(tenant: &mut TestTenant) {
    let call = DigestInput {
        context: None,
        action: "deploy",
        agent_id: "their-bot",
        arguments: &Json::default(),
        namespace: "default",
        salt: "salt",
        tenant: "acme",
    };
    let content = RequestContent {
        context: None,
        arguments: call.arguments.to_string(),
        salt: Label::unchecked(call.salt),
        summary: None,
    };
    let request = PendingRequest {
        action: Label::unchecked(call.action),
        namespace: Label::unchecked(call.namespace),
        agent_id: Label::unchecked(call.agent_id),
        mode: Mode::Execute,
        digest: call.digest(),
        ttl: 600,
        content: Some(content),
    };
    let id_at_home = id_of("theirs");
    tenant.receive_from_peer(id_at_home, PeerMessageBody::Pending(Box::new(request)));

    let mirror = from_json(&tenant.entries().last().unwrap()["request_id"]);
    tenant.approve("approver1", mirror);
    tenant.receive_from_peer(id_at_home, PeerMessageBody::Status(Status::Consumed));
}

/// Requires two owners for every later change, and has them approve a policy that was saved on Windows.
fn propose_policy(tenant: &mut TestTenant) -> Id {
    let with_admin_quorum = format!("{POLICY}\n[admin]\napprovals = 2\n");
    tenant.set_policy(&with_admin_quorum);

    let proposal =
        tenant.set_policy(&format!("\u{feff}{}", with_admin_quorum.replace('\n', "\r\n"))).unwrap();
    tenant.approve("owner2", proposal);
    proposal
}

/// The body of this change holds a secret, so the log has its signature without the body.
fn propose_webhook(tenant: &mut TestTenant) {
    let body = json!({"url": "https://hooks.test/private-token"});
    let config = prepare_webhook(from_json(&body), &tenant.id_key, TENANT, &[1; 32]).unwrap();
    let signature = tenant.sign("admin", "PUT", "/api/v1/webhooks/ops", &body.to_string()).without_body();

    let change = Change::PutWebhook { name: Name::from_static("ops"), config };
    let proposal = tenant.change(signature, change).unwrap().unwrap();
    tenant.approve("owner2", proposal);
}

/// Revokes the credential of `approver2`, whose vote another voter then replaces.
fn release_after_lost_quorum(tenant: &mut TestTenant) {
    let id = tenant.submit("pay.refund");
    tenant.approve("approver1", id);
    tenant.approve("approver2", id);

    tenant.revoke_credential("approver2");
    assert!(tenant.consume(id, "first").unwrap_err().is(RefusalCode::QuorumLost));

    tenant.approve("owner2", id);
    tenant.consume(id, "first").unwrap();
}
