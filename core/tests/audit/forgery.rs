//! Logs that a dishonest node could sign: the tree is sound, and what it tells is not.

use countersign_core::base::PublicKey;
use countersign_core::{Digest, Id};
use serde_json::{Value, json};

use crate::gate::{id_of, key_of, verify};
use crate::story::{Story, story};

const VOTE: &str = "APPROVAL_DECISION_RECORDED";
const MET: &str = "APPROVAL_QUORUM_MET";
const RELEASE: &str = "APPROVAL_CONSUMED";

struct Log(Vec<Value>);

impl Log {
    fn find(&self, is_it: impl Fn(&Value) -> bool) -> usize {
        self.0.iter().position(is_it).unwrap()
    }

    /// The first entry of this kind about a request.
    fn of(&self, id: Id, event: &str) -> usize {
        self.find(|entry| entry["request_id"] == json!(id) && entry["event"] == event)
    }

    fn first(&self, event: &str) -> usize {
        self.find(|entry| entry["event"] == event)
    }

    /// Sets the field at a path such as `evidence.body`.
    fn set(&mut self, at: usize, path: &str, value: Value) -> usize {
        *path.split('.').fold(&mut self.0[at], |within, name| &mut within[name]) = value;
        at
    }

    /// Puts a copy of an entry before a request's release, and gives the release's new place.
    fn before_release(&mut self, id: Id, copied: usize) -> usize {
        let at = self.of(id, RELEASE);
        self.0.insert(at, self.0[copied].clone());
        at + 1
    }
}

/// `forge` alters the story's log, and gives the entry that must be blamed for `problem`.
#[track_caller]
fn is_caught(problem: &str, forge: impl FnOnce(&mut Log, &Story) -> usize) {
    let mut story = story();
    let mut log = Log(story.gate.entries());
    let at = forge(&mut log, &story) as u64;
    story.gate.rewrite(log.0);
    let report = verify(&story.gate.export(), None);
    let named =
        report.findings.iter().any(|fault| fault.entry == Some(at) && fault.problem.contains(problem));
    assert!(named && !report.ok, "entry {at}, {problem:?}: {:#?}", report.findings);
}

#[test]
fn a_vote_must_be_what_its_voter_signed() {
    is_caught("signature of approver1 does not match", |log, story| {
        log.set(log.of(story.by_votes, VOTE), "evidence.body", json!(r#"{"decision":"approve"}"#))
    });
    is_caught("approver1 signed approve (simulate)", |log, story| {
        log.set(log.of(story.simulated, VOTE), "mode", json!("execute"))
    });
    is_caught("approver2 signed deny", |log, story| {
        log.set(log.of(story.denied, MET) + 1, "decision", json!("approve"))
    });
    is_caught("other than a decision on this request", |log, story| {
        let elsewhere = log.0[log.of(story.denied, VOTE)]["evidence"].clone();
        log.set(log.of(story.by_votes, VOTE), "evidence", elsewhere)
    });
    is_caught("signed another digest", |log, story| {
        log.set(log.of(story.by_votes, VOTE) - 1, "digest", json!(Digest::of(b"other")));
        log.set(log.of(story.by_votes, VOTE), "digest", json!(Digest::of(b"other")))
    });
    is_caught("lacks the body", |log, story| {
        log.set(log.of(story.by_votes, VOTE), "evidence.body", Value::Null)
    });
    is_caught("at another time", |log, story| {
        log.set(log.of(story.by_votes, VOTE), "at", json!(story.gate.now.plus_seconds(301)))
    });
    is_caught("peer:acme did not sign approve_execute", |log, story| {
        let withdrawal = log.0[log.of(story.with_peer, "APPROVAL_DECISION_WITHDRAWN")]["evidence"].clone();
        log.set(log.of(story.with_peer, VOTE) + 1, "evidence", withdrawal)
    });
}

#[test]
fn a_vote_must_be_under_a_key_of_its_voter() {
    is_caught("not issued to owner2", |log, story| {
        log.set(log.of(story.by_votes, VOTE), "by", json!("owner2"))
    });
    is_caught("not issued to approver1", |log, story| {
        log.set(log.of(story.by_votes, VOTE), "evidence.public_key", json!(PublicKey::from(&key_of("node"))))
    });
    is_caught("not of the kind", |log, story| {
        log.set(
            log.of(story.by_votes, VOTE),
            "evidence.signature",
            json!(format!("sha256={}", Digest::of(b""))),
        )
    });
    is_caught("had been revoked", |log, story| {
        let at = log.of(story.by_votes, VOTE);
        log.0.insert(at, log.0[log.first("CREDENTIAL_REVOKED")].clone());
        at + 2
    });
}

#[test]
fn a_release_needs_the_quorum_of_the_logged_policy() {
    let counting = |approvers: Value| {
        move |log: &mut Log, story: &Story| {
            log.set(log.of(story.by_votes, RELEASE), "required", json!(1));
            log.set(log.of(story.by_votes, RELEASE), "approvers", approvers)
        }
    };
    is_caught("1 of the 2 approvals", counting(json!(["approver1"])));
    is_caught("approver1 twice", counting(json!(["approver1", "approver1"])));
    is_caught("owner2, who has no approval", counting(json!(["approver1", "owner2"])));
    is_caught("after the credential was revoked", |log, story| {
        log.before_release(story.by_votes, log.first("CREDENTIAL_REVOKED"))
    });
    is_caught("after the vote had lapsed", |log, story| {
        log.set(log.of(story.by_votes, RELEASE), "at", json!(story.gate.now.plus_seconds(60)))
    });
    is_caught("only a simulation", |log, story| {
        log.set(log.of(story.simulated, RELEASE), "mode", json!("execute"))
    });
    is_caught("on their own request", |log, story| {
        log.set(log.of(story.by_votes, VOTE) - 1, "by", json!("approver1"));
        log.of(story.by_votes, RELEASE)
    });
    is_caught("who may not vote", |log, story| {
        let made = log.find(|entry| entry["change"]["name"] == "approver1");
        let release = log.before_release(story.by_votes, made);
        log.set(release - 1, "change.after.roles", json!(["viewer"]));
        release
    });
    is_caught("peer:acme, who has no approval", |log, story| {
        log.before_release(story.with_peer, log.of(story.with_peer, "APPROVAL_DECISION_WITHDRAWN"))
    });
    is_caught("lacks the approval of owner2", |log, story| {
        let text = crate::story::POLICY.replacen("approvals = 2", "approvals = 2\nincluding = 'owner2'", 1);
        log.set(log.first("POLICY_SET"), "change.after", json!(text));
        log.of(story.by_votes, RELEASE)
    });
    is_caught("approver2 had denied", |log, story| {
        let at = log.of(story.denied, "APPROVAL_DENIED");
        log.0[at] = log.0[log.of(story.denied, MET)].clone();
        log.set(at, "event", json!(RELEASE))
    });
}

#[test]
fn a_release_on_a_rule_needs_a_rule_that_allows_the_call() {
    is_caught("which asks people", |log, story| {
        log.set(log.of(story.by_votes, RELEASE), "authority", json!("policy"))
    });
    is_caught("does not let", |log, story| {
        log.set(log.of(story.by_policy, MET) - 1, "action", json!("fs.write"));
        log.of(story.by_policy, RELEASE)
    });
    is_caught("does not let", |log, story| {
        log.set(log.of(story.by_votes, RELEASE), "rule", json!("default"))
    });
    is_caught("this tenant's own", |log, story| {
        log.set(log.of(story.by_votes, RELEASE), "authority", json!("home"))
    });
    is_caught("only its home", |log, _| {
        let at = log.find(|entry| entry["authority"] == "home");
        log.0[at] = log.0[at - 1].clone();
        log.set(at, "event", json!(RELEASE))
    });
}

#[test]
fn a_release_on_a_grant_needs_a_standing_grant_that_covers_the_call() {
    is_caught("does not cover", |log, story| {
        log.set(log.of(story.by_grant, MET) - 1, "action", json!("pay.large"));
        log.of(story.by_grant, RELEASE)
    });
    is_caught("does not cover", |log, story| {
        log.set(log.of(story.by_grant, RELEASE), "at", json!(story.gate.now.plus_seconds(3600)))
    });
    is_caught("never given", |log, story| {
        log.set(log.of(story.by_grant, RELEASE), "authority", json!(format!("grant:{}", id_of("none"))))
    });
    is_caught("had ended", |log, story| {
        let release = log.before_release(story.by_grant, log.of(story.by_grant, MET) - 2);
        log.set(release - 1, "event", json!("GRANT_ENDED"));
        release
    });
    is_caught("no calls left", |log, story| {
        log.before_release(story.by_grant, log.of(story.by_grant, MET)) - 1
    });
    is_caught("not the one that was signed", |log, story| {
        log.set(log.of(story.by_grant, MET) - 2, "change.max_calls", json!(100))
    });
    is_caught("remembers a call other than", |log, story| {
        log.set(log.of(story.remembered, MET) - 1, "change.action", json!("note.burn"))
    });
    is_caught("who has no approval", |log, story| {
        let (id, digest) = (story.remembered, story.gate.request(story.remembered).digest);
        let once = json!({"decision": "approve", "digest": digest}).to_string();
        let once = story.gate.sign("approver1", "POST", &id.to_string(), &once);
        log.set(log.of(id, VOTE), "evidence", json!(once.evidence()));
        log.of(story.by_memory, RELEASE)
    });
}

#[test]
fn nothing_is_released_twice() {
    is_caught("released or closed before", |log, story| {
        log.0.push(log.0[log.of(story.by_votes, RELEASE)].clone());
        log.0.len() - 1
    });
    is_caught("is not new", |log, story| {
        let (start, end) = (log.of(story.by_votes, VOTE) - 1, log.0.len());
        log.0.extend_from_within(start..=log.of(story.by_votes, RELEASE));
        end
    });
}

#[test]
fn a_change_of_policy_or_roles_needs_its_warrant() {
    is_caught("not the one that was signed", |log, _| {
        log.set(log.first("POLICY_SET"), "change.after", json!(""))
    });
    is_caught("not the one that was signed", |log, story| {
        log.set(log.of(story.policy_proposal, RELEASE) + 1, "change.after", json!(""))
    });
    is_caught("1 of the 2 approvals", |log, _| {
        log.0.push(log.0[log.first("POLICY_SET")].clone());
        log.0.len() - 1
    });
    is_caught("was not just carried", |log, story| {
        log.0.push(log.0[log.of(story.policy_proposal, RELEASE) + 1].clone());
        log.0.len() - 1
    });
    is_caught("lacks `by`", |log, _| {
        log.0.push(log.0[1].clone());
        log.0.len() - 1
    });
}
