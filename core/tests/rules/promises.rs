//! No release without authority, and at most once, over random interleavings.
//!
//! A failure prints a script that `scripts/` can take as it is.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseResult, TestRng, TestRunner};

use crate::oracle::{Grant, Oracle, Request, Rule, TTL, USE_WITHIN, Vote};
use crate::stage::Stage;

/// Seeded, so every run tries the same cases. `PROPTEST_CASES` asks for more.
pub fn runner(cases: u32) -> TestRunner {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

const PEOPLE: &[&str] = &["approver1", "approver2", "approver3"];
const CREDENTIALS: &[&str] = &["approver1", "approver1/2", "approver2", "approver2/2", "approver3", "admin"];

/// A number in a step picks among the latest requests or grants.
#[derive(Clone, Debug)]
enum Step {
    Submit { by: &'static str, amount: u64, simulate: bool },
    Approve { pick: usize, vote: Vote },
    Deny { pick: usize, by: &'static str, remember: bool },
    Consume { pick: usize, attempt: u8, simulate: bool, altered: bool, held: bool },
    Resume,
    Cancel(usize),
    Policy(Rule),
    Role(&'static str, &'static str),
    Revoke(&'static str),
    Grant { by: &'static str, max_calls: u64, max_total: u64 },
    RevokeGrant(usize),
    Wait(u64),
    Chore(&'static str),
}

fn rule() -> impl Strategy<Value = Rule> {
    let effect = prop_oneof![8 => Just("ask"), 1 => Just("allow"), 1 => Just("deny")];
    let roles = prop_oneof![3 => Just(&["approver", "owner"][..]), 1 => Just(&["auditor", "owner"][..])];
    let including = prop::option::weighted(0.2, select(PEOPLE));
    (effect, select(&[1, 1, 2, 2, 3][..]), roles, including, prop::bool::weighted(0.2)).prop_map(
        |(effect, approvals, roles, including, wide)| Rule {
            effect,
            approvals,
            roles,
            including: including.filter(|_| effect != "allow"),
            wide,
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let (pick, seldom, voter) =
        (|| select(&[0, 0, 0, 1, 2][..]), || prop::bool::weighted(0.15), || select(CREDENTIALS));
    let lapse = select(&[u64::MAX, u64::MAX, 60][..]);
    prop_oneof![
        12 => (select(&["bot", "bot", "bot", "approver3"][..]), 1..4u64, seldom())
            .prop_map(|(by, amount, simulate)| Step::Submit { by, amount, simulate }),
        24 => (pick(), voter(), seldom(), any::<bool>(), lapse).prop_map(|(pick, credential, simulate, remember, lapses_at)| {
            Step::Approve { pick, vote: Vote { credential, simulate, remember, lapses_at } }
        }),
        2 => (pick(), voter(), any::<bool>()).prop_map(|(pick, by, remember)| Step::Deny { pick, by, remember }),
        14 => (pick(), 0..2u8, seldom(), seldom(), seldom())
            .prop_map(|(pick, attempt, simulate, altered, held)| Step::Consume { pick, attempt, simulate, altered, held }),
        2 => Just(Step::Resume),
        1 => pick().prop_map(Step::Cancel),
        4 => rule().prop_map(Step::Policy),
        3 => (select(PEOPLE), select(&["approver", "auditor", "viewer"][..])).prop_map(|(who, role)| Step::Role(who, role)),
        2 => select(&CREDENTIALS[..4]).prop_map(Step::Revoke),
        3 => (voter(), 1..4u64, 1..8u64).prop_map(|(by, max_calls, max_total)| Step::Grant { by, max_calls, max_total }),
        2 => pick().prop_map(Step::RevokeGrant),
        3 => select(&[1, 60, 60, 300][..]).prop_map(Step::Wait),
        3 => select(&["sweep", "review"][..]).prop_map(Step::Chore),
    ]
}

fn principal(credential: &'static str) -> &'static str {
    credential.split('/').next().unwrap()
}

fn mode(simulate: bool) -> &'static str {
    if simulate { "simulate" } else { "execute" }
}

struct Run {
    stage: Stage,
    script: String,
    oracle: Oracle,
    /// The names of requests and proposals, oldest first.
    names: Vec<String>,
    /// The grant that each proposal would make.
    proposed: BTreeMap<String, Grant>,
    /// The request, attempt, mode and alteration of a consume that waits.
    held: Option<(String, u8, bool, bool)>,
    /// The kinds of things that have happened.
    seen: BTreeSet<&'static str>,
}

macro_rules! promise {
    ($run:expr, $holds:expr, $broken:literal) => {
        prop_assert!($holds, "{}:\n{}", $broken, $run.script)
    };
}

impl Run {
    fn new(rule: Rule) -> Self {
        let roles = PEOPLE.iter().map(|&name| (name, "approver")).chain([("admin", "owner")]).collect();
        let (revoked, requests, grants) = Default::default();
        let oracle = Oracle { now: 0, rule: rule.clone(), roles, revoked, requests, grants };
        let (stage, script, names, proposed, seen) = Default::default();
        let mut run = Self { stage, script, oracle, names, proposed, held: None, seen };
        run.play("cast\nissue approver1/2\nissue approver2/2\nput approver3 approver agent");
        run.take(Step::Policy(rule)).unwrap();
        run
    }

    fn play(&mut self, line: &str) -> String {
        let said = self.stage.play(line);
        self.script += &format!("{line}\n---\n{said}\n\n");
        said
    }

    /// Whether the command was accepted.
    fn tell(&mut self, line: &str) -> Result<bool, TestCaseError> {
        let said = self.play(line);
        self.observe(&said)?;
        Ok(!said.starts_with("refused"))
    }

    fn take(&mut self, step: Step) -> TestCaseResult {
        let now = self.oracle.now;
        let latest = |pick: usize| self.names.iter().rev().nth(pick).cloned().unwrap_or("none".into());
        match step {
            Step::Submit { by, amount, simulate } => {
                let name = format!("r{}", self.names.len());
                let request = Request { by, amount, simulate, created_at: now, ..Request::default() };
                self.oracle.requests.insert(name.clone(), request);
                self.names.push(name.clone());
                self.tell(&format!("submit {name} by={by} arguments={amount} mode={}", mode(simulate)))?;
            }
            Step::Approve { pick, vote } => {
                let (name, Vote { credential, simulate, remember, lapses_at }) = (latest(pick), vote.clone());
                let mut line = format!("approve {name} by={credential} mode={}", mode(simulate));
                line.extend(remember.then_some(" remember=forever"));
                line.extend((lapses_at < u64::MAX).then(|| format!(" valid_for={lapses_at}")));
                let said = self.play(&line);
                if !said.starts_with("refused") {
                    let votes = match self.proposed.get_mut(&name) {
                        Some(grant) => &mut grant.votes,
                        None => &mut self.oracle.requests.get_mut(&name).unwrap().votes,
                    };
                    votes.insert(
                        principal(credential),
                        Vote { lapses_at: lapses_at.saturating_add(now), ..vote },
                    );
                }
                self.observe(&said)?;
            }
            Step::Deny { pick, by, remember } => {
                let name = latest(pick);
                let how_far = if remember { "forever" } else { "once" };
                let accepted = self.tell(&format!("deny {name} by={by} remember={how_far}"))?;
                self.oracle.requests.entry(name).and_modify(|request| request.stopped |= accepted);
            }
            Step::Cancel(pick) => {
                let name = latest(pick);
                let accepted = self.tell(&format!("cancel {name} by=admin"))?;
                self.oracle.requests.entry(name).and_modify(|request| request.stopped |= accepted);
            }
            Step::Consume { pick, attempt, simulate, altered, held } => {
                let name = latest(pick);
                let Some(Request { by, amount, .. }) = self.oracle.requests.get(&name) else { return Ok(()) };
                let (amount, tag) = (amount + u64::from(altered), if held { " [hold]" } else { "" });
                let line = format!(
                    "consume {name} by={by} attempt=a{attempt} arguments={amount} mode={}{tag}",
                    mode(simulate)
                );
                match self.play(&line) {
                    said if said == "held" => self.held = Some((name, attempt, simulate, altered)),
                    said => self.consumed(&said, (name, attempt, simulate, altered))?,
                }
            }
            Step::Resume => {
                if let Some(held) = self.held.take() {
                    let said = self.play("resume");
                    self.consumed(&said, held)?;
                }
            }
            Step::Policy(rule) => {
                let Rule { effect, approvals, roles, including, wide } = rule;
                let action = if wide { "dep*" } else { "deploy" };
                let quorum = match effect {
                    "allow" => String::new(),
                    _ => format!(r"\napprovals={approvals}\nincluding={:?}", including.as_slice()),
                };
                self.tell(&format!(
                    r#"policy '[[rule]]\nname="r"\naction="{action}"\namount="arguments"\neffect="{effect}"\nroles={roles:?}{quorum}\nttl="{TTL}s"\nuse_within="{USE_WITHIN}s"'"#
                ))?;
                if wide != self.oracle.rule.wide || effect != "ask" {
                    self.oracle.grants.values_mut().for_each(|grant| grant.over |= !grant.denies);
                }
                self.oracle.rule = rule;
            }
            Step::Role(who, role) => {
                self.tell(&format!("put {who} {role} agent"))?;
                self.oracle.roles.insert(who, role);
            }
            Step::Revoke(credential) => {
                self.tell(&format!("revoke {credential}"))?;
                self.oracle.revoked.insert(credential);
            }
            Step::Grant { by, max_calls, max_total } => {
                let said = self.play(&format!(
                    "grant rule=r by={by} for=400s max_calls={max_calls} max_total={max_total}"
                ));
                let vote = Vote { credential: by, simulate: false, remember: false, lapses_at: u64::MAX };
                let votes = [(principal(by), vote)].into();
                let grant = Grant {
                    principal: "bot",
                    max_calls,
                    max_total,
                    expires_at: now + 400,
                    votes,
                    ..Grant::default()
                };
                let name = said.lines().last().and_then(|line| line.split(' ').next()).unwrap().to_owned();
                if said.starts_with("proposed") {
                    self.names.push(name.clone());
                    self.proposed.insert(name, grant);
                } else if !said.starts_with("refused") {
                    self.oracle.grants.insert(name, grant);
                }
            }
            Step::RevokeGrant(pick) => {
                let name = format!("g{}", self.oracle.grants.len().saturating_sub(pick));
                self.tell(&format!("revoke_grant {name}"))?;
                self.oracle.grants.entry(name).and_modify(|grant| grant.over = true);
            }
            Step::Wait(seconds) => {
                self.oracle.now += seconds;
                self.tell(&format!("wait {seconds}s"))?;
            }
            Step::Chore(chore) => drop(self.tell(chore)?),
        }
        Ok(())
    }

    /// Learns which grants were made and charged, and checks that they could be.
    fn observe(&mut self, said: &str) -> TestCaseResult {
        for line in said.lines() {
            let (name, state) = line.split_once(' ').unwrap_or_default();
            promise!(
                self,
                !(name.starts_with('r') && state.starts_with("consumed")),
                "released by no consume"
            );
            if let Some(grant) = state.strip_prefix("approved by grant:") {
                let request = self.oracle.requests.get_mut(name).unwrap();
                let name = grant.split(',').next().unwrap();
                let grant = self.oracle.grants.get_mut(name).unwrap();
                request.grant = Some(name.into());
                grant.charged.push(request.amount);
                promise!(self, grant.charged.len() as u64 <= grant.max_calls, "max_calls was overshot");
                promise!(
                    self,
                    grant.charged.iter().sum::<u64>() <= grant.max_total,
                    "max_total was overshot"
                );
            } else if name.starts_with('g') && !self.oracle.grants.contains_key(name) {
                let source = self.stage.source_of(name);
                let mut grant = self.proposed.get(&source).cloned().unwrap_or_else(|| {
                    let Request { by, amount, votes, .. } = &self.oracle.requests[&source];
                    let (denies, most) = (state.starts_with("deny"), u64::MAX);
                    let (principal, only, votes) = (*by, Some(*amount), self.oracle.sound(votes, by));
                    Grant {
                        principal,
                        denies,
                        only,
                        max_calls: most,
                        max_total: most,
                        expires_at: most,
                        votes,
                        ..Grant::default()
                    }
                });
                let unasked =
                    grant.only.is_some() && !grant.denies && grant.votes.values().any(|vote| !vote.remember);
                promise!(self, !unasked, "remembered against a voter's choice");
                if !grant.denies {
                    // It keeps the votes that counted, and ends with the first of them.
                    grant.votes = self.oracle.sound(&grant.votes, grant.principal);
                    grant.expires_at =
                        grant.votes.values().map(|vote| vote.lapses_at).fold(grant.expires_at, Ord::min);
                }
                self.oracle.grants.insert(name.into(), grant);
            }
        }
        Ok(())
    }

    fn consumed(
        &mut self,
        said: &str,
        (name, attempt, simulate, altered): (String, u8, bool, bool),
    ) -> TestCaseResult {
        let request = &self.oracle.requests[&name];
        let authority = self.oracle.authority(request, simulate);
        if said.starts_with("refused: quorum_lost") {
            promise!(self, self.oracle.authority(request, true).is_none(), "a sound quorum was lost");
            self.seen.insert("a lost quorum");
        }
        if said.starts_with("refused") || said.starts_with("fault") {
            return Ok(());
        }
        promise!(self, !altered, "another call was released");
        if let Some(first) = request.released {
            promise!(self, first == attempt && !said.contains("consumed"), "released twice");
            self.seen.insert("a retry");
        } else {
            promise!(self, authority.is_some(), "released without authority");
            self.seen.extend(authority);
        }
        self.oracle.requests.entry(name).and_modify(|request| request.released = Some(attempt));
        Ok(())
    }
}

#[test]
fn a_call_is_released_only_on_authority_and_only_once() {
    let seen = RefCell::new(BTreeSet::new());
    let steps = prop::collection::vec((step(), prop::bool::weighted(0.2)), 1..70);
    let outcome = runner(200).run(&(rule(), steps), |(rule, steps)| {
        let mut run = Run::new(rule);
        for (step, twice) in steps {
            run.take(step)?;
            if twice && run.stage.can_repeat() {
                let before = run.stage.node.state.clone();
                run.play("again");
                promise!(run, run.stage.node.state == before, "a repeated command had an effect");
            }
        }
        run.stage.verify_logs();
        seen.borrow_mut().extend(run.seen);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let all =
        ["policy", "one vote", "several votes", "a grant", "a remembered vote", "a retry", "a lost quorum"];
    assert_eq!(seen.into_inner(), all.into(), "the cases must reach every way of releasing");
}

/// The owner `admin` holds the agent's key too, and every secret that its own calls yield.
#[test]
fn under_admin_one_owner_never_releases_what_needs_two() {
    const OWN: &[&str] = &["admin", "admin/2", "admin/3", "puppet", "approver1/mine", "owner2/mine", "bot"];
    const SETUP: &str = r#"cast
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
    const CALLS: &[&str] = &[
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
    const UNSIGNED: &[&str] = &["redeem owner2/mine", "redeem admin/3", "review", "sweep", "wait 10m"];
    let by = prop_oneof![3 => select(&OWN[..2]), 2 => select(OWN)];
    let call = (select(CALLS), by, 1..12).prop_map(|(call, by, number)| {
        let by = if call.starts_with("consume") || call.starts_with("submit") { "bot" } else { by };
        format!("{} by={by}", call.replace("PROPOSAL", &format!("p{number}")))
    });
    let lines =
        prop::collection::vec(prop_oneof![5 => call, 1 => select(UNSIGNED).prop_map(String::from)], 1..50);
    let outcome = runner(80).run(&lines, |lines| {
        let mut stage = Stage::default();
        stage.play(SETUP);
        for line in &lines {
            let said = stage.play(line);
            let has_effect =
                ["consumed", "receipt", "g1 deny revoked"].iter().any(|word| said.contains(word));
            prop_assert!(
                !has_effect && !said.starts_with("policy"),
                "{SETUP}\n{}\n---\n{said}",
                lines.join("\n")
            );
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
