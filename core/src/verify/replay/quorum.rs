//! Checks that logged approvals meet a rule, with the voters as they were at that point in the log.

use std::collections::BTreeSet;

use super::principals::{CheckedSignature, LoggedCredential, Principals};
use crate::base::text::quote;
use crate::model::{Ballot, Mode, Remember, RuleTerms, find_unfilled_place};
use crate::verify::Checked;
use crate::{Label, Timestamp};

/// A vote to approve, whose signature has been checked.
#[derive(Clone)]
pub(super) struct LoggedApproval {
    pub by: Label,
    credential: LoggedCredential,
    verified: bool,
    mode: Mode,
    pub remember: Remember,
    lapses_at: Option<Timestamp>,
}

impl LoggedApproval {
    pub fn new(signature: &CheckedSignature<'_>, ballot: &Ballot, at: Timestamp) -> Self {
        Self {
            by: signature.by.clone(),
            credential: signature.credential.clone(),
            verified: signature.verified,
            mode: ballot.mode,
            remember: ballot.remember,
            lapses_at: ballot.valid_for.map(|seconds| at.plus_seconds(seconds)),
        }
    }
}

/// An entry's claim that `approvers` meet `terms`.
pub(super) struct QuorumClaim<'a> {
    pub terms: &'a RuleTerms,
    pub approvers: &'a [Label],
    /// The requester, who must not be among the approvers.
    pub requester: Option<&'a Label>,
    pub namespace: &'a str,
    pub mode: Mode,
    pub at: Timestamp,
    pub is_escalated: bool,
}

impl QuorumClaim<'_> {
    /// Checks the claim against the approvals in the log. Returns whether all their signatures were verified.
    pub fn check(&self, approvals: &[LoggedApproval], principals: &Principals) -> Checked<bool> {
        let mut names = BTreeSet::new();
        let mut keys = BTreeSet::new();
        let mut voters = Vec::new();
        let mut all_verified = true;
        for name in self.approvers {
            let approval = approvals
                .iter()
                .find(|approval| approval.by == *name)
                .ok_or_else(|| format!("it counts {name}, who has no approval in the log"))?;
            let voter = principals.get(name)?;
            let is_admitted =
                self.terms.admits(voter) || (self.is_escalated && self.terms.admits_after_escalation(voter));

            let flaw = if !names.insert(name.as_str()) {
                "twice"
            } else if approval.credential.public_key.is_some_and(|key| !keys.insert(key)) {
                "under another voter's key"
            } else if self.requester == Some(name) {
                "on their own request"
            } else if !principals.still_holds(name, &approval.credential) {
                "after the credential was revoked"
            } else if approval.lapses_at.is_some_and(|end| end <= self.at) {
                "after the vote had lapsed"
            } else if approval.mode < self.mode {
                "for execution, who approved only a simulation"
            } else if !is_admitted || !voter.covers_namespace(self.namespace) {
                "who may not vote on it"
            } else {
                all_verified &= approval.verified;
                voters.push(voter);
                continue;
            };
            return Err(format!("it counts {name} {flaw}"));
        }

        let rule = quote(&self.terms.rule);
        let required = self.terms.approvals;
        if names.len() < required as usize {
            return Err(format!(
                "it has {} of the {required} approvals that the rule {rule} needs",
                names.len()
            ));
        }
        if let Some(name) = find_unfilled_place(&self.terms.including, &voters) {
            return Err(format!("it lacks the approval of {name}, which the rule {rule} needs"));
        }
        Ok(all_verified)
    }
}
