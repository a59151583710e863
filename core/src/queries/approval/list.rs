//! `GET /approvals` and `GET /pending`.

use super::RequestReader;
use super::counts::{self, VisibleCounts};
use super::search::{APPROVED, Found, Search};
use crate::api::{
    ApprovalList, Integrity, LIST_PAGE, ListQuery, Order, PENDING_PAGE, PendingList, PendingQuery, PendingRow,
};
use crate::model::{Request, Status};
use crate::{Json, Result};

/// The rows of `GET /pending` include arguments, so a page also ends once it has this many bytes of them.
const MAX_PENDING_PAGE_BYTES: usize = 8 << 20;

/// How many requests match, or at least match.
struct Matched {
    count: u64,
    is_exact: bool,
}

impl RequestReader<'_> {
    /// `GET /approvals`
    pub fn list(self, query: &ListQuery) -> Result<ApprovalList> {
        let query = query.normalized()?;
        let limit = LIST_PAGE.resolve(query.limit)?;
        let search = Search::new(self.view, self.principal, &query);

        let mut list = ApprovalList::empty(query.clone(), Integrity::OK);
        for found in search.run(query.cursor)? {
            match found? {
                Found::Match(_) if list.requests.len() == limit => {
                    list.next = list.requests.last().map(|row| row.id);
                    break;
                }
                Found::Match(request) => list.requests.push(self.render_row(&request)?),
                Found::Paused(cursor) => {
                    list.next = Some(cursor);
                    list.searched_to = Some(cursor.time());
                }
            }
        }
        list.truncated = list.next.is_some();

        let counts = counts::count_visible(self.view, self.principal)?;
        let on_this_page = list.requests.len() as u64;
        let matched = if query.cursor.is_none() && list.next.is_none() {
            Matched { count: on_this_page, is_exact: true }
        } else if let Some(count) = count_from_counters(&query, &counts) {
            Matched { count, is_exact: true }
        } else if query.text.is_some() || list.searched_to.is_some() {
            // Counting would repeat a search that has already been costly.
            Matched { count: on_this_page, is_exact: false }
        } else {
            count_by_search(&search)?
        };
        Ok(ApprovalList {
            counts: counts.by_status,
            matched: matched.count.max(on_this_page),
            matched_exact: matched.is_exact,
            ..list
        })
    }

    /// `GET /pending`
    pub fn list_pending(self, query: &PendingQuery) -> Result<PendingList> {
        let limit = PENDING_PAGE.resolve(query.limit)?;
        let filter = ListQuery {
            status: Some(query.status.unwrap_or(Status::Pending)),
            order: Some(Order::Oldest),
            ..ListQuery::default()
        };
        let search = Search::new(self.view, self.principal, &filter);

        let mut rows = Vec::<PendingRow>::new();
        let mut bytes = 0;
        let mut next = None;
        for found in search.run(query.cursor)? {
            match found? {
                Found::Match(_) if rows.len() == limit || bytes > MAX_PENDING_PAGE_BYTES => {
                    next = rows.last().map(|row| row.id);
                    break;
                }
                Found::Match(request) => {
                    let arguments = self.view.arguments(&request)?;
                    let context = self.view.context(&request)?;
                    bytes +=
                        arguments.as_str().len() + context.as_ref().map_or(0, |json| json.as_str().len());
                    rows.push(pending_row(*request, arguments, context));
                }
                Found::Paused(cursor) => next = Some(cursor),
            }
        }
        Ok(PendingList { count: rows.len(), next, pending: rows, integrity: Integrity::OK })
    }
}

/// `None` unless the query filters by nothing but the status, whose count is known.
fn count_from_counters(query: &ListQuery, counts: &VisibleCounts) -> Option<u64> {
    let &ListQuery { status, approved, order, limit, cursor, .. } = query;
    let filters_only_by_status =
        *query == ListQuery { status, approved, order, limit, cursor, ..ListQuery::default() };
    let is_known = counts.is_complete || status == Some(Status::Pending);
    let is_wanted = |candidate: &Status| {
        status.is_none_or(|status| status == *candidate)
            && approved.is_none_or(|approved| approved == APPROVED.contains(candidate))
    };
    let wanted = counts.by_status.iter().filter(|(status, _)| is_wanted(status));
    (filters_only_by_status && is_known).then(|| wanted.map(|(_, count)| count).sum())
}

fn count_by_search(search: &Search<'_>) -> Result<Matched> {
    let mut matched = Matched { count: 0, is_exact: true };
    for found in search.run(None)? {
        match found? {
            Found::Match(_) => matched.count += 1,
            Found::Paused(_) => matched.is_exact = false,
        }
    }
    Ok(matched)
}

fn pending_row(request: Request, arguments: Json, context: Option<Json>) -> PendingRow {
    PendingRow {
        id: request.id,
        erased: request.is_erased().then_some(true),
        action_type: request.action,
        namespace: request.namespace,
        payload: arguments,
        context,
        agent_id: request.agent_id,
        requested_by: request.requester.name.to_label(),
        requested_at: request.created_at,
        status: request.status,
        decided_at: request.resolution.as_ref().map(|resolution| resolution.at),
        decided_by: request.resolution.map(|resolution| resolution.by),
    }
}
