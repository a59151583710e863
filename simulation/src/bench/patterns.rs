//! Measures what a policy's regular expressions add to a submit.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::connection::{Connection, HttpRequest};
use super::node::Node;
use super::report::{Report, percentile_ms};
use super::tenant::Tenant;

const RULES: usize = 100;
const SUBMITS: usize = 100;

/// Rules that each deny mail to one domain. In Unicode, `\w` makes each pattern costly to compile.
pub fn pattern_policy() -> String {
    let rule = |n| {
        let condition = format!(r#"arguments.to.matches("^[\\w.-]{{1,20}}@bad{n}[.]com$")"#);
        format!("[[rule]]\nname = 'bad{n}'\neffect = 'deny'\nwhen = '{condition}'\n")
    };
    (0..RULES).map(rule).collect()
}

/// Compares the median submit of a tenant that has the rules with that of a tenant that has none.
pub async fn measure(report: &mut Report) -> Result<()> {
    let node = Node::start().await?;
    let plain = node.create_tenant("plain").await?;
    let guarded = node.create_tenant("guarded").await?;
    node.set_policy(&guarded, &pattern_policy()).await?;
    let mut connection = node.connect().await?;

    for (label, name) in [("ASCII", "zoe.mueller"), ("non-ASCII", "zoë.müller.李")] {
        time_submit(&mut connection, &guarded, &format!("{name}@bad7.com"), "denied").await?;

        let mut plain_times = Vec::new();
        let mut guarded_times = Vec::new();
        for n in 0..SUBMITS {
            // No rule matches, so all of them are evaluated.
            let to = format!("{name}{n}@good.com");
            plain_times.push(time_submit(&mut connection, &plain, &to, "pending").await?);
            guarded_times.push(time_submit(&mut connection, &guarded, &to, "pending").await?);
        }

        let added_ms = percentile_ms(&mut guarded_times, 50) - percentile_ms(&mut plain_times, 50);
        report.at_most(
            &format!("What {RULES} patterns add to a submit of {label} text"),
            added_ms,
            2.0,
            "ms",
        );
    }
    Ok(())
}

async fn time_submit(
    connection: &mut Connection,
    tenant: &Tenant,
    to: &str,
    status: &str,
) -> Result<Duration> {
    let headers = tenant.agent.header();
    let body = json!({"action": "mail.send", "arguments": {"to": to}}).to_string();

    let started = Instant::now();
    let request: Value =
        connection.fetch_json(HttpRequest::post("/api/v1/approvals", &headers, &body), 201).await?;
    ensure!(request["status"] == status, "mail to {to} is {}: {}", request["status"], request["reason"]);
    Ok(started.elapsed())
}
