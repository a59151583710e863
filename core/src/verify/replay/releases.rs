//! Checks that each approval and each release had authority.
//!
//! The quorum that a release needed is taken from the logged policy, never from the release's own entry.

use super::grants::GRANT_ACTION;
use super::open_requests::{LoggedCall, OpenRequest};
use super::quorum::QuorumClaim;
use super::{PassedProposal, Replay, Subject, required};
use crate::base::text::quote;
use crate::model::{Authority, Call, Effect, Entry, Verdict};
use crate::verify::Checked;
use crate::{Json, Label};

impl Replay {
    pub(super) fn replay_approval(&mut self, entry: &Entry) -> Checked {
        let id = Subject::of(entry)?.id;
        let authority = parse_authority(entry)?;
        if let Authority::Grant(grant_id) = authority {
            self.open_requests.progress_mut(id)?.grant = Some(grant_id);
            if let Some(grant) = self.grants.get_mut(&grant_id) {
                grant.charge()?;
            }
        }
        self.check_authority(entry, self.open_requests.get(id)?, authority)?;
        Ok(())
    }

    pub(super) fn replay_release(&mut self, entry: &Entry) -> Checked {
        let id = Subject::of(entry)?.id;
        let request = self.open_requests.remove(id)?;
        let proposer_signature = self.proposer_signatures.remove(&id);
        let authority = parse_authority(entry)?;
        let all_verified = self.check_authority(entry, &request, authority)?;
        if request.call.is_mirror() && authority != Authority::Home {
            return Err("a peer's request was released here, which only its home may do".into());
        }

        let requester = &request.call.requested_by;
        let is_suspended =
            self.suspended.contains(&None) || self.suspended.contains(&Some(requester.clone()));
        if is_suspended && !request.call.is_proposal() && !request.call.is_mirror() {
            return Err(format!("it releases a call of {requester}, who was suspended"));
        }

        let releases = &mut self.statistics.releases;
        releases.on_unchecked_votes += u64::from(!all_verified);
        match authority {
            Authority::Votes => releases.by_votes += 1,
            Authority::Grant(_) => releases.by_grant += 1,
            Authority::Policy => releases.by_policy += 1,
            Authority::Home => {}
        }
        if request.call.is_proposal() {
            self.passed_proposal = Some(PassedProposal { id, request, proposer_signature });
        }
        Ok(())
    }

    /// Checks that `authority` really approved `request`. Returns whether every signature was verified.
    fn check_authority(&self, entry: &Entry, request: &OpenRequest, authority: Authority) -> Checked<bool> {
        let call = &*request.call;
        let progress = request.progress.as_deref();
        request.check_digest(Subject::of(entry)?.digest)?;
        if authority == Authority::Home {
            if !call.is_mirror() {
                return Err("it rests on a peer's word, but the request is this tenant's own".into());
            }
            return Ok(true);
        }
        if let Some(voter) = progress.and_then(|progress| progress.denied_by.as_ref()) {
            return Err(format!("{voter} had denied the request"));
        }

        let rule = required(&entry.rule, "rule")?;
        let mode = *required(&entry.mode, "mode")?;
        if mode > call.mode {
            return Err("it allows execution, but only a simulation was asked for".into());
        }
        let verdict = self.verdict_of_rule(call, rule)?;
        let escalated_at = progress.and_then(|progress| progress.escalated_at);
        let claim = QuorumClaim {
            terms: &verdict.terms,
            approvers: required(&entry.approvers, "approvers")?,
            requester: if call.is_proposal() { None } else { Some(&call.requested_by) },
            namespace: &call.namespace,
            mode,
            at: entry.at,
            // An escalated voter decides one request, and so counts toward no grant.
            is_escalated: authority == Authority::Votes
                && !call.is_proposal()
                && verdict.terms.accepts_escalation(request.created_at, escalated_at),
        };

        match authority {
            Authority::Grant(id) => {
                let was_charged = progress.is_some_and(|progress| progress.grant == Some(id));
                let Some(grant) = self.grants.get(&id).filter(|_| was_charged && !call.is_proposal()) else {
                    return Err(format!("the grant {id} had ended, or was never given for it"));
                };
                grant.check_covers(call, rule, entry.at)?;
                claim.check(&grant.approvals, &self.principals)
            }
            Authority::Policy if verdict.effect == Effect::Allow => Ok(true),
            Authority::Policy => Err(format!("it rests on the rule {}, which asks people", quote(rule))),
            Authority::Votes | Authority::Home => claim.check(request.approvals(), &self.principals),
        }
    }

    /// What the policy in force requires of `call` under the rule that an entry names.
    fn verdict_of_rule(&self, call: &LoggedCall, rule: &Label) -> Checked<Verdict> {
        let verdict = if call.action.as_str() == GRANT_ACTION {
            Some(self.policy.judge_grant_proposal(rule))
        } else if call.is_proposal() {
            Some(self.policy.judge_admin_proposal())
        } else {
            // No condition is evaluated, so the arguments and the origin are only placeholders.
            let call = Call {
                action: call.action.clone(),
                arguments: Json::default(),
                namespace: call.namespace.clone(),
                agent_id: call.agent_id.clone(),
                requested_by: call.requested_by.clone(),
                mode: call.mode,
                origin: call.is_mirror().then(Json::default),
                context: None,
            };
            self.policy.verdict_if_reachable(rule, &call)
        };
        verdict.filter(|verdict| verdict.effect != Effect::Deny).ok_or_else(|| {
            format!(
                "the policy in force does not let {} through by the rule {}",
                quote(&call.action),
                quote(rule)
            )
        })
    }
}

fn parse_authority(entry: &Entry) -> Checked<Authority> {
    let label = required(&entry.authority, "authority")?;
    let grant = label.split_once(':').and_then(|(_, id)| id.parse().ok()).map(Authority::Grant);
    let mut candidates = [Authority::Votes, Authority::Policy, Authority::Home].into_iter().chain(grant);
    candidates
        .find(|authority| authority.label() == *label)
        .ok_or_else(|| format!("{} is no authority", quote(label)))
}
