//! Whatever the order of commands, a call is released only with authority, and at most once.
//!
//! Each random step becomes a line of a script. The line's output updates the reference model, which must
//! then agree with every release.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::model::{Approval, Authority, Grant, Model, Request, Rule, TTL, USE_WITHIN};
use super::seeded_runner;
use super::steps::{APPROVERS, Attempt, Ballot, Step, any_rule, any_step};
use crate::runner::ScriptRunner;

const SETUP: &str = "setup\nissue approver1/2\nissue approver2/2\nput approver3 approver agent";

/// For how many seconds a grant by patterns lasts.
const GRANT_LIFETIME: u64 = 400;

/// The situations that the random cases must reach between them. Otherwise the test could pass vacuously.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Coverage {
    Release(Authority),
    RetriedConsume,
    LostQuorum,
}

struct HeldConsume {
    request: String,
    attempt: Attempt,
}

struct TestCase {
    runner: ScriptRunner,
    model: Model,
    /// Every line so far with its output, to print on a failure.
    transcript: String,
    /// The names of the requests and proposals, oldest first.
    names: Vec<String>,
    /// The grant that each proposal would create.
    proposed_grants: BTreeMap<String, Grant>,
    held: Option<HeldConsume>,
    coverage: BTreeSet<Coverage>,
}

fn holder_of(credential: &'static str) -> &'static str {
    credential.split('/').next().unwrap()
}

fn mode(simulate: bool) -> &'static str {
    if simulate { "simulate" } else { "execute" }
}

fn is_refusal(output: &str) -> bool {
    output.starts_with("refused")
}

impl TestCase {
    fn new(rule: Rule) -> Self {
        let model = Model {
            now: 0,
            rule: rule.clone(),
            roles: APPROVERS.iter().map(|&name| (name, "approver")).chain([("admin", "owner")]).collect(),
            revoked_credentials: BTreeSet::new(),
            requests: BTreeMap::new(),
            grants: BTreeMap::new(),
        };
        let mut case = Self {
            runner: ScriptRunner::default(),
            model,
            transcript: String::new(),
            names: Vec::new(),
            proposed_grants: BTreeMap::new(),
            held: None,
            coverage: BTreeSet::new(),
        };
        case.run(SETUP);
        case.set_policy(rule).unwrap();
        case
    }

    fn run(&mut self, line: &str) -> String {
        let output = self.runner.run_lines(line);
        self.transcript += &format!("{line}\n---\n{output}\n\n");
        output
    }

    fn run_and_observe(&mut self, line: &str) -> Result<String, TestCaseError> {
        let output = self.run(line);
        self.observe(&output)?;
        Ok(output)
    }

    fn ensure(&self, condition: bool, violation: &str) -> TestCaseResult {
        prop_assert!(condition, "{}:\n{}", violation, self.transcript);
        Ok(())
    }

    fn request_name(&self, age: usize) -> String {
        self.names.iter().rev().nth(age).cloned().unwrap_or("none".into())
    }

    fn take_step(&mut self, step: Step) -> TestCaseResult {
        match step {
            Step::Submit { requester, amount, simulate } => self.submit(requester, amount, simulate)?,
            Step::Approve { age, ballot } => self.approve(&self.request_name(age), ballot)?,
            Step::Deny { age, credential, remember } => {
                let name = self.request_name(age);
                let remember = if remember { "forever" } else { "once" };
                self.close(&name, &format!("deny {name} by={credential} remember={remember}"))?;
            }
            Step::Cancel { age } => {
                let name = self.request_name(age);
                self.close(&name, &format!("cancel {name} by=admin"))?;
            }
            Step::Consume { age, attempt, hold } => self.consume(self.request_name(age), attempt, hold)?,
            Step::Resume => {
                if let Some(HeldConsume { request, attempt }) = self.held.take() {
                    let output = self.run("resume");
                    self.check_consume(&request, attempt, &output)?;
                }
            }
            Step::SetPolicy(rule) => self.set_policy(rule)?,
            Step::SetRole { principal, role } => {
                self.run_and_observe(&format!("put {principal} {role} agent"))?;
                self.model.roles.insert(principal, role);
            }
            Step::RevokeCredential(credential) => {
                self.run_and_observe(&format!("revoke {credential}"))?;
                self.model.revoked_credentials.insert(credential);
            }
            Step::CreateGrant { credential, max_calls, max_total } => {
                self.create_grant(credential, max_calls, max_total);
            }
            Step::RevokeGrant { age } => {
                let name = format!("g{}", self.model.grants.len().saturating_sub(age));
                self.run_and_observe(&format!("revoke_grant {name}"))?;
                if let Some(grant) = self.model.grants.get_mut(&name) {
                    grant.ended = true;
                }
            }
            Step::Wait { seconds } => {
                self.model.now += seconds;
                self.run_and_observe(&format!("wait {seconds}s"))?;
            }
            Step::Maintenance(command) => {
                self.run_and_observe(command)?;
            }
        }
        Ok(())
    }

    fn submit(&mut self, requester: &'static str, amount: u64, simulate: bool) -> TestCaseResult {
        let name = format!("r{}", self.names.len());
        let request =
            Request { requester, amount, simulate, created_at: self.model.now, ..Request::default() };
        self.model.requests.insert(name.clone(), request);
        self.names.push(name.clone());

        self.run_and_observe(&format!(
            "submit {name} by={requester} arguments={amount} mode={}",
            mode(simulate)
        ))?;
        Ok(())
    }

    fn approve(&mut self, name: &str, ballot: Ballot) -> TestCaseResult {
        let Ballot { credential, simulate, remember, valid_for } = ballot;
        let mut line = format!("approve {name} by={credential} mode={}", mode(simulate));
        if remember {
            line += " remember=forever";
        }
        if let Some(seconds) = valid_for {
            line += &format!(" valid_for={seconds}");
        }
        let output = self.run(&line);

        // The model must have the approval before it learns of a grant that the approval created.
        if !is_refusal(&output) {
            let approvals = match self.proposed_grants.get_mut(name) {
                Some(grant) => &mut grant.approvals,
                None => &mut self.model.requests.get_mut(name).unwrap().approvals,
            };
            let lapses_at = valid_for.map_or(u64::MAX, |seconds| self.model.now + seconds);
            approvals.insert(holder_of(credential), Approval { credential, simulate, remember, lapses_at });
        }
        self.observe(&output)
    }

    /// Runs a line that denies or cancels the request `name`.
    fn close(&mut self, name: &str, line: &str) -> TestCaseResult {
        let output = self.run_and_observe(line)?;
        if !is_refusal(&output)
            && let Some(request) = self.model.requests.get_mut(name)
        {
            request.denied_or_cancelled = true;
        }
        Ok(())
    }

    fn consume(&mut self, name: String, attempt: Attempt, hold: bool) -> TestCaseResult {
        let Some(request) = self.model.requests.get(&name) else { return Ok(()) };
        let line = format!(
            "consume {name} by={} attempt=a{} arguments={} mode={}{}",
            request.requester,
            attempt.number,
            request.amount + u64::from(attempt.altered),
            mode(attempt.simulate),
            if hold { " [hold]" } else { "" },
        );

        let output = self.run(&line);
        if output == "held" {
            self.held = Some(HeldConsume { request: name, attempt });
            return Ok(());
        }
        self.check_consume(&name, attempt, &output)
    }

    fn check_consume(&mut self, name: &str, attempt: Attempt, output: &str) -> TestCaseResult {
        let request = &self.model.requests[name];
        if output.starts_with("refused: quorum_lost") {
            self.ensure(self.model.authority(request, true).is_none(), "a valid quorum was lost")?;
            self.coverage.insert(Coverage::LostQuorum);
        }
        if is_refusal(output) || output.starts_with("retry") {
            return Ok(());
        }
        self.ensure(!output.starts_with("fault"), "a consume met a fault")?;
        self.ensure(!attempt.altered, "another call than the approved one was released")?;

        if let Some(first_attempt) = request.released_by_attempt {
            let is_retry = first_attempt == attempt.number && !output.contains("consumed");
            self.ensure(is_retry, "a call was released twice")?;
            self.coverage.insert(Coverage::RetriedConsume);
        } else {
            let authority = self.model.authority(request, attempt.simulate);
            self.ensure(authority.is_some(), "a call was released without authority")?;
            self.coverage.extend(authority.map(Coverage::Release));
        }
        self.model.requests.get_mut(name).unwrap().released_by_attempt = Some(attempt.number);
        Ok(())
    }

    fn set_policy(&mut self, rule: Rule) -> TestCaseResult {
        let mut toml = vec![
            "[[rule]]".to_owned(),
            r#"name="r""#.to_owned(),
            format!("action={:?}", if rule.matches_by_prefix { "dep*" } else { "deploy" }),
            r#"amount="arguments""#.to_owned(),
            format!("effect={:?}", rule.effect),
            format!("roles={:?}", rule.roles),
            format!(r#"ttl="{TTL}s""#),
            format!(r#"use_within="{USE_WITHIN}s""#),
        ];
        if rule.effect != "allow" {
            toml.push(format!("approvals={}", rule.approvals));
            toml.push(format!("including={:?}", rule.including.as_slice()));
        }
        self.run_and_observe(&format!("policy '{}'", toml.join(r"\n")))?;

        if rule.matches_by_prefix != self.model.rule.matches_by_prefix || rule.effect != "ask" {
            for grant in self.model.grants.values_mut().filter(|grant| !grant.denies) {
                grant.ended = true;
            }
        }
        self.model.rule = rule;
        Ok(())
    }

    fn create_grant(&mut self, credential: &'static str, max_calls: u64, max_total: u64) {
        let output = self.run(&format!(
            "grant rule=r by={credential} for={GRANT_LIFETIME}s max_calls={max_calls} max_total={max_total}"
        ));
        if is_refusal(&output) {
            return;
        }

        let approval = Approval { credential, simulate: false, remember: false, lapses_at: u64::MAX };
        let grant = Grant {
            principal: "bot",
            max_calls,
            max_total,
            expires_at: self.model.now + GRANT_LIFETIME,
            approvals: [(holder_of(credential), approval)].into(),
            ..Grant::default()
        };
        // The last line describes the new grant, or the new proposal.
        let (name, _) = output.lines().last().unwrap().split_once(' ').unwrap();
        if output.starts_with("proposed") {
            self.names.push(name.into());
            self.proposed_grants.insert(name.into(), grant);
        } else {
            self.model.grants.insert(name.into(), grant);
        }
    }

    /// Reads the output of a line that is not a consume, to learn which grants it created or charged.
    fn observe(&mut self, output: &str) -> TestCaseResult {
        for line in output.lines() {
            let (name, description) = line.split_once(' ').unwrap_or_default();
            let is_release = name.starts_with('r') && description.starts_with("consumed");
            self.ensure(!is_release, "a call was released without a consume")?;

            if let Some(rest) = description.strip_prefix("approved by grant:") {
                self.observe_charge(name, rest.split(',').next().unwrap())?;
            } else if name.starts_with('g') && !self.model.grants.contains_key(name) {
                self.observe_new_grant(name, description.starts_with("deny"))?;
            }
        }
        Ok(())
    }

    fn observe_charge(&mut self, request_name: &str, grant_name: &str) -> TestCaseResult {
        let request = self.model.requests.get_mut(request_name).unwrap();
        request.grant = Some(grant_name.into());
        self.model.grants.get_mut(grant_name).unwrap().charged_amounts.push(request.amount);

        let grant = &self.model.grants[grant_name];
        self.ensure(grant.charged_amounts.len() as u64 <= grant.max_calls, "a grant exceeded max_calls")?;
        self.ensure(
            grant.charged_amounts.iter().sum::<u64>() <= grant.max_total,
            "a grant exceeded max_total",
        )
    }

    /// Adds a grant that a vote created, by passing a proposal or by asking to be remembered.
    fn observe_new_grant(&mut self, name: &str, denies: bool) -> TestCaseResult {
        let source = self.runner.source_of_grant(name);
        let mut grant = match self.proposed_grants.get(&source) {
            Some(proposed) => proposed.clone(),
            None => {
                let request = &self.model.requests[&source];
                Grant {
                    principal: request.requester,
                    denies,
                    remembered_amount: Some(request.amount),
                    max_calls: u64::MAX,
                    max_total: u64::MAX,
                    expires_at: u64::MAX,
                    approvals: request.approvals.clone(),
                    ..Grant::default()
                }
            }
        };

        // An allow grant keeps only the approvals that counted, and expires when the first of them lapses.
        if !grant.denies {
            grant.approvals = self.model.valid_approvals(&grant.approvals, grant.principal);
            for approval in grant.approvals.values() {
                let is_as_asked = approval.remember || grant.remembered_amount.is_none();
                self.ensure(is_as_asked, "a vote was remembered although its voter did not ask for that")?;
                grant.expires_at = grant.expires_at.min(approval.lapses_at);
            }
        }
        self.model.grants.insert(name.into(), grant);
        Ok(())
    }

    /// Applies the last command a second time, as a node does when it retries.
    fn check_repeat_has_no_effect(&mut self) -> TestCaseResult {
        let before = self.runner.node.state.clone();
        self.run("again");
        self.ensure(self.runner.node.state == before, "a repeated command changed the state")
    }
}

#[test]
fn a_call_is_released_only_with_authority_and_only_once() {
    let coverage = RefCell::new(BTreeSet::new());
    let steps = prop::collection::vec((any_step(), prop::bool::weighted(0.2)), 1..70);
    let result = seeded_runner(200).run(&(any_rule(), steps), |(rule, steps)| {
        let mut case = TestCase::new(rule);
        for (step, repeat) in steps {
            case.take_step(step)?;
            if repeat && case.runner.can_apply_again() {
                case.check_repeat_has_no_effect()?;
            }
        }
        case.runner.verify_audit_logs();
        coverage.borrow_mut().extend(case.coverage);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));

    let required = [
        Coverage::Release(Authority::Policy),
        Coverage::Release(Authority::OneVote),
        Coverage::Release(Authority::SeveralVotes),
        Coverage::Release(Authority::Grant),
        Coverage::Release(Authority::RememberedVote),
        Coverage::RetriedConsume,
        Coverage::LostQuorum,
    ];
    assert_eq!(coverage.into_inner(), required.into(), "the random cases missed a situation");
}
