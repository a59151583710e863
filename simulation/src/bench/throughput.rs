//! Measures the throughput of a single node.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::CONNECTIONS;
use super::connection::Connection;
use super::load::measure_rate;
use super::node::{ALLOW_ALL_POLICY, Node};
use super::report::{Baseline, Report};
use super::tenant::Tenant;

pub async fn cycle_rate(node: &Node, tenant: &Tenant, duration: Duration) -> Result<f64> {
    measure_rate(&[node.address], CONNECTIONS, duration, async |connection| tenant.cycle(connection).await)
        .await
}

async fn create_tenants(node: &Node, count: usize) -> Result<Vec<Tenant>> {
    try_join_all((0..count).map(async |number| node.create_tenant(&format!("tenant{number}")).await)).await
}

pub async fn cycles(report: &mut Report, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;

    let rate = cycle_rate(&node, &tenant, duration).await?;
    node.check_releases_stored(&tenant, (rate * duration.as_secs_f64()) as u64).await?;
    report.set_baseline(Baseline::OneTenant, rate);
    report.at_least("Cycles/s, one node, 64 connections", rate, 2.0, Baseline::Postgres);

    let cycle = async |connection: &mut Connection| tenant.cycle(connection).await;
    let sequential_rate = measure_rate(&[node.address], 1, duration / 3, cycle).await?;
    report.row("Cycles/s, one node, 1 connection", &format!("{sequential_rate:.0}"));
    Ok(())
}

pub async fn many_tenants(report: &mut Report, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let tenants = create_tenants(&node, 500).await?;

    let cycle = async |connection: &mut Connection| {
        let tenant = &tenants[rand::random_range(0..tenants.len())];
        tenant.cycle(connection).await
    };
    let rate = measure_rate(&[node.address], CONNECTIONS, duration, cycle).await?;
    report.at_least("Cycles/s over 500 tenants", rate, 0.7, Baseline::OneTenant);
    Ok(())
}

pub async fn idle_subscribers(report: &mut Report, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let idle_tenants = create_tenants(&node, 50).await?;
    let subscribers = idle_tenants.iter().cycle().take(1000);
    let _streams =
        try_join_all(subscribers.map(|tenant| Connection::subscribe(node.address, &tenant.approver))).await?;

    let tenant = node.create_tenant("acme").await?;
    let rate = cycle_rate(&node, &tenant, duration).await?;
    report.at_least("Cycles/s with 1,000 idle subscribers of other tenants", rate, 0.9, Baseline::OneTenant);
    Ok(())
}

/// Measures how many calls per second a new node releases under `policy`, which must allow them.
async fn allowed_call_rate(policy: &str, duration: Duration) -> Result<f64> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;
    node.set_policy(&tenant, policy).await?;

    let submit = async |connection: &mut Connection| tenant.submit_allowed(connection).await;
    measure_rate(&[node.address], CONNECTIONS, duration, submit).await
}

pub async fn allowed_calls(report: &mut Report, duration: Duration) -> Result<()> {
    let rate = allowed_call_rate(ALLOW_ALL_POLICY, duration).await?;
    report.at_least("Policy-allowed calls/s with a receipt", rate, 4.0, Baseline::Postgres);
    Ok(())
}

fn allow_rule(number: usize, action: &str) -> String {
    format!(
        "[[rule]]\nname = 'r{number}'\naction = '{action}'\nwhen = 'arguments.amount < 50000'\neffect = 'allow'\n"
    )
}

/// Compares a policy of one rule with a policy in which that rule comes after 999 that do not match.
pub async fn many_rules(report: &mut Report, duration: Duration) -> Result<()> {
    let matching_rule = allow_rule(0, "stripe.refund");
    let mut large_policy = String::new();
    for number in 1..1000 {
        let suffix = if number % 2 == 0 { "call" } else { "*" };
        large_policy += &allow_rule(number, &format!("service{number}.{suffix}"));
    }
    large_policy += &matching_rule;

    let small_rate = allowed_call_rate(&matching_rule, duration / 2).await?;
    let large_rate = allowed_call_rate(&large_policy, duration / 2).await?;

    let slowdown = small_rate / large_rate;
    let label = "Cost of a submit under 1,000 rules, against one";
    report.row_with_goal(label, &format!("{slowdown:.2}×"), "2×", slowdown <= 2.0);
    Ok(())
}

pub async fn ed25519_votes(report: &mut Report, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let mut tenant = node.create_tenant("acme").await?;
    tenant.approver = node.create_ed25519_credential(&tenant).await?;

    let rate = cycle_rate(&node, &tenant, duration).await?;
    report.at_least("Cycles/s with Ed25519 votes", rate, 1.3, Baseline::Postgres);
    Ok(())
}

pub async fn unresponsive_webhook(report: &mut Report, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;

    // Nothing accepts on this listener, so a delivery connects and then gets no response.
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let spec = json!({"url": format!("http://{}", listener.local_addr()?)});
    node.send_signed::<Value>(&tenant.approver, "PUT", "/webhooks/unresponsive", spec, 201).await?;

    let rate = cycle_rate(&node, &tenant, duration).await?;
    let list: Value = node.get(&tenant.approver, "/deliveries?limit=1").await?;
    ensure!(list["deliveries"][0]["state"] == "queued", "nothing waits for the webhook: {list}");
    report.at_least("Cycles/s with a webhook that never answers", rate, 0.8, Baseline::OneTenant);
    Ok(())
}
