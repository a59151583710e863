//! Whether logged approvals meet a rule, by the voters as they stood at that point in the log.

use std::collections::BTreeSet;

use super::people::{Held, People, Signed};
use super::{Checked, ensure};
use crate::approval::quorum::is_admitted;
use crate::approval::{Ballot, Mode};
use crate::name::quote;
use crate::policy::{Remember, Terms};
use crate::{Label, Timestamp};

#[derive(Clone)]
pub(super) struct Approval {
    pub by: Label,
    held: Held,
    verified: bool,
    mode: Mode,
    pub remember: Remember,
    lapses_at: Option<Timestamp>,
}

impl Approval {
    pub fn new(signed: &Signed<'_>, ballot: &Ballot, at: Timestamp) -> Self {
        Self {
            by: signed.by.clone(),
            held: signed.held.clone(),
            verified: signed.verified,
            mode: ballot.mode,
            remember: ballot.remember,
            lapses_at: ballot.valid_for.map(|seconds| at.plus(seconds)),
        }
    }
}

/// What approvals are said to carry.
pub(super) struct Claim<'a> {
    pub terms: &'a Terms,
    pub approvers: &'a [Label],
    /// Who may not be among them.
    pub requester: Option<&'a Label>,
    pub namespace: &'a str,
    pub mode: Mode,
    pub at: Timestamp,
}

impl Claim<'_> {
    /// Says whether every signature that it rests on was verified.
    pub fn check(&self, approvals: &[Approval], people: &People) -> Checked<bool> {
        let (rule, required) = (quote(&self.terms.rule), self.terms.approvals);
        let (mut names, mut keys, mut verified) = (BTreeSet::new(), BTreeSet::new(), true);
        for name in self.approvers {
            let approval = approvals.iter().find(|approval| approval.by == *name);
            let approval =
                approval.ok_or_else(|| format!("it counts {name}, who has no approval in the log"))?;
            let voter = people.principal(name)?;
            let flaws = [
                (!names.insert(name.as_str()), "twice"),
                (approval.held.key.is_some_and(|key| !keys.insert(key)), "under another voter's key"),
                (self.requester == Some(name), "on their own request"),
                (!people.still_holds(name, &approval.held), "after the credential was revoked"),
                (approval.lapses_at.is_some_and(|end| end <= self.at), "after the vote had lapsed"),
                (approval.mode < self.mode, "for execution, who approved only a simulation"),
                (!is_admitted(self.terms, voter) || !voter.covers(self.namespace), "who may not vote on it"),
            ];
            if let Some((_, how)) = flaws.iter().find(|(found, _)| *found) {
                return Err(format!("it counts {name} {how}"));
            }
            verified &= approval.verified;
        }
        ensure(names.len() >= required as usize, || {
            format!("it has {} of the {required} approvals that the rule {rule} needs", names.len())
        })?;
        match self.terms.including.iter().find(|name| !names.contains(name.as_str())) {
            Some(name) => Err(format!("it lacks the approval of {name}, which the rule {rule} needs")),
            None => Ok(verified),
        }
    }
}
