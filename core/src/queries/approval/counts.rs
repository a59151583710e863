//! Counts the requests that a reader may see, from the indexes and without reading any request.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Principal, Role, Status, StatusCounts};
use crate::state::{Direction, View, table};
use crate::{Id, Label, Pattern, Result, Serial};

/// Counting stops after reading this many rows.
const MAX_ROWS_COUNTED: usize = 10_000;

pub(super) struct VisibleCounts {
    pub by_status: BTreeMap<Status, u64>,
    /// False if counting stopped early. The count of pending requests is always exact.
    pub is_complete: bool,
}

/// The ids of the pending requests that `reader` may see.
pub(super) fn visible_pending<'a>(
    view: View<'a>,
    reader: &'a Principal,
    direction: Direction,
    after: Option<Id>,
) -> impl Iterator<Item = Result<Id>> + 'a {
    let rows = view.rows(table::PENDING).in_direction(direction).after(after.as_ref());
    rows.filter_map(|row| match row {
        Ok((id, visibility)) => reader.can_see(visibility.requester, &visibility.namespace).then_some(Ok(id)),
        Err(error) => Some(Err(error)),
    })
}

pub(super) fn count_visible(view: View<'_>, reader: &Principal) -> Result<VisibleCounts> {
    let mut counts = StatusCounts::default();
    let mut is_complete = true;
    if reader.has_role(Role::Viewer) && reader.covers_all_namespaces() {
        counts = view.counters()?.requests;
    } else {
        for id in visible_pending(view, reader, Direction::Ascending, None) {
            id?;
            counts[Status::Pending as usize] += 1;
        }
        is_complete = add_stored_counts(view, reader, &mut counts)?;
    }
    Ok(VisibleCounts { by_status: Status::ALL.iter().copied().zip(counts).collect(), is_complete })
}

/// Adds up the rows of `COUNTS` that `reader` may see, and reads no others. Returns false if it stopped early.
fn add_stored_counts(view: View<'_>, reader: &Principal, totals: &mut StatusCounts) -> Result<bool> {
    let patterns = disjoint_patterns(&reader.namespaces);
    let mut rows_read = 0;
    for requester in visible_requesters(view, reader)? {
        for pattern in &patterns {
            let prefix = (requester, Label::unchecked(pattern.prefix().unwrap_or(pattern)));
            for row in view.rows_with_prefix(table::COUNTS, &prefix) {
                let ((_, namespace), counts) = row?;
                // An exact pattern matches only the first row. The later rows have longer names.
                if !pattern.matches(&namespace) {
                    break;
                }
                if rows_read == MAX_ROWS_COUNTED {
                    return Ok(false);
                }
                rows_read += 1;
                for (total, count) in totals.iter_mut().zip(counts) {
                    *total += count;
                }
            }
        }
    }
    Ok(true)
}

/// Leaves out each pattern that another one covers, so that no namespace is counted twice.
fn disjoint_patterns(patterns: &[Pattern]) -> Vec<&Pattern> {
    let distinct: BTreeSet<&Pattern> = patterns.iter().collect();
    let is_covered =
        |pattern: &Pattern| distinct.iter().any(|other| *other != pattern && other.matches(pattern));
    distinct.iter().copied().filter(|pattern| !is_covered(pattern)).collect()
}

/// The requesters that have rows in `COUNTS`, and whose requests the role of `reader` lets it see.
fn visible_requesters(view: View<'_>, reader: &Principal) -> Result<Vec<Serial>> {
    if !reader.has_role(Role::Viewer) {
        return Ok(if reader.has_role(Role::Agent) { vec![reader.serial] } else { Vec::new() });
    }
    // Each lookup skips to the first row of the next requester.
    let mut requesters = Vec::new();
    let mut start = (Serial::default(), Label::from_static(""));
    while let Some(((requester, _), _)) = view.rows(table::COUNTS).starting_at(&start).first()? {
        requesters.push(requester);
        start.0 = Serial(requester.0 + 1);
    }
    Ok(requesters)
}
