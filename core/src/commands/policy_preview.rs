//! `POST /policy/preview`: what setting a policy would do to the open requests and the grants, found by the code
//! that does it. The transaction is thrown away.

use std::collections::BTreeMap;

use super::reevaluate::{follows_home, reevaluate};
use crate::api::{AffectedRequests, PolicyPreview, RequestLine};
use crate::model::{Effect, POLICY_PROPOSAL_ACTION, PolicySummary, Principal, Request, Role, Status};
use crate::policy::{self, Policy};
use crate::state::{Txn, View, table};
use crate::{Id, Label, Result, Timestamp};

/// After this many seconds the remaining requests are only counted. A policy's conditions can be slow.
const MAX_SECONDS: u64 = 5;
const MAX_EXAMPLES: usize = 5;

/// `body` is the policy in TOML.
pub fn preview_policy(
    view: View<'_>,
    body: &[u8],
    reader: &Principal,
    clock: impl Fn() -> Timestamp,
) -> Result<PolicyPreview> {
    reader.require_role_everywhere(Role::Viewer)?;
    let text = policy::decode(body)?;
    let version = view.tenant()?.policy_version;
    let candidate = Policy::compile(text)?.with_version(version + 1);
    let summary = candidate.summary();

    let mut preview =
        PolicyPreview { version, warnings: view.warn_of_unknown_voters(&summary)?, ..Default::default() };
    if view.has_policy(text)? {
        return Ok(preview);
    }
    preview.ends_grants = count_ended_grants(view, &summary)?;

    let mut txn = Txn::begin(view, clock(), Id::default())?;
    txn.has_v4_rules = true;
    super::policy::replace(&mut txn, text, &summary)?;

    let deadline = clock().plus_seconds(MAX_SECONDS);
    for request in view.rows(table::OPEN).values() {
        let before = request?;
        // Any policy that is set outdates a proposed one, so that is not worth reporting.
        if follows_home(&before) || before.action.as_str() == POLICY_PROPOSAL_ACTION {
            continue;
        }
        if clock() > deadline {
            preview.unjudged += 1;
            continue;
        }

        let mut txn = txn.clone();
        reevaluate(&mut txn, before.clone(), view.updated_verdict(&before, &candidate)?.as_ref())?;
        let after = txn.view().find_request(before.id)?.ok_or_else(Request::not_found)?;
        if let Some(affected) = classify(&mut preview, &before, &after) {
            affected.count += 1;
            if affected.examples.len() < MAX_EXAMPLES {
                affected.examples.push(RequestLine::of(view, &before)?);
            }
        }
    }
    Ok(preview)
}

/// The part of `preview` that a request belongs in, if the policy changes it.
fn classify<'a>(
    preview: &'a mut PolicyPreview,
    before: &Request,
    after: &Request,
) -> Option<&'a mut AffectedRequests> {
    Some(match (before.status, after.status) {
        (_, Status::Denied) => &mut preview.denies,
        (_, Status::Cancelled) => &mut preview.cancels,
        (_, Status::Pending) if after.verdict.is_held() && !before.verdict.is_held() => &mut preview.holds,
        (Status::Pending, Status::Approved | Status::Consumed) => &mut preview.approves,
        (Status::Approved, Status::Pending) => &mut preview.reopens,
        _ => return None,
    })
}

fn count_ended_grants(view: View<'_>, candidate: &PolicySummary) -> Result<BTreeMap<Label, u64>> {
    let mut counts = BTreeMap::<Label, u64>::new();
    for key in view.rows(table::LIVE_GRANTS).keys() {
        let grant = view.require(table::GRANTS, &key?.grant)?;
        if grant.effect == Effect::Allow {
            *counts.entry(grant.rule).or_default() += 1;
        }
    }

    let mut ended = BTreeMap::new();
    for (rule, count) in counts {
        if view.find_rule(&rule)?.map(|in_force| in_force.fingerprint) != candidate.fingerprint_of(&rule) {
            ended.insert(rule, count);
        }
    }
    Ok(ended)
}
