//! `POST /policy/replay`: which past calls another policy would have judged differently.

use super::search::{Found, Search};
use crate::api::{ChangedVerdict, ListQuery, Order, PolicyReplay, ReplayQuery, RequestLine, TestReply};
use crate::model::{Effect, Principal, Role};
use crate::policy::{self, Policy};
use crate::state::View;
use crate::{Result, Timestamp};

const MAX_CHANGES_PER_PAGE: usize = 500;
/// A page ends after it has been judging for this many seconds. A policy's conditions can be slow.
const PAGE_SECONDS: u64 = 2;

/// `body` is the policy in TOML.
pub fn replay_policy(
    view: View<'_>,
    body: &[u8],
    reader: &Principal,
    query: &ReplayQuery,
    clock: impl Fn() -> Timestamp,
) -> Result<PolicyReplay> {
    reader.require_role(Role::Viewer)?;
    let candidate = Policy::compile(policy::decode(body)?)?;
    let deadline = clock().plus_seconds(PAGE_SECONDS);

    let filters =
        ListQuery { created_after: query.since, order: Some(Order::Oldest), ..ListQuery::default() };
    let search = Search::new(view, reader, &filters);
    let mut page = PolicyReplay::default();
    for found in search.run(query.cursor)? {
        let request = match found? {
            Found::Match(request) if request.is_proposal() || request.is_notify_only() => continue,
            Found::Match(request) => request,
            Found::Paused(cursor) => return Ok(PolicyReplay { next: Some(cursor), ..page }),
        };
        if request.is_erased() {
            page.erased += 1;
            continue;
        }

        page.judged += 1;
        let before = TestReply::from(request.verdict.clone());
        let after = TestReply::from(candidate.judge(&view.call(&request)?));
        if before.effect != after.effect || (after.effect == Effect::Ask && before.quorum != after.quorum) {
            page.changes.push(ChangedVerdict { request: RequestLine::of(view, &request)?, before, after });
        }
        if page.changes.len() == MAX_CHANGES_PER_PAGE || clock() > deadline {
            return Ok(PolicyReplay { next: Some(request.id), ..page });
        }
    }
    Ok(page)
}
