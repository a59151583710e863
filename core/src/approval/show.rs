//! A stored request as one reader sees it.

use super::wire::{Approval, Outcome, Quorum, VoteInfo};
use super::{Decision, Request, Status};
use crate::identity::{Principal, Role, Roster, Tenant};
use crate::state::View;
use crate::{Id, Name, Result};

/// How many of those who could still vote are named.
const CANDIDATE_LIMIT: usize = 20;

/// A reader, and what it takes to show it requests.
#[derive(Clone, Copy)]
pub struct Showing<'a> {
    pub view: View<'a>,
    pub tenant: &'a Tenant,
    pub roster: &'a Roster,
    pub reader: &'a Principal,
}

impl Showing<'_> {
    /// With its arguments, salt and votes.
    pub fn whole(self, mut request: Request) -> Result<Approval> {
        let (arguments, salt) = (request.arguments(self.view)?, request.salt());
        let row = self.row(&request);
        let votes = request.votes.drain(..).map(|vote| VoteInfo {
            by: vote.by.name.to_label(),
            decision: vote.decision,
            mode: Some(vote.mode).filter(|_| vote.decision == Decision::Approve),
            remember: vote.remember,
            reason: vote.reason,
            at: vote.at,
            lapses_at: vote.lapses_at,
            counts: vote.counts,
            evidence: vote.evidence,
        });
        Ok(Approval { arguments: Some(arguments), salt: Some(salt), votes: Some(votes.collect()), ..row })
    }

    /// As a row of a list.
    pub fn row(self, request: &Request) -> Approval {
        let (terms, decided) = (&request.verdict.terms, request.decided.as_ref());
        let quorum = self.quorum(request);
        let may_vote = request.bar(self.reader).is_none();
        Approval {
            id: request.id,
            status: request.status,
            action: request.action.clone(),
            arguments: None,
            namespace: request.namespace.clone(),
            summary: request.summary.clone(),
            mode: request.mode,
            session: request.session.clone(),
            correlation_id: request.correlation_id.clone(),
            tenant: self.tenant.name.clone(),
            requested_by: request.requester.name.to_label(),
            agent_id: request.agent_id.clone(),
            digest: request.digest,
            salt: None,
            rule: terms.rule.clone(),
            rule_reason: terms.reason.clone(),
            action_class: terms.action_class,
            risk_tier: terms.risk_tier,
            amount: request.verdict.amount,
            remember_limit: terms.remember,
            shape: terms.shape.clone(),
            policy_version: request.policy_version,
            drifted: request.policy_version != self.tenant.policy_version,
            votes: None,
            can_approve: may_vote && request.takes(Decision::Approve) && !request.has_vote_of(self.reader),
            can_deny: may_vote && request.takes(Decision::Deny),
            effective_mode: request.effective_mode,
            created_at: request.created_at,
            expires_at: request.expires_at,
            decided_by: decided.map(|decided| decided.by.clone()),
            decided_at: decided.map(|decided| decided.at),
            reason: decided.map_or_else(|| quorum.reason.clone(), |decided| decided.reason.clone()),
            outcome: request
                .release
                .as_ref()
                .map(|release| Outcome { state: release.outcome, detail: release.detail.clone() }),
            origin: request.origin().cloned(),
            receipt: None,
            quorum,
        }
    }

    fn quorum(self, request: &Request) -> Quorum {
        let terms = &request.verdict.terms;
        let eligible: Vec<&Principal> =
            self.roster.0.iter().filter(|voter| request.bar(voter).is_none()).collect();
        let missing = terms.including.iter().find(|name| !eligible.iter().any(|voter| voter.name == **name));
        let reason = match missing {
            _ if request.status != Status::Pending => None,
            _ if request.is_hearsay() => Some("its home decides it, and has not asked for our vote".into()),
            Some(name) => Some(format!("it needs the approval of {name}, who cannot vote on it")),
            None => (eligible.len() < terms.approvals as usize).then(|| {
                format!(
                    "too few eligible voters: it needs {}, and {} can vote",
                    terms.approvals,
                    eligible.len()
                )
            }),
        };
        // An agent is not told whom to lobby.
        let named = if self.reader.has(Role::Viewer) && request.status == Status::Pending {
            CANDIDATE_LIMIT
        } else {
            0
        };
        let candidates = eligible.iter().filter(|voter| !request.has_vote_of(voter)).take(named);
        Quorum {
            required: terms.approvals,
            received: request.received(),
            eligible: eligible.len() as u32,
            roles: terms.roles.clone(),
            including: terms.including.iter().map(|name| name.to_label()).collect(),
            candidates: candidates.map(|voter| voter.name.to_label()).collect(),
            reason,
        }
    }
}

/// Where on a node people review a request.
pub fn review_path(tenant: &Name, id: Id) -> String {
    format!("/w/{tenant}/console/approvals?approval={id}")
}
