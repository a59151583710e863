//! Reading grants.

use super::page::filter_page;
use crate::api::{GrantInfo, GrantList, GrantQuery, PageSize};
use crate::model::{Effect, Grant, GrantStatus, Principal, Role, TenantCounters};
use crate::state::{Direction, View, table};
use crate::{Id, Label, Result, Timestamp};

/// An obsolete grant is shown as ended, even if the review has yet to record that.
fn render(view: View<'_>, counters: &TenantCounters, mut grant: Grant, now: Timestamp) -> Result<GrantInfo> {
    if let Some(cause) = view.why_obsolete(&grant, counters, now)? {
        grant.ended = Some(GrantStatus::Ended);
        grant.end_cause = Some(Label::from_static(cause));
    }
    let info = GrantInfo::from(grant.snapshot(now));
    let may_approve = grant.effect == Effect::Allow && !has_ended(info.status);
    let obstacle = if may_approve { find_obstacle(view, &grant, now)? } else { None };
    Ok(GrantInfo { obstacle, revoked_by: grant.revoked_by, end_cause: grant.end_cause, ..info })
}

fn has_ended(status: GrantStatus) -> bool {
    matches!(status, GrantStatus::Expired | GrantStatus::Revoked | GrantStatus::Ended)
}

/// What keeps an allow grant from approving any call at all. Undoing that makes the grant work again.
fn find_obstacle(view: View<'_>, grant: &Grant, now: Timestamp) -> Result<Option<String>> {
    let Some(rule) = view.find_rule(&grant.rule)? else { return Ok(None) };
    if grant.remembered_call().is_some_and(|call| call.duration() > rule.terms.remember) {
        return Ok(Some("its rule no longer lets an approval be remembered for so long".into()));
    }

    let is_agent_there = |holder: Principal| holder.has_role(Role::Agent) && grant.is_visible_to(&holder);
    if !view.find_principal(&grant.principal)?.is_some_and(is_agent_there) {
        return Ok(Some(format!("{} is not an agent in its namespace", grant.principal.name)));
    }

    let mut approvers = Vec::new();
    for vote in &grant.votes {
        let is_eligible = |voter: &Principal| rule.terms.admits(voter) && grant.is_visible_to(voter);
        approvers.extend(view.find_voter(vote, now)?.filter(is_eligible));
    }
    let is_met = rule.terms.is_met_by(&approvers.iter().collect::<Vec<_>>());
    Ok((!is_met).then(|| "its votes no longer meet its rule's quorum".into()))
}

pub fn get(view: View<'_>, reader: &Principal, id: Id, now: Timestamp) -> Result<GrantInfo> {
    render(view, &view.counters()?, view.visible_grant(reader, id)?, now)
}

/// Lists grants, newest first.
pub fn list(view: View<'_>, reader: &Principal, query: &GrantQuery, now: Timestamp) -> Result<GrantList> {
    reader.require_role(Role::Viewer)?;
    let limit = PageSize::STANDARD.resolve(query.limit)?;
    let counters = view.counters()?;
    let fragment = query.query.as_ref().map(|text| text.trim().to_lowercase());

    let render_if_wanted = |_: &Id, grant: Grant| {
        if !grant.is_visible_to(reader) || fragment.as_ref().is_some_and(|text| !mentions(&grant, text, now))
        {
            return Ok(None);
        }
        let info = render(view, &counters, grant, now)?;
        Ok(query.ended.is_none_or(|ended| ended == has_ended(info.status)).then_some(info))
    };
    let page = if query.ended == Some(false) {
        let rows =
            live_ids(view, query.cursor)?.into_iter().map(|id| Ok((id, view.require(table::GRANTS, &id)?)));
        filter_page(rows, limit, render_if_wanted)?
    } else {
        let rows = view.rows(table::GRANTS).in_direction(Direction::Descending).after(query.cursor.as_ref());
        filter_page(rows, limit, render_if_wanted)?
    };
    Ok(GrantList { grants: page.rows, next: page.next })
}

/// The ids of the live grants that are older than `cursor`, newest first. A tenant has a bounded number.
fn live_ids(view: View<'_>, cursor: Option<Id>) -> Result<Vec<Id>> {
    let mut ids =
        view.rows(table::LIVE_GRANTS).keys().map(|key| Ok(key?.grant)).collect::<Result<Vec<_>>>()?;
    ids.retain(|&id| cursor.is_none_or(|cursor| id < cursor));
    ids.sort_unstable_by(|a, b| b.cmp(a));
    Ok(ids)
}

fn mentions(grant: &Grant, lowercase_text: &str, now: Timestamp) -> bool {
    let grant = grant.snapshot(now);
    let fields = [&*grant.principal, &grant.action, &grant.namespace, &grant.rule];
    fields
        .into_iter()
        .chain(grant.agent_id.as_deref())
        .any(|field| field.to_lowercase().contains(lowercase_text))
}
