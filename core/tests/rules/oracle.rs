//! Who had the authority to release what, worked out from what was said and done.
//!
//! It shares no code with `core` and reads none of its state. Times are seconds.

use std::collections::{BTreeMap, BTreeSet};

pub const TTL: u64 = 600;
pub const USE_WITHIN: u64 = 300;

#[derive(Clone, Debug)]
pub struct Rule {
    pub effect: &'static str,
    pub approvals: usize,
    pub roles: &'static [&'static str],
    pub including: Option<&'static str>,
    /// Which of two spellings its patterns have. A change ends its grants.
    pub wide: bool,
}

#[derive(Clone, Debug)]
pub struct Vote {
    pub credential: &'static str,
    pub simulate: bool,
    pub remember: bool,
    pub lapses_at: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub by: &'static str,
    pub amount: u64,
    pub simulate: bool,
    pub created_at: u64,
    /// The latest vote of each principal.
    pub votes: BTreeMap<&'static str, Vote>,
    /// Whether a denial or a cancellation was accepted.
    pub stopped: bool,
    pub grant: Option<String>,
    /// The attempt that released it.
    pub released: Option<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Grant {
    pub principal: &'static str,
    pub denies: bool,
    /// The one amount that a remembered decision is about.
    pub only: Option<u64>,
    pub max_calls: u64,
    pub max_total: u64,
    pub expires_at: u64,
    pub votes: BTreeMap<&'static str, Vote>,
    pub over: bool,
    pub charged: Vec<u64>,
}

pub struct Oracle {
    pub now: u64,
    pub rule: Rule,
    pub roles: BTreeMap<&'static str, &'static str>,
    pub revoked: BTreeSet<&'static str>,
    pub requests: BTreeMap<String, Request>,
    pub grants: BTreeMap<String, Grant>,
}

impl Oracle {
    /// Those of `votes` that count now, on a call by `requester`.
    pub fn sound(
        &self,
        votes: &BTreeMap<&'static str, Vote>,
        requester: &str,
    ) -> BTreeMap<&'static str, Vote> {
        let mut votes = votes.clone();
        votes.retain(|&voter, vote| {
            voter != requester
                && self.now < vote.lapses_at
                && !self.revoked.contains(vote.credential)
                && (self.rule.roles.contains(&self.roles[voter]) || self.rule.including == Some(voter))
        });
        votes
    }

    fn carry(&self, votes: &BTreeMap<&'static str, Vote>, requester: &str, simulate: bool) -> bool {
        let sound = self.sound(votes, requester);
        sound.len() >= self.rule.approvals
            && self.rule.including.is_none_or(|required| sound.contains_key(required))
            && (simulate || sound.values().all(|vote| !vote.simulate))
    }

    fn is_about(&self, grant: &Grant, request: &Request) -> bool {
        !grant.over
            && self.now < grant.expires_at
            && grant.principal == request.by
            && grant.only.is_none_or(|amount| amount == request.amount)
    }

    /// What allows `request` to run now, as a simulation or in full.
    pub fn authority(&self, request: &Request, simulate: bool) -> Option<&'static str> {
        let grant = request.grant.as_ref().map(|name| &self.grants[name]);
        if request.stopped
            || self.now >= request.created_at + TTL + USE_WITHIN
            || (request.simulate && !simulate)
            || self.rule.effect == "deny"
            || self.grants.values().any(|grant| grant.denies && self.is_about(grant, request))
        {
            None
        } else if self.rule.effect == "allow" {
            Some("policy")
        } else if self.carry(&request.votes, request.by, simulate) {
            Some(if self.rule.approvals > 1 { "several votes" } else { "one vote" })
        } else {
            let covers =
                |it: &&Grant| self.is_about(it, request) && self.carry(&it.votes, request.by, simulate);
            grant.filter(covers).map(|it| if it.only.is_some() { "a remembered vote" } else { "a grant" })
        }
    }
}
