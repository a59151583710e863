//! Looking up requests and grants.

use crate::model::{
    Call, Effect, Grant, MAX_SIZE_READ_IN_LISTS, Principal, Request, Role, TenantCounters, describe_call,
};
use crate::state::{View, table};
use crate::{Error, Id, Json, Result, Timestamp};

impl View<'_> {
    pub fn find_request(self, id: Id) -> Result<Option<Request>> {
        match self.get(table::OPEN, &id)? {
            Some(open) => Ok(Some(open)),
            None => self.get(table::CLOSED, &id),
        }
    }

    pub fn visible_request(self, reader: &Principal, id: Id) -> Result<Request> {
        self.find_request(id)?.filter(|request| request.is_visible_to(reader)).ok_or_else(Request::not_found)
    }

    pub fn arguments(self, request: &Request) -> Result<Json> {
        self.require(table::ARGUMENTS, &request.id)
    }

    pub fn context(self, request: &Request) -> Result<Option<Json>> {
        request.context_hash.map(|_| self.require(table::CONTEXTS, &request.id)).transpose()
    }

    /// One line that says what the call is. This reads the arguments only if they are small.
    pub fn description(self, request: &Request) -> Result<Option<String>> {
        if request.size > MAX_SIZE_READ_IN_LISTS {
            return Ok(request.description.clone());
        }
        Ok(describe_call(&request.action, &self.arguments(request)?))
    }

    /// The call that `request` is about, as policy sees it.
    pub fn call(self, request: &Request) -> Result<Call> {
        Ok(Call {
            action: request.action.clone(),
            arguments: self.arguments(request)?,
            namespace: request.namespace.clone(),
            agent_id: request.agent_id.clone(),
            requested_by: request.requester.name.to_label(),
            mode: request.mode,
            origin: request.origin().map(Json::of).transpose()?,
            context: self.context(request)?,
        })
    }

    /// Why a live grant must end, as a code for the audit log. Only during a review can there be a reason.
    pub(crate) fn why_obsolete(
        self,
        grant: &Grant,
        counters: &TenantCounters,
        now: Timestamp,
    ) -> Result<Option<&'static str>> {
        if grant.ended.is_some() || counters.grant_review.is_none() {
            return Ok(None);
        }
        if self.find_principal(&grant.principal)?.is_none() {
            return Ok(Some("principal_deleted"));
        }
        if grant.effect == Effect::Deny {
            return Ok(None);
        }
        if self.find_rule(&grant.rule)?.is_none_or(|rule| rule.since > grant.policy_version) {
            return Ok(Some("rule_changed"));
        }
        // Its lifetime was counted from a wrong time. The author of a grant by patterns named a date.
        let has_lifetime = grant.remembered_call().is_some() && grant.expires_at.is_some();
        Ok((has_lifetime && counters.is_from_wrong_clock(grant.created_at, now)).then_some("clock_set_back"))
    }

    pub fn visible_grant(self, reader: &Principal, id: Id) -> Result<Grant> {
        reader.require_role(Role::Viewer)?;
        self.get(table::GRANTS, &id)?
            .filter(|grant| grant.is_visible_to(reader))
            .ok_or_else(|| Error::not_found("there is no such grant: check its id"))
    }

    /// A grant can be revoked only by someone who has all of its namespaces.
    pub(crate) fn revocable_grant(self, author: &Principal, id: Id) -> Result<Grant> {
        let grant = self.visible_grant(author, id)?;
        author.require_namespace(&grant.namespace())?;
        Ok(grant)
    }
}
