//! Resolves a part of an id, as a user types it, to the full id. An ambiguous part is always an error.

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::{Context as _, Result, bail, ensure};
use countersign::client::Client;
use countersign_core::Id;
use countersign_core::api::{ApprovalList, ListQuery};
use countersign_core::base::text::quote;
use countersign_core::model::Status;

use super::search::search_requests;
use super::table::comma_list;

/// How many of the matching ids are listed in the error for an ambiguous part.
const MAX_MATCHES_SHOWN: usize = 5;

/// Returns the only one of `ids` that contains `part`, ignoring case. `noun` names the kind of id in errors.
pub fn find_unique<T: Display + Ord>(noun: &str, part: &str, ids: impl IntoIterator<Item = T>) -> Result<T> {
    let needle = part.trim().to_lowercase();
    ensure!(!needle.is_empty(), "the {noun}'s id is empty");

    let mut matches: BTreeSet<T> =
        ids.into_iter().filter(|id| id.to_string().to_lowercase().contains(&needle)).collect();
    if matches.len() > 1 {
        let examples = comma_list(matches.iter().take(MAX_MATCHES_SHOWN));
        bail!("more than one {noun} has {} in its id, such as {examples}: give more of it", quote(part));
    }
    matches.pop_first().with_context(|| format!("no {noun} that you can see has {} in its id", quote(part)))
}

/// Resolves a request's id. Open requests are searched first, because searching the history is slow.
pub async fn resolve_request(client: &Client, part: &str) -> Result<Id> {
    if let Ok(id) = part.trim().parse() {
        return Ok(id);
    }

    let mut ids = matching_ids(client, part, Some(Status::Pending)).await?;
    ids.extend(matching_ids(client, part, Some(Status::Approved)).await?);
    if ids.is_empty() {
        ids = matching_ids(client, part, None).await?;
    }
    find_unique("request", part, ids)
}

async fn matching_ids(client: &Client, part: &str, status: Option<Status>) -> Result<Vec<Id>> {
    let query = ListQuery {
        query: Some(part.into()),
        status,
        limit: Some(MAX_MATCHES_SHOWN),
        ..ListQuery::default()
    };
    let page = search_requests(client, &query).await?;
    check_integrity(&page)?;
    Ok(page.requests.iter().map(|request| request.id).collect())
}

/// Fails if the tenant's records failed their integrity checks. The node then sends an empty list, which
/// must not be mistaken for a tenant that has no requests.
pub fn check_integrity(page: &ApprovalList) -> Result<()> {
    let integrity = &page.integrity;
    ensure!(integrity.ok, "the tenant's records failed their checks: {}", comma_list(&integrity.reasons));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_must_match_exactly_one_id() {
        assert_eq!(find_unique("grant", " B1 ", ["ab1", "ab2", "ab1"]).unwrap(), "ab1");
        for (part, cause) in [("ab", "more than one"), ("c", "no grant"), (" ", "empty")] {
            let message = find_unique("grant", part, ["ab1", "ab2"]).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
