//! Replays allow grants. Each is kept with the approvals that created it, and those are counted again
//! whenever the grant is used.

use super::changes::parse_change;
use super::open_requests::LoggedCall;
use super::quorum::LoggedApproval;
use super::{PassedProposal, Replay};
use crate::api::GrantSpec;
use crate::base::json::parse_body;
use crate::model::{Effect, Entry, GrantSnapshot, Remember};
use crate::verify::Checked;
use crate::{Id, Label, Pattern, Timestamp};

/// The action of a proposed grant, which needs its rule's quorum where other proposals need `[admin]`'s.
pub(super) const GRANT_ACTION: &str = "countersign.grant.create";

/// An allow grant that has not ended.
pub(super) struct LiveGrant {
    pub snapshot: GrantSnapshot,
    pub approvals: Vec<LoggedApproval>,
    used_calls: u64,
}

impl LiveGrant {
    /// Counts one call against the grant. The log has no amounts, so only `max_calls` can be checked.
    pub fn charge(&mut self) -> Checked {
        self.used_calls += 1;
        if self.snapshot.max_calls.is_some_and(|cap| self.used_calls > cap) {
            return Err(format!("the grant {} had no calls left", self.snapshot.id));
        }
        Ok(())
    }

    pub fn check_covers(&self, call: &LoggedCall, rule: &Label, at: Timestamp) -> Checked {
        let grant = &self.snapshot;
        // A remembered decision holds exact labels, in which a `*` is only a character.
        let matches = |granted: &Label, actual: &Label| match grant.remember {
            Some(_) => granted == actual,
            None => granted.parse::<Pattern>().is_ok_and(|pattern| pattern.matches(actual)),
        };
        let covers = grant.principal == call.requested_by
            && grant.rule == *rule
            && matches(&grant.action, &call.action)
            && matches(&grant.namespace, &call.namespace)
            && grant.agent_id.as_ref().is_none_or(|agent| *agent == call.agent_id.to_lowercase())
            && grant.not_before.is_none_or(|start| start <= at)
            && grant.expires_at.is_none_or(|end| at < end);
        if !covers {
            return Err(format!("the grant {} does not cover this request at this time", grant.id));
        }
        Ok(())
    }
}

impl Replay {
    pub(super) fn create_grant(&mut self, entry: &Entry, proposal: Option<PassedProposal>) -> Checked {
        let snapshot: GrantSnapshot = parse_change(entry)?;
        if snapshot.effect != Effect::Allow {
            return Ok(());
        }

        let mut approvals = if let (Some(duration), Some(request)) = (snapshot.remember, snapshot.request_id)
        {
            self.approvals_that_remember(&snapshot, request, duration)?
        } else {
            let authorization = self.check_authorization(entry, proposal, GRANT_ACTION)?;
            authorization.check_author_signed("POST", "/api/v1/grants", |body| {
                parse_body(body.as_bytes()).is_ok_and(|spec| is_as_requested(&snapshot, spec))
            })?;
            authorization.approvals
        };
        approvals.retain(|approval| snapshot.approvers.contains(&approval.by));
        self.grants.insert(snapshot.id, LiveGrant { snapshot, approvals, used_calls: 0 });
        Ok(())
    }

    /// The approvals of the request `id` whose voters asked for it to be remembered for `duration`.
    fn approvals_that_remember(
        &self,
        grant: &GrantSnapshot,
        id: Id,
        duration: Remember,
    ) -> Checked<Vec<LoggedApproval>> {
        let request = self.open_requests.get(id)?;
        let call = &request.call;
        let is_same_call = grant.principal == call.requested_by
            && grant.agent_id == Some(call.agent_id.to_lowercase())
            && grant.action == call.action
            && grant.namespace == call.namespace;
        if !is_same_call {
            return Err("it remembers a call other than the one that was approved".into());
        }
        let needed = duration.max(Remember::Session);
        Ok(request.approvals().iter().filter(|approval| approval.remember >= needed).cloned().collect())
    }
}

/// Whether a grant is the one that `spec` asked for. A vote's `valid_for` may have made it expire sooner.
fn is_as_requested(grant: &GrantSnapshot, spec: GrantSpec) -> bool {
    grant.rule == spec.rule
        && grant.principal == spec.principal.to_label()
        && grant.action == spec.action.unwrap_or(Pattern::ANY).to_label()
        && grant.namespace == spec.namespace.unwrap_or(Pattern::ANY).to_label()
        && grant.max_amount == spec.max_amount
        && grant.max_total == spec.max_total
        && grant.max_calls == spec.max_calls
        && grant.not_before == spec.not_before
        && grant.expires_at.is_some_and(|end| end <= spec.expires_at)
}
