//! Measures filters and text search over a large history.
//!
//! The history's oldest request is a *needle*, which differs from all the others in every field. A search
//! starts with the newest request, so the needle is the last that it can find.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::connection::{Connection, HttpRequest};
use super::load::{Pacer, run_closed_loop};
use super::node::Node;
use super::report::{Report, percentile_ms};
use super::tenant::{CORRELATION_ID, Tenant};

const GOAL_MS: f64 = 50.0;
const READS_PER_FILTER: usize = 5;
const FULL_PAGE: usize = 50;
const CONCURRENT_SEARCHES: usize = 12;
const INBOX_READS_PER_SECOND: f64 = 20.0;
const NEEDLE_TEXT_FILTER: &str = "text=haystack";

#[derive(Deserialize)]
pub struct Needle {
    id: String,
    created_at: String,
}

#[derive(Deserialize)]
struct Row {
    id: String,
}

#[derive(Deserialize)]
struct Page {
    requests: Vec<Row>,
    next: Option<String>,
    searched_to: Option<String>,
}

/// Creates and closes the needle. Call this before the tenant has any other request.
pub async fn plant_needle(node: &Node, tenant: &Tenant) -> Result<Needle> {
    let call = json!({"action": "rare.action", "arguments": {"in": "A haystack"}, "correlation_id": "rare"});
    let needle: Needle = node.send_signed(&tenant.approver, "POST", "/approvals", call, 201).await?;
    let path = format!("/approvals/{}/cancel", needle.id);
    node.send_signed::<Row>(&tenant.approver, "POST", &path, "{}", 200).await?;
    Ok(needle)
}

pub struct History<'a> {
    pub node: &'a Node,
    pub tenant: &'a Tenant,
    pub needle: &'a Needle,
}

impl History<'_> {
    pub async fn measure(&self, report: &Report, duration: Duration) -> Result<()> {
        self.first_pages(report).await?;

        let started = Instant::now();
        let pages = self.find_needle(&mut self.node.connect().await?, NEEDLE_TEXT_FILTER).await?;
        let result = format!("{:.1} s, in {pages} pages that show progress", started.elapsed().as_secs_f64());
        report.row("`text` finds the oldest request there", &result);

        let label = format!("An approver's `GET /pending` beside {CONCURRENT_SEARCHES} such searches, p99");
        report.at_most(&label, self.inbox_p99_ms_beside_searches(duration).await?, GOAL_MS, "ms");
        Ok(())
    }

    async fn first_pages(&self, report: &Report) -> Result<()> {
        let Needle { id, created_at } = self.needle;
        // For each field, a filter that matches the needle and next to nothing else, and one that matches the rest.
        let filters = [
            ("status", "status=cancelled".into(), "status=consumed".into()),
            ("agent", "agent_id=admin".into(), "agent_id=bot".into()),
            ("action", "action=rare.action".into(), "action=stripe.refund".into()),
            ("correlation id", "correlation_id=rare".into(), format!("correlation_id={CORRELATION_ID}")),
            ("id", format!("query={id}"), "query=-".into()),
            ("time", format!("created_before={created_at}"), format!("created_after={created_at}")),
        ];

        let mut connection = self.node.connect().await?;
        for (field, rare, common) in filters {
            let (rare_ms, _) = self.slowest_first_page(&mut connection, &rare).await?;
            let pages = self.find_needle(&mut connection, &rare).await?;
            let (common_ms, page) = self.slowest_first_page(&mut connection, &common).await?;
            ensure!(page.requests.len() == FULL_PAGE, "the first page of {common} is short");

            report.row_with_goal(
                &format!(
                    "A first page by {field} there, slowest of {READS_PER_FILTER}: one match; nearly all"
                ),
                &format!("{rare_ms:.1} ms, with the match on page {pages}; {common_ms:.1} ms"),
                &format!("{GOAL_MS} ms"),
                rare_ms.max(common_ms) <= GOAL_MS,
            );
        }
        Ok(())
    }

    async fn slowest_first_page(&self, connection: &mut Connection, filter: &str) -> Result<(f64, Page)> {
        let mut latencies = Vec::new();
        loop {
            let started = Instant::now();
            let page = self.page(connection, filter, None).await?;
            latencies.push(started.elapsed());
            if latencies.len() == READS_PER_FILTER {
                return Ok((percentile_ms(&mut latencies, 100), page));
            }
        }
    }

    /// Follows `next` until a page has the needle, and returns the number of that page.
    async fn find_needle(&self, connection: &mut Connection, filter: &str) -> Result<usize> {
        let mut cursor = None;
        let mut pages = 0;
        loop {
            let page = self.page(connection, filter, cursor.as_deref()).await?;
            pages += 1;
            if page.requests.iter().any(|row| row.id == self.needle.id) {
                return Ok(pages);
            }

            let next = page.next.with_context(|| format!("{filter} did not find the request"))?;
            let shows_progress = page.searched_to.is_some() || page.requests.len() == FULL_PAGE;
            ensure!(shows_progress && cursor.as_ref() != Some(&next), "{filter} shows no progress");
            cursor = Some(next);
        }
    }

    /// The searches use the approver's own credential, so they share all its budgets.
    async fn inbox_p99_ms_beside_searches(&self, duration: Duration) -> Result<f64> {
        let is_finished = Cell::new(false);
        let search = async |connection: &mut Connection| {
            let mut cursor = None;
            while !is_finished.get() {
                cursor = self.page(connection, NEEDLE_TEXT_FILTER, cursor.as_deref()).await?.next;
            }
            Ok(())
        };
        let addresses = [self.node.address];
        let searches = run_closed_loop(&addresses, CONCURRENT_SEARCHES, || !is_finished.get(), search);

        let mut latencies = Vec::new();
        let read_inbox = async {
            let mut connection = self.node.connect().await?;
            let headers = self.tenant.approver.header();
            let end = Instant::now() + duration;
            let pacer = Pacer::new(INBOX_READS_PER_SECOND);
            while Instant::now() < end {
                let due = pacer.wait().await;
                connection.send(HttpRequest::get("/api/v1/pending", &headers), 200).await?;
                latencies.push(due.elapsed());
            }
            is_finished.set(true);
            Ok(())
        };
        tokio::try_join!(searches, read_inbox)?;
        Ok(percentile_ms(&mut latencies, 99))
    }

    async fn page(&self, connection: &mut Connection, filter: &str, cursor: Option<&str>) -> Result<Page> {
        let cursor = cursor.map(|cursor| format!("&cursor={cursor}")).unwrap_or_default();
        let path = format!("/api/v1/approvals?{filter}{cursor}");
        connection.fetch_json(HttpRequest::get(&path, &self.tenant.approver.header()), 200).await
    }
}
