//! Finds the requests that match a list's filters, with a bound on the work of one page.
//!
//! The search visits requests in the order of their ids, and skips the [blocks](HistoryBlock) of closed
//! requests that cannot match. When its budget is spent it stops, and says where to continue.

use std::iter::{Peekable, once};

use super::counts;
use crate::api::{ListQuery, Order};
use crate::base::json::string_literal;
use crate::model::{Authority, Facet, FacetHash, Field, HistoryBlock, Principal, Request, Role, Status};
use crate::state::{Direction, View, table};
use crate::{Id, Result};

/// One search reads at most this many requests, or does as much other work.
const MAX_REQUESTS_READ: usize = 10_000;

// The costs of the steps, relative to searching one byte of text.
const REQUEST_COST: usize = 1024;
/// Blocks are scattered over the state file and seldom read, so they often have to come from the disk.
const SKIPPED_BLOCK_COST: usize = 5 * REQUEST_COST / 2;

/// The statuses that the filter `approved` stands for.
pub(super) const APPROVED: [Status; 2] = [Status::Approved, Status::Consumed];

/// What a search yields.
pub(super) enum Found {
    Match(Box<Request>),
    /// The budget is spent. This is the last item, and has the cursor from which to continue.
    Paused(Id),
}

enum Step {
    Read(Box<Request>),
    /// A block was skipped, which begins with this id in the direction of the search.
    Skipped(Id),
}

impl Step {
    fn id(&self) -> Id {
        match self {
            Self::Read(request) => request.id,
            Self::Skipped(id) => *id,
        }
    }
}

type Steps<'a> = Box<dyn Iterator<Item = Result<Step>> + 'a>;

pub(super) struct Search<'a> {
    view: View<'a>,
    reader: &'a Principal,
    query: &'a ListQuery,
    direction: Direction,
    facets: Vec<Facet<'a>>,
    /// A block is read only if it may have one facet from each of these groups.
    required: Vec<Vec<FacetHash>>,
    /// The wanted agent id in lower case, and its hash.
    agent: Option<(String, FacetHash)>,
}

impl<'a> Search<'a> {
    /// `query` must be normalized.
    pub fn new(view: View<'a>, reader: &'a Principal, query: &'a ListQuery) -> Self {
        let direction = match query.order.unwrap_or_default() {
            Order::Newest => Direction::Descending,
            Order::Oldest => Direction::Ascending,
        };
        let facets = query.facets();

        let hash = |facet| FacetHash::new(view.tenant_id, facet);
        let mut required: Vec<_> = facets.iter().map(|&facet| vec![hash(facet)]).collect();
        if !reader.has_role(Role::Viewer) {
            required.push(vec![hash((Field::RequestedBy, reader.name.as_str()))]);
        }
        if reader.namespaces.iter().all(|pattern| pattern.prefix().is_none()) {
            required
                .push(reader.namespaces.iter().map(|name| hash((Field::Namespace, name.as_str()))).collect());
        }
        if query.approved == Some(true) {
            required.push(APPROVED.iter().map(|status| hash((Field::Status, status.as_str()))).collect());
        }

        let agent = query.agent_id.as_ref().map(|id| {
            let id = id.to_lowercase();
            let hash = FacetHash::new(view.tenant_id, (Field::LowercaseAgentId, &id));
            (id, hash)
        });
        Self { view, reader, query, direction, facets, required, agent }
    }

    /// The matches that come after the id `after`.
    pub fn run(&'a self, after: Option<Id>) -> Result<impl Iterator<Item = Result<Found>> + 'a> {
        let mut steps = Some(self.steps(after)?);
        let mut spent = 0;
        let mut find_next = move || {
            while let Some(step) = steps.as_mut().and_then(Iterator::next).transpose()? {
                if spent >= MAX_REQUESTS_READ * REQUEST_COST {
                    steps = None;
                    return Ok(Some(Found::Paused(
                        step.id().cursor_before(self.direction == Direction::Ascending),
                    )));
                }
                let Step::Read(request) = step else {
                    spent += SKIPPED_BLOCK_COST;
                    continue;
                };
                spent += REQUEST_COST;
                if self.matches_fields(&request) && self.matches_text(&request, &mut spent)? {
                    return Ok(Some(Found::Match(request)));
                }
            }
            Ok(None)
        };
        Ok(std::iter::from_fn(move || find_next().transpose()))
    }

    /// The requests that could match, in order. This reads only the tables that it needs.
    fn steps(&'a self, after: Option<Id>) -> Result<Steps<'a>> {
        let Self { view, direction, .. } = *self;
        if let Some(id) = self.query.query.as_ref().and_then(|fragment| fragment.parse::<Id>().ok()) {
            let is_ahead = |after| after != id && (after < id) == (direction == Direction::Ascending);
            let request = view.find_request(id)?.filter(|_| after.is_none_or(is_ahead));
            return Ok(read_all(request.into_iter().map(Ok)));
        }

        let open = || read_all(view.rows(table::OPEN).in_direction(direction).after(after.as_ref()).values());
        Ok(match self.query.status {
            Some(Status::Pending) => {
                let ids = counts::visible_pending(view, self.reader, direction, after);
                read_all(ids.map(move |id| view.require(table::OPEN, &id?)))
            }
            Some(Status::Approved) => open(),
            Some(_) => self.closed_steps(after)?,
            None => merge_by_id(open().peekable(), self.closed_steps(after)?.peekable(), direction),
        })
    }

    fn closed_steps(&'a self, after: Option<Id>) -> Result<Steps<'a>> {
        let Self { view, direction, .. } = *self;
        let closed = move || view.rows(table::CLOSED).in_direction(direction).after(after.as_ref());
        let Some(indexed) = view.counters()?.indexed_history else { return Ok(read_all(closed().values())) };
        let unindexed = read_all(closed().above(&indexed.through).values());

        // The cursor's own block is the first one whose key is not below the cursor.
        let mut blocks = view.rows(table::HISTORY).in_direction(direction);
        if direction == Direction::Ascending {
            blocks = blocks.after(after.as_ref());
        } else if let Some(after) = &after
            && let Some((key, _)) = view.rows(table::HISTORY).starting_at(after).first()?
        {
            blocks = blocks.ending_at(&key);
        }

        let in_blocks = blocks.flat_map(move |row| -> Steps<'a> {
            match row {
                Ok((last, block)) if self.may_match(&block) => {
                    read_all(closed().starting_at(&block.first).ending_at(&last).values())
                }
                Ok((last, block)) => {
                    let start = if direction == Direction::Ascending { block.first } else { last };
                    Box::new(once(Ok(Step::Skipped(start))))
                }
                Err(error) => Box::new(once(Err(error))),
            }
        });
        Ok(match direction {
            Direction::Ascending => Box::new(in_blocks.chain(unindexed)),
            Direction::Descending => Box::new(unindexed.chain(in_blocks)),
        })
    }

    fn may_match(&self, block: &HistoryBlock) -> bool {
        self.query.created_after.is_none_or(|after| after <= block.latest)
            && self.query.created_before.is_none_or(|before| block.earliest <= before)
            && self.required.iter().all(|group| group.iter().any(|facet| block.may_have(facet)))
            && self
                .agent
                .as_ref()
                .is_none_or(|(_, hash)| block.has_lowercase_agents.is_none() || block.may_have(hash))
    }

    fn matches_fields(&self, request: &Request) -> bool {
        let was_decided_by = |grant| {
            let authority = Authority::Grant(grant);
            request.authority == Some(authority)
                || request.resolution.as_ref().is_some_and(|resolution| resolution.by == authority.label())
        };
        request.is_visible_to(self.reader)
            && self.query.approved.is_none_or(|wanted| wanted == APPROVED.contains(&request.status))
            && self.query.grant.is_none_or(was_decided_by)
            && self.agent.as_ref().is_none_or(|(id, _)| *id == request.agent_id.to_lowercase())
            && self.facets.iter().all(|wanted| request.facets().any(|facet| facet == *wanted))
            && self.query.session.as_ref().is_none_or(|session| *session == request.session)
            && self.query.updated_after.is_none_or(|after| {
                after <= request.resolution.as_ref().map_or(request.created_at, |resolution| resolution.at)
            })
            && self.query.created_after.is_none_or(|after| after <= request.created_at)
            && self.query.created_before.is_none_or(|before| request.created_at <= before)
            && self.query.query.as_ref().is_none_or(|fragment| request.id.to_string().contains(fragment))
    }

    fn matches_text(&self, request: &Request, spent: &mut usize) -> Result<bool> {
        let Some(text) = &self.query.text else { return Ok(true) };
        if request.is_erased() {
            return Ok(false);
        }
        *spent += request.size as usize;

        let text = text.to_lowercase();
        if request.summary.as_ref().is_some_and(|summary| summary.to_lowercase().contains(&text)) {
            return Ok(true);
        }
        // The arguments are JSON, in which the text may be a part of the structure or, escaped, of a string.
        let arguments = self.view.arguments(request)?.as_str().to_lowercase();
        let literal = string_literal(&text);
        Ok(arguments.contains(&text) || arguments.contains(&literal[1..literal.len() - 1]))
    }
}

fn read_all<'a>(requests: impl Iterator<Item = Result<Request>> + 'a) -> Steps<'a> {
    Box::new(requests.map(|request| Ok(Step::Read(Box::new(request?)))))
}

/// Merges two sequences that are each sorted by id in `direction`. An error comes out as soon as it is met.
fn merge_by_id<'a>(
    mut left: Peekable<Steps<'a>>,
    mut right: Peekable<Steps<'a>>,
    direction: Direction,
) -> Steps<'a> {
    Box::new(std::iter::from_fn(move || {
        let take_left = match (left.peek(), right.peek()) {
            (Some(Ok(a)), Some(Ok(b))) => (a.id() < b.id()) == (direction == Direction::Ascending),
            (None, _) | (_, Some(Err(_))) => false,
            (Some(_), _) => true,
        };
        if take_left { left.next() } else { right.next() }
    }))
}
