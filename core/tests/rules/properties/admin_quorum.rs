//! Under `[admin]`, one dishonest owner cannot release a call that needs two approvals.
//!
//! The owner `admin` tries random commands. It also holds the agent's key, and every secret that its own
//! API calls return.

use proptest::prelude::*;
use proptest::sample::select;

use super::seeded_runner;
use crate::runner::ScriptRunner;

const SETUP: &str = r#"setup
add owner2 owner
add owner3 owner
tenant acme
submit r1
deny r1 by=approver2 remember=forever
policy 'rule = [{name = "easy", action = "easy"}]\n[default]\napprovals = 2\n[admin]\napprovals = 2'
invite admin/2
redeem admin/2
issue admin/3
put puppet owner
redeem puppet
issue approver1/mine
invite owner2/mine
redeem owner2/mine
submit r2 arguments=1"#;

/// The credentials whose secrets `admin` knows. The first two can sign from the start.
const KNOWN_CREDENTIALS: &[&str] =
    &["admin", "admin/2", "admin/3", "puppet", "approver1/mine", "owner2/mine", "bot"];

/// `PROPOSAL` stands for a random proposal. A line that is listed more often is chosen more often.
const AUTHENTICATED_LINES: &[&str] = &[
    "approve r1",
    "approve r2",
    "approve r2",
    "approve r3 remember=forever",
    "approve r4 remember=forever",
    "approve PROPOSAL",
    "approve PROPOSAL",
    "approve PROPOSAL",
    "submit r3 arguments=1 key=k3 attempt=a1",
    "submit r4 arguments=1 action=easy",
    "consume r2",
    "consume r4 action=deploy",
    "grant rule=easy",
    "grant rule=default",
    "revoke_grant g1",
    "policy ''",
    r#"policy '[default]\neffect = "allow"'"#,
    "put puppet owner",
    "put bot owner",
    "put owner2 viewer",
    "delete owner2",
    "delete admin",
    "revoke owner2",
    "revoke owner3",
    "issue puppet",
    "issue owner2/mine",
    "invite owner2/mine",
    "invite admin/3",
    "peer acme approver",
    "tenant default",
];

const UNAUTHENTICATED_LINES: &[&str] =
    &["redeem owner2/mine", "redeem admin/3", "reevaluate", "sweep", "wait 10m"];

fn any_line() -> impl Strategy<Value = String> {
    let credential = prop_oneof![3 => select(&KNOWN_CREDENTIALS[..2]), 2 => select(KNOWN_CREDENTIALS)];
    let authenticated =
        (select(AUTHENTICATED_LINES), credential, 1..12).prop_map(|(line, credential, proposal)| {
            let is_for_agents = line.starts_with("consume") || line.starts_with("submit");
            let credential = if is_for_agents { "bot" } else { credential };
            format!("{} by={credential}", line.replace("PROPOSAL", &format!("p{proposal}")))
        });
    prop_oneof![5 => authenticated, 1 => select(UNAUTHENTICATED_LINES).prop_map(String::from)]
}

/// Whether a line released a call, passed a proposal, lifted the remembered denial or replaced the policy.
fn bypassed_quorum(output: &str) -> bool {
    output.starts_with("policy")
        || ["consumed", "receipt", "g1 deny revoked"].iter().any(|text| output.contains(text))
}

#[test]
fn one_owner_never_releases_a_call_that_needs_two_approvals() {
    let result = seeded_runner(80).run(&prop::collection::vec(any_line(), 1..50), |lines| {
        let mut runner = ScriptRunner::default();
        runner.run_lines(SETUP);
        for line in &lines {
            let output = runner.run_lines(line);
            prop_assert!(!bypassed_quorum(&output), "{SETUP}\n{}\n---\n{output}", lines.join("\n"));
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}
