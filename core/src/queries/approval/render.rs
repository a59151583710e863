//! Turns a stored request into the API's `Approval`, as one reader sees it.

use super::RequestReader;
use crate::Result;
use crate::api::{Approval, EscalationInfo, Outcome, Quorum, VoteInfo};
use crate::model::{Decision, Principal, Request, Role, Status, Vote, find_unfilled_place};

impl RequestReader<'_> {
    /// The request with its arguments, context, salt and votes.
    pub fn render(self, request: Request) -> Result<Approval> {
        let mut approval = self.render_record(&request);
        approval.context = self.view.context(&request)?;
        approval.arguments = Some(self.view.arguments(&request)?);
        approval.salt = (!request.is_erased()).then(|| request.salt_hex());
        approval.votes = Some(request.votes.into_iter().map(vote_info).collect());
        Ok(approval)
    }

    /// The request as a row of a list.
    pub fn render_row(self, request: &Request) -> Result<Approval> {
        Ok(Approval { description: self.view.description(request)?, ..self.render_record(request) })
    }

    fn render_record(self, request: &Request) -> Approval {
        let terms = &request.verdict.terms;
        let resolution = request.resolution.as_ref();
        let quorum = self.quorum(request);
        let may_vote = request.is_eligible(self.principal);
        let outcome = request
            .release
            .as_ref()
            .map(|release| Outcome { state: release.outcome, detail: release.detail.clone() });
        Approval {
            id: request.id,
            status: request.status,
            erased: request.is_erased(),
            action: request.action.clone(),
            arguments: None,
            context: None,
            description: None,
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
            remember_limit: request.remember_limit_for(self.principal),
            shape: terms.shape.clone(),
            remember_by: terms.remember_by.clone(),
            policy_version: request.policy_version,
            drifted: request.policy_version != self.tenant.policy_version,
            votes: None,
            can_approve: may_vote
                && request.accepts(Decision::Approve)
                && !request.has_counted_vote_by(self.principal),
            can_deny: may_vote && request.accepts(Decision::Deny),
            effective_mode: request.effective_mode,
            created_at: request.created_at,
            expires_at: request.expires_at,
            decided_by: resolution.map(|resolution| resolution.by.clone()),
            decided_at: resolution.map(|resolution| resolution.at),
            reason: resolution.map_or(&quorum.reason, |resolution| &resolution.reason).clone(),
            outcome,
            origin: request.origin().cloned().map(Into::into),
            receipt: None,
            quorum,
        }
    }

    fn quorum(self, request: &Request) -> Quorum {
        let terms = &request.verdict.terms;
        let is_pending = request.status == Status::Pending;
        let eligible: Vec<&Principal> =
            self.roster.0.iter().filter(|voter| request.is_eligible(voter)).collect();

        // An agent is not told whom it could lobby.
        let mut candidates = Vec::new();
        let mut escalation = None;
        if self.principal.has_role(Role::Viewer) {
            if is_pending {
                candidates.extend(request.candidates(&self.roster.0).map(|voter| voter.name.to_label()));
            }
            escalation = escalation_info(request);
        }

        Quorum {
            required: terms.approvals,
            received: request.approvals_received(),
            eligible: eligible.len() as u32,
            roles: terms.roles.clone(),
            including: terms.including.iter().map(|name| name.to_label()).collect(),
            candidates,
            escalation,
            reason: if is_pending { what_blocks_quorum(request, &eligible) } else { None },
        }
    }
}

fn escalation_info(request: &Request) -> Option<EscalationInfo> {
    let voters = &request.verdict.terms.escalation.as_ref()?.voters;
    let escalated = request.is_escalated();
    let at = if escalated { request.escalated_at } else { request.next_escalation() }?;
    Some(EscalationInfo { at, escalated, voters: voters.iter().map(|name| name.to_label()).collect() })
}

fn what_blocks_quorum(request: &Request, eligible: &[&Principal]) -> Option<String> {
    if request.is_notify_only() {
        return Some("its home decides it, and has not asked for our vote".into());
    }
    if request.verdict.is_held() {
        return request.verdict.failure.clone();
    }
    let terms = &request.verdict.terms;
    if let Some(place) = find_unfilled_place(&terms.including, eligible) {
        return Some(match place.group() {
            Some(group) => format!("too few members of the group {group} can vote on it"),
            None => format!("it needs the approval of {place}, who cannot vote on it"),
        });
    }
    if eligible.len() < terms.approvals as usize {
        return Some(format!(
            "too few eligible voters: it needs {}, and {} can vote",
            terms.approvals,
            eligible.len()
        ));
    }
    let is_outdated =
        |voter: &&&Principal| request.outdated_peers.iter().flatten().any(|name| *name == voter.name);
    eligible.iter().find(is_outdated).map(|peer| {
        format!(
            "{} must upgrade before it can vote on a call that has a context; then set the peer again",
            peer.name
        )
    })
}

fn vote_info(vote: Vote) -> VoteInfo {
    VoteInfo {
        by: vote.by.name.to_label(),
        decision: vote.decision,
        mode: vote.approved_mode(),
        remember: vote.remember,
        reason: vote.reason,
        at: vote.at,
        lapses_at: vote.lapses_at,
        counts: vote.counts,
        evidence: vote.evidence.into(),
    }
}
