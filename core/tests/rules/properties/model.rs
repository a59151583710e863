//! A reference model that decides what authorizes a request, from the commands that were accepted.
//!
//! It shares no code with the crate and reads none of its state, so a bug in the crate cannot carry over
//! into the model. Times are in seconds from the start of the script.

use std::collections::{BTreeMap, BTreeSet};

pub const TTL: u64 = 600;
pub const USE_WITHIN: u64 = 300;

/// The one rule of the policy. It matches every call that the test submits.
#[derive(Clone, Debug)]
pub struct Rule {
    pub effect: &'static str,
    pub approvals: usize,
    pub roles: &'static [&'static str],
    pub including: Option<&'static str>,
    /// Whether its action is a prefix pattern or an exact one. Changing this ends the rule's allow grants.
    pub matches_by_prefix: bool,
}

#[derive(Clone, Debug)]
pub struct Approval {
    pub credential: &'static str,
    pub simulate: bool,
    pub remember: bool,
    pub lapses_at: u64,
}

/// The latest approval of each principal.
pub type Approvals = BTreeMap<&'static str, Approval>;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub requester: &'static str,
    pub amount: u64,
    pub simulate: bool,
    pub created_at: u64,
    pub approvals: Approvals,
    pub denied_or_cancelled: bool,
    /// The name of the grant that it was charged to.
    pub grant: Option<String>,
    pub released_by_attempt: Option<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Grant {
    pub principal: &'static str,
    pub denies: bool,
    /// For a remembered decision, the amount of the call that was decided. It covers no other amount.
    pub remembered_amount: Option<u64>,
    pub max_calls: u64,
    pub max_total: u64,
    pub expires_at: u64,
    pub approvals: Approvals,
    pub ended: bool,
    pub charged_amounts: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Authority {
    Policy,
    OneVote,
    SeveralVotes,
    Grant,
    RememberedVote,
}

pub struct Model {
    pub now: u64,
    pub rule: Rule,
    /// The role of each voter.
    pub roles: BTreeMap<&'static str, &'static str>,
    pub revoked_credentials: BTreeSet<&'static str>,
    pub requests: BTreeMap<String, Request>,
    pub grants: BTreeMap<String, Grant>,
}

impl Model {
    /// Those of `approvals` that count now, for a call by `requester`.
    pub fn valid_approvals(&self, approvals: &Approvals, requester: &str) -> Approvals {
        let mut valid = approvals.clone();
        valid.retain(|&voter, approval| {
            voter != requester
                && self.now < approval.lapses_at
                && !self.revoked_credentials.contains(approval.credential)
                && (self.rule.roles.contains(&self.roles[voter]) || self.rule.including == Some(voter))
        });
        valid
    }

    fn meets_quorum(&self, approvals: &Approvals, requester: &str, simulate: bool) -> bool {
        let valid = self.valid_approvals(approvals, requester);
        valid.len() >= self.rule.approvals
            && self.rule.including.is_none_or(|required| valid.contains_key(required))
            && (simulate || valid.values().all(|approval| !approval.simulate))
    }

    fn applies_to(&self, grant: &Grant, request: &Request) -> bool {
        !grant.ended
            && self.now < grant.expires_at
            && grant.principal == request.requester
            && grant.remembered_amount.is_none_or(|amount| amount == request.amount)
    }

    /// What authorizes releasing `request` now, either as a simulation or for execution.
    pub fn authority(&self, request: &Request, simulate: bool) -> Option<Authority> {
        let is_ruled_out = request.denied_or_cancelled
            || self.now >= request.created_at + TTL + USE_WITHIN
            || (request.simulate && !simulate)
            || self.rule.effect == "deny"
            || self.grants.values().any(|grant| grant.denies && self.applies_to(grant, request));
        if is_ruled_out {
            return None;
        }
        if self.rule.effect == "allow" {
            return Some(Authority::Policy);
        }
        if self.meets_quorum(&request.approvals, request.requester, simulate) {
            return Some(if self.rule.approvals > 1 { Authority::SeveralVotes } else { Authority::OneVote });
        }

        let grant = &self.grants[request.grant.as_ref()?];
        if !self.applies_to(grant, request)
            || !self.meets_quorum(&grant.approvals, request.requester, simulate)
        {
            return None;
        }
        Some(if grant.remembered_amount.is_some() { Authority::RememberedVote } else { Authority::Grant })
    }
}
