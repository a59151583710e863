//! Lists of requests. What a reader may not see is left out before anything is counted or cut.

use std::iter::Peekable;

use super::census::{self, COUNT_LIMIT};
use super::wire::{ApprovalList, Integrity, ListQuery, PendingList, PendingQuery, PendingRow};
use super::{Request, Showing, Status};
use crate::page::{self, PageSize};
use crate::state::{Order, Rows, View, table};
use crate::{Id, Result};

const LIST_PAGE: PageSize = PageSize { default: 50, most: 200 };
const PENDING_PAGE: PageSize = PageSize { default: 1000, most: 1000 };

/// Rows of `GET /pending` hold arguments, so a page also ends once it has this many bytes of them.
const PENDING_BYTES: usize = 8 << 20;

/// The open and the closed requests as one sequence, reading only the tables that `status` needs.
fn requests<'a>(
    view: View<'a>,
    status: Option<Status>,
    order: Order,
    after: Option<Id>,
) -> impl Iterator<Item = Result<Request>> + 'a {
    let rows = move |table, open: bool| {
        status
            .is_none_or(|status| status.is_open() == open)
            .then(|| view.rows(table).in_order(order).after(after.as_ref()).peekable())
    };
    let (mut open, mut closed) = (rows(table::OPEN, true), rows(table::CLOSED, false));
    // An error has no id, and so comes out first.
    fn head(rows: &mut Option<Peekable<Rows<'_, Id, Request>>>) -> Option<Option<Id>> {
        rows.as_mut()?.peek().map(|row| row.as_ref().ok().map(|(id, _)| *id))
    }
    std::iter::from_fn(move || {
        let open_first = match (head(&mut open), head(&mut closed)) {
            (Some(Some(a)), Some(Some(b))) => (a < b) == (order == Order::Oldest),
            (_, Some(None)) | (None, _) => false,
            _ => true,
        };
        let row = if open_first { &mut open } else { &mut closed }.as_mut()?.next()?;
        Some(row.map(|(_, request)| request))
    })
}

impl ListQuery {
    /// With its defaults written out.
    pub fn normalised(&self) -> Result<Self> {
        Ok(Self {
            query: self
                .query
                .as_ref()
                .map(|fragment| fragment.trim().to_lowercase())
                .filter(|fragment| !fragment.is_empty()),
            order: Some(self.order.unwrap_or_default()),
            limit: Some(LIST_PAGE.allow(self.limit)?),
            ..self.clone()
        })
    }

    fn matches(&self, request: &Request) -> bool {
        fn is<T: PartialEq>(wanted: &Option<T>, value: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == value)
        }
        is(&self.status, &request.status)
            && is(&self.action_class, &request.verdict.terms.action_class)
            && is(&self.risk_tier, &request.verdict.terms.risk_tier)
            && is(&self.effective_mode, &request.effective_mode)
            && is(&self.agent_id, &request.agent_id)
            && is(&self.namespace, &request.namespace)
            && self.created_after.is_none_or(|after| after <= request.created_at)
            && self.created_before.is_none_or(|before| request.created_at <= before)
            && self.query.as_ref().is_none_or(|fragment| request.id.to_string().contains(fragment))
    }

    fn filters_only_by_status(&self) -> bool {
        *self
            == Self {
                status: self.status,
                order: self.order,
                limit: self.limit,
                cursor: self.cursor,
                ..Self::default()
            }
    }
}

impl ApprovalList {
    /// A list with no rows: all that a tenant whose records cannot be trusted gets.
    pub fn empty(filters: ListQuery, integrity: Integrity) -> Self {
        Self {
            schema: 1,
            filters,
            counts: Status::ALL.iter().map(|&status| (status, 0)).collect(),
            matched: 0,
            truncated: false,
            next: None,
            requests: Vec::new(),
            integrity,
            derived_view: true,
            recorded: false,
            proof_eligible: false,
        }
    }
}

impl<'a> Showing<'a> {
    fn visible(
        self,
        status: Option<Status>,
        order: Order,
        after: Option<Id>,
    ) -> Box<dyn Iterator<Item = Result<Request>> + 'a> {
        if status == Some(Status::Pending) {
            let ids = census::pending(self.view, self.reader, order, after);
            return Box::new(
                ids.filter_map(move |id| id.and_then(|id| self.view.get(table::OPEN, &id)).transpose()),
            );
        }
        let rows = requests(self.view, status, order, after);
        Box::new(
            rows.filter(move |row| row.as_ref().map_or(true, |request| request.is_visible_to(self.reader))),
        )
    }

    fn matching(self, query: &'a ListQuery, after: Option<Id>) -> impl Iterator<Item = Result<Request>> + 'a {
        let rows = self.visible(query.status, query.order.unwrap_or_default(), after);
        rows.filter(|row| row.as_ref().map_or(true, |request| query.matches(request)))
    }

    /// `GET /approvals`
    pub fn list(self, query: &ListQuery) -> Result<ApprovalList> {
        let query = query.normalised()?;
        let limit = LIST_PAGE.allow(query.limit)?;
        let (rows, next) = page::take(self.matching(&query, query.cursor), limit, |request| request.id)?;
        let (counts, whole) = census::count(self.view, self.reader)?;
        let matched = if query.cursor.is_none() && next.is_none() {
            rows.len() as u64
        } else if query.filters_only_by_status() && (whole || query.status == Some(Status::Pending)) {
            query.status.map_or(counts.values().sum(), |status| counts[&status])
        } else {
            self.matching(&query, None).take(COUNT_LIMIT).try_fold(0, |count, row| row.map(|_| count + 1))?
        };
        let requests = rows.iter().map(|request| self.row(request)).collect();
        Ok(ApprovalList {
            counts,
            matched,
            truncated: next.is_some(),
            next,
            requests,
            ..ApprovalList::empty(query, Integrity::SOUND)
        })
    }

    /// `GET /pending`
    pub fn pending(self, query: &PendingQuery) -> Result<PendingList> {
        let limit = PENDING_PAGE.allow(query.limit)?;
        let filter = ListQuery {
            status: Some(query.status.unwrap_or(Status::Pending)),
            order: Some(Order::Oldest),
            ..ListQuery::default()
        };
        let (mut pending, mut bytes, mut next) = (Vec::<PendingRow>::new(), 0, None);
        for request in self.matching(&filter, query.cursor) {
            let request = request?;
            if pending.len() == limit || bytes > PENDING_BYTES {
                next = pending.last().map(|row| row.id);
                break;
            }
            let payload = request.arguments(self.view)?;
            bytes += payload.as_str().len();
            pending.push(PendingRow {
                id: request.id,
                action_type: request.action,
                namespace: request.namespace,
                payload,
                agent_id: request.agent_id,
                requested_by: request.requester.name.to_label(),
                requested_at: request.created_at,
                status: request.status,
                decided_at: request.decided.as_ref().map(|decided| decided.at),
                decided_by: request.decided.map(|decided| decided.by),
            });
        }
        Ok(PendingList { count: pending.len(), next, pending, integrity: Integrity::SOUND })
    }
}
