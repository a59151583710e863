//! Scenarios in which a tenant first builds a state that could make its calls expensive, or holds resources.

use countersign_core::Timestamp;
use serde_json::{Value, json};

use super::scenario::{Deployment, Scenario, Side};
use super::script::Call;
use super::script::Caller::{Agent, Anonymous, Owner, Viewer};
use crate::bench::node::ALLOW_ALL_POLICY;
use crate::bench::patterns::pattern_policy;

/// A call with an argument of this size is just within the limit on a body.
pub const MEGABYTE: usize = 1_040_000;

const DENY_ALL_POLICY: &str = "[default]\neffect = 'deny'\n";
const ASK_ALL_POLICY: &str = "[default]\neffect = 'ask'\n";
const REMINDING_POLICY: &str =
    "[default]\nremind_every = '1s'\nescalate = {after = '3s', voters = 'group:on-call'}\n";

pub fn scenarios() -> Vec<Scenario> {
    let mail = json!({"action": "mail.send", "arguments": {"to": "someone.$n@example.com"}});
    let numbers = json!({"action": "sum", "arguments": {"items": Vec::from_iter(0..9000)}});
    let looping_policy =
        rules(1000, |n| format!("effect='deny'\nwhen='arguments.items.exists(x, x == -1-{n})'"));

    vec![
        Scenario::new("unread", "four tenants whose viewers leave four replies of 8 MB unread")
            .tenants(4)
            .set_up(8, [Call::submit(call_of_size(MEGABYTE))])
            .hold(4, Call::get(Viewer, "pending"))
            .victim(Side::Noisy, "their own inbox, vote and consume of 300 KB", release(300_000))
            .victim(Side::Neighbour, "a fifth tenant's inbox, vote and consume of 300 KB", release(300_000)),
        Scenario::new("remembered", "ended sessions and new policies, with 10,000 remembered grants")
            .set_up(10_000, remember(json!({"action": "a", "arguments": "$n", "session": "s$n"}), "approve"))
            .flood(64, [Call::new(Agent, "DELETE sessions/x", "", 204)])
            .flood(1, [Call::put_policy(format!("{ASK_ALL_POLICY}# $n"))]),
        Scenario::new("sessions", "submits of a call that 3,000 sessions remember")
            .set_up(3000, remember(json!({"action": "a", "session": "s$n"}), "approve"))
            .flood(64, [Call::submit(json!({"action": "a"}))]),
        Scenario::new("refused-grant", "refused grants under 20,000 rules")
            .set_up(1, [Call::put_policy(largest_policy())])
            .flood(64, [Call::signed("POST grants", grant("missing", "bot"), 400)]),
        Scenario::new("denial", "remembered denials, with 256 pending requests of 1 MB")
            .set_up(256, [Call::submit(call_of_size(MEGABYTE))])
            .flood(16, remember(call_of_size(0), "deny")),
        Scenario::new("credentials", "issues, revocations and lists, with 5,000 expired credentials")
            .set_up(5000, enrol_device(json!({"lifetime": 1})))
            .flood(
                32,
                [
                    Call::signed("POST principals/admin/credentials", "{}", 201)
                        .or_refused(409)
                        .capturing("id"),
                    Call::signed("DELETE principals/admin/credentials/$id", "", 204),
                ],
            )
            .flood(32, [Call::get(Owner, "principals")]),
        judging("patterns", "submits under 100 patterns, with 300 pending", &pattern_policy(), &mail),
        judging("loops", "submits under 1,000 looping rules, with 300 pending", &looping_policy, &numbers),
        Scenario::new("reminders", "10,000 pending requests that are escalated, and reminded every second")
            .set_up(1, [Call::put_policy(REMINDING_POLICY)])
            .set_up(10_000, [Call::submit(json!({"action": "a", "arguments": "$n"}))])
            .flood(1, [Call::get(Viewer, "me")])
            .victim(Side::Noisy, "its own inbox, vote and consume", release(0)),
        Scenario::new("disk", "an agent whose denied calls fill the disk")
            .on(Deployment::NearlyFullDisk)
            .exceeding_storage(None)
            .set_up(1, [Call::put_policy(DENY_ALL_POLICY)])
            .set_up(300, [Call::submit(call_of_size(MEGABYTE))])
            .flood(16, [Call::submit(call_of_size(MEGABYTE))])
            .victim(Side::Noisy, "its own tenant's lists", [Call::get(Owner, "approvals")])
            .victim(Side::Neighbour, "the neighbour's inbox, vote and consume", release(0)),
        Scenario::new("stored-bytes", "policies of 1 MB, with `stored_bytes` of 1 MB")
            .exceeding_storage(Some(1_000_000))
            .flood(16, [Call::put_policy(format!("[default] # $n {}", "x".repeat(MEGABYTE)))]),
        Scenario::new("uploads", "ten tenants with 14 stalled uploads each")
            .tenants(10)
            .hold(14, Call::submit(call_of_size(MEGABYTE))),
        Scenario::new("relay", "two tenants with 8,400 long polls each through one relaying node")
            .on(Deployment::Relay)
            .tenants(2)
            .set_up(1, [Call::submit(call_of_size(0))])
            .hold(8400, Call::get(Agent, "approvals/$id?wait=60"))
            .victim(Side::Neighbour, "a third tenant's inbox, vote and consume", release(0)),
        Scenario::new("history", "twelve searches of 220,000 closed requests")
            .set_up(1, [Call::put_policy(ALLOW_ALL_POLICY)])
            .set_up(
                220_000,
                [Call::submit(json!({"action": "a", "arguments": "$n", "attempt": "a"}))
                    .by(Owner)
                    .with_headers("idempotency-key: $n\r\n")
                    .containing("receipt")],
            )
            .flood_each(
                2,
                [
                    Call::get(Viewer, "approvals?status=denied"),
                    Call::get(Viewer, "approvals?query=$id"),
                    Call::get(Viewer, "approvals?created_after=2999-01-01T00:00:00Z"),
                    Call::get(Agent, "approvals"),
                    Call::get(Viewer, "approvals?text=absent"),
                    Call::get(Owner, "approvals?text=absent"),
                ],
            )
            .victim(Side::Noisy, "its approver's `GET /pending`", [Call::get(Owner, "pending")]),
    ]
}

/// A flood of `call` under a costly policy. The owner votes, undoes the policy, and then sets it again.
fn judging(name: &'static str, label: &'static str, policy: &str, call: &Value) -> Scenario {
    Scenario::new(name, label)
        .set_up(300, [Call::submit(call)])
        .set_up(1, [Call::put_policy(policy)])
        // The node gives up on a submit whose policy is replaced several times while it is judged.
        .flood(64, [Call::submit(call).or_refused(503)])
        .victim(
            Side::Noisy,
            "its owner's vote, and the `PUT` that undoes the policy",
            [Call::approve(), Call::put_policy(ASK_ALL_POLICY), Call::put_policy(policy).untimed()],
        )
}

pub fn call_of_size(bytes: usize) -> Value {
    json!({"action": "upload", "arguments": {"name": "$n", "text": "x".repeat(bytes)}})
}

pub fn consume(mut call: Value) -> Call {
    call["attempt"] = "a".into();
    Call::new(Agent, "POST approvals/$id/consume", call, 200).containing("receipt")
}

fn release(bytes: usize) -> [Call; 4] {
    let call = call_of_size(bytes);
    [Call::submit(&call), Call::get(Owner, "pending"), Call::approve(), consume(call)]
}

fn remember(call: Value, decision: &str) -> [Call; 2] {
    let vote = Call::vote(json!({"decision": decision, "remember": "session"}));
    // A tenant that has all the grants that it may have remembers no more, so only an approval is checked.
    let vote = if decision == "approve" { vote.containing(r#""remember":"session""#) } else { vote };
    [Call::submit(call), vote]
}

/// The node refuses a device while its principal has too many that have yet to expire.
pub fn enrol_device(invite: Value) -> [Call; 2] {
    [
        Call::signed("POST principals/admin/invites", invite, 201).capturing("code"),
        Call::new(Anonymous, "POST invites/redeem", json!({"code": "$id", "public_key": "$key"}), 201)
            .or_refused(409)
            .capturing("id"),
    ]
}

pub fn grant(rule: &str, principal: &str) -> Value {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let expires_at = Timestamp::from_seconds(now + 3600);
    json!({"rule": rule, "principal": principal, "action": "granted.$n", "expires_at": expires_at})
}

/// About as many rules as fit in a body.
pub fn largest_policy() -> String {
    rules(20_000, |n| format!("action='a{n}'"))
}

fn rules(count: usize, keys: impl Fn(usize) -> String) -> String {
    (0..count).map(|n| format!("[[rule]]\nname='r{n}'\n{}\n", keys(n))).collect()
}
