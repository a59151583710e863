//! `GET /approvals` and `GET /pending`.

use std::iter::Peekable;

use super::RequestReader;
use super::counts::{self, MAX_ROWS_COUNTED, VisibleCounts};
use crate::api::{
    ApprovalList, Integrity, LIST_PAGE, ListQuery, Order, PENDING_PAGE, PendingList, PendingQuery, PendingRow,
};
use crate::model::{Request, Status};
use crate::queries::page::{Page, filter_rows, take_page};
use crate::state::{Direction, View, table};
use crate::{Id, Json, Result};

/// The rows of `GET /pending` include arguments, so a page also ends once it has this many bytes of them.
const MAX_PENDING_PAGE_BYTES: usize = 8 << 20;

type Requests<'a> = Box<dyn Iterator<Item = Result<Request>> + 'a>;

impl<'a> RequestReader<'a> {
    /// `GET /approvals`
    pub fn list(self, query: &ListQuery) -> Result<ApprovalList> {
        let query = query.normalized()?;
        let limit = LIST_PAGE.resolve(query.limit)?;
        let Page { rows, next } =
            take_page(self.matching(&query, query.cursor), limit, |request| request.id)?;
        let counts = counts::count_visible(self.view, self.principal)?;

        let is_only_page = query.cursor.is_none() && next.is_none();
        let matched = if is_only_page { rows.len() as u64 } else { self.count_matching(&query, &counts)? };
        Ok(ApprovalList {
            counts: counts.by_status,
            matched,
            truncated: next.is_some(),
            next,
            requests: rows.iter().map(|request| self.render_row(request)).collect::<Result<_>>()?,
            ..ApprovalList::empty(query, Integrity::OK)
        })
    }

    fn count_matching(self, query: &ListQuery, counts: &VisibleCounts) -> Result<u64> {
        if filters_only_by_status(query) && (counts.is_complete || query.status == Some(Status::Pending)) {
            return Ok(match query.status {
                Some(status) => counts.by_status[&status],
                None => counts.by_status.values().sum(),
            });
        }
        let mut count = 0;
        for request in self.matching(query, None).take(MAX_ROWS_COUNTED) {
            request?;
            count += 1;
        }
        Ok(count)
    }

    /// `GET /pending`
    pub fn list_pending(self, query: &PendingQuery) -> Result<PendingList> {
        let limit = PENDING_PAGE.resolve(query.limit)?;
        let filter = ListQuery {
            status: Some(query.status.unwrap_or(Status::Pending)),
            order: Some(Order::Oldest),
            ..ListQuery::default()
        };

        let mut rows = Vec::<PendingRow>::new();
        let mut bytes = 0;
        let mut next = None;
        for request in self.matching(&filter, query.cursor) {
            let request = request?;
            if rows.len() == limit || bytes > MAX_PENDING_PAGE_BYTES {
                next = rows.last().map(|row| row.id);
                break;
            }
            let arguments = self.view.arguments(&request)?;
            let context = self.view.context(&request)?;
            bytes += arguments.as_str().len() + context.as_ref().map_or(0, |context| context.as_str().len());
            rows.push(pending_row(request, arguments, context));
        }
        Ok(PendingList { count: rows.len(), next, pending: rows, integrity: Integrity::OK })
    }

    fn matching(self, query: &'a ListQuery, after: Option<Id>) -> impl Iterator<Item = Result<Request>> + 'a {
        let direction = match query.order.unwrap_or_default() {
            Order::Newest => Direction::Descending,
            Order::Oldest => Direction::Ascending,
        };
        filter_rows(self.candidates(query.status, direction, after), move |request| {
            request.is_visible_to(self.principal) && matches_filters(request, query)
        })
    }

    /// The requests that could have `status`, in the order of their ids. It reads only the tables it needs.
    fn candidates(self, status: Option<Status>, direction: Direction, after: Option<Id>) -> Requests<'a> {
        let view = self.view;
        let scan = |table| view.rows(table).in_direction(direction).after(after.as_ref()).values();
        match status {
            Some(Status::Pending) => {
                Box::new(load_open(view, counts::visible_pending(view, self.principal, direction, after)))
            }
            Some(Status::Approved) => Box::new(scan(table::OPEN)),
            Some(_) => Box::new(scan(table::CLOSED)),
            None => {
                Box::new(merge_by_id(scan(table::OPEN).peekable(), scan(table::CLOSED).peekable(), direction))
            }
        }
    }
}

fn load_open(view: View<'_>, ids: impl Iterator<Item = Result<Id>>) -> impl Iterator<Item = Result<Request>> {
    ids.filter_map(move |id| id.and_then(|id| view.get(table::OPEN, &id)).transpose())
}

/// Merges two sequences that are each sorted by id in `direction`. An error comes out as soon as it is met.
fn merge_by_id<I: Iterator<Item = Result<Request>>>(
    mut left: Peekable<I>,
    mut right: Peekable<I>,
    direction: Direction,
) -> impl Iterator<Item = Result<Request>> {
    std::iter::from_fn(move || {
        let take_left = match (left.peek(), right.peek()) {
            (Some(Ok(a)), Some(Ok(b))) => (a.id < b.id) == (direction == Direction::Ascending),
            (None, _) | (_, Some(Err(_))) => false,
            (Some(_), _) => true,
        };
        if take_left { left.next() } else { right.next() }
    })
}

fn matches_filters(request: &Request, query: &ListQuery) -> bool {
    fn matches<T: PartialEq>(wanted: &Option<T>, value: &T) -> bool {
        wanted.as_ref().is_none_or(|wanted| wanted == value)
    }
    matches(&query.status, &request.status)
        && matches(&query.action_class, &request.verdict.terms.action_class)
        && matches(&query.risk_tier, &request.verdict.terms.risk_tier)
        && matches(&query.effective_mode, &request.effective_mode)
        && matches(&query.agent_id, &request.agent_id)
        && matches(&query.namespace, &request.namespace)
        && query.created_after.is_none_or(|after| after <= request.created_at)
        && query.created_before.is_none_or(|before| request.created_at <= before)
        && query.query.as_ref().is_none_or(|fragment| request.id.to_string().contains(fragment))
}

fn filters_only_by_status(query: &ListQuery) -> bool {
    let &ListQuery { status, order, limit, cursor, .. } = query;
    *query == ListQuery { status, order, limit, cursor, ..ListQuery::default() }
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
