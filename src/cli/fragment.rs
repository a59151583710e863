//! Ids given in part. A fragment that fits several things is never taken for one of them.

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use countersign_core::Id;
use countersign_core::approval::Status;
use countersign_core::approval::wire::{ApprovalList, ListQuery};
use countersign_core::name::quote;

use super::table::list;
use crate::client::Client;

/// How many of several matches are named.
const NAMED: usize = 5;

/// The one of `ids` that holds `fragment`, in any letter case.
pub fn pick<T: Display + Ord>(what: &str, fragment: &str, ids: impl IntoIterator<Item = T>) -> Result<T> {
    let wanted = fragment.trim().to_lowercase();
    ensure!(!wanted.is_empty(), "the {what}'s id is empty");
    let mut found: BTreeSet<T> =
        ids.into_iter().filter(|id| id.to_string().to_lowercase().contains(&wanted)).collect();
    if found.len() > 1 {
        let some = list(found.iter().take(NAMED));
        bail!("more than one {what} has {} in its id, such as {some}: give more of it", quote(fragment));
    }
    match found.pop_first() {
        Some(id) => Ok(id),
        None => bail!("no {what} that you can see has {} in its id", quote(fragment)),
    }
}

/// The request that `fragment` names. Open ones are tried first, since the rest take a search of history.
pub async fn request(client: &Client, fragment: &str) -> Result<Id> {
    if let Ok(id) = fragment.trim().parse() {
        return Ok(id);
    }
    let search = async |status| -> Result<Vec<Id>> {
        let query =
            ListQuery { query: Some(fragment.into()), status, limit: Some(NAMED), ..ListQuery::default() };
        let page = client.approvals(&query).await?;
        check_integrity(&page)?;
        Ok(page.requests.iter().map(|request| request.id).collect())
    };
    let mut ids = [search(Some(Status::Pending)).await?, search(Some(Status::Approved)).await?].concat();
    if ids.is_empty() {
        ids = search(None).await?;
    }
    pick("request", fragment, ids)
}

/// A list from records that cannot be trusted is empty, and must not pass for one with nothing to show.
pub fn check_integrity(page: &ApprovalList) -> Result<()> {
    ensure!(page.integrity.ok, "the tenant's records failed their checks: {}", list(&page.integrity.reasons));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fragment_must_fit_exactly_one() {
        assert_eq!(pick("grant", " B1 ", ["ab1", "ab2", "ab1"]).unwrap(), "ab1");
        for (fragment, cause) in [("ab", "more than one"), ("c", "no grant"), (" ", "empty")] {
            let message = pick("grant", fragment, ["ab1", "ab2"]).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
