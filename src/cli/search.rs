//! Fetches a full page of a filtered list.
//!
//! The node bounds the work that it does for one page, so a page can be short or empty although more rows
//! match. These functions follow `next` until they have as many rows as were asked for, or reach the end,
//! and join the pages into one response.

use anyhow::Result;
use countersign::client::{ApiResponse, Client};
use countersign_core::api::{ApprovalList, DeliveryList, DeliveryQuery, ListQuery, Order, PageSize};
use indicatif::ProgressBar;

/// Lists requests, and shows how far the search has got if standard error is a terminal.
///
/// If a page reports an integrity failure, that page alone is returned.
pub async fn search_requests(client: &Client, query: &ListQuery) -> Result<ApiResponse<ApprovalList>> {
    let mut response = client.list_approvals(query).await?;
    let list = &mut response.value;
    let limit = list.filters.limit.unwrap_or_default();
    let is_short = |list: &ApprovalList| list.next.is_some() && list.requests.len() < limit;
    if !is_short(list) {
        return Ok(response);
    }

    let direction = if query.order == Some(Order::Oldest) { "forward" } else { "back" };
    let progress = ProgressBar::new_spinner();
    while is_short(list) {
        let found = list.requests.len();
        if let Some(time) = list.searched_to {
            progress.set_message(format!("Searched {direction} to {time}, and found {found}. Ctrl-C stops."));
            progress.tick();
        }

        let rest = ListQuery { cursor: list.next, limit: Some(limit - found), ..query.clone() };
        let page = client.list_approvals(&rest).await?;
        if !page.integrity.ok {
            return Ok(page);
        }
        append_page(list, page.value);
    }

    response.text = serde_json::to_string(&response.value)?;
    Ok(response)
}

/// Makes `list` what the node would have sent if it had searched both pages at once.
fn append_page(list: &mut ApprovalList, page: ApprovalList) {
    list.requests.extend(page.requests);
    list.next = page.next;
    list.truncated = page.truncated;
    list.searched_to = page.searched_to;
    list.counts = page.counts;

    let found = list.requests.len() as u64;
    let has_every_match = list.filters.cursor.is_none() && list.next.is_none();
    if has_every_match {
        list.matched = found;
        list.matched_exact = true;
    } else if page.matched_exact {
        list.matched = page.matched.max(found);
        list.matched_exact = true;
    } else {
        list.matched = list.matched.max(page.matched).max(found);
        list.matched_exact = false;
    }
}

pub async fn search_deliveries(client: &Client, query: &DeliveryQuery) -> Result<ApiResponse<DeliveryList>> {
    let mut response = client.list_deliveries(query).await?;
    let list = &mut response.value;
    let limit = query.limit.unwrap_or(PageSize::STANDARD.default);
    let is_short = |list: &DeliveryList| list.next.is_some() && list.deliveries.len() < limit;
    if !is_short(list) {
        return Ok(response);
    }

    let progress = ProgressBar::new_spinner();
    while is_short(list) {
        let found = list.deliveries.len();
        progress.set_message(format!("Searching, and found {found} so far. Ctrl-C stops."));
        progress.tick();

        let rest = DeliveryQuery { cursor: list.next.take(), limit: Some(limit - found), ..query.clone() };
        let page = client.list_deliveries(&rest).await?.value;
        list.deliveries.extend(page.deliveries);
        list.next = page.next;
    }

    response.text = serde_json::to_string(&response.value)?;
    Ok(response)
}
