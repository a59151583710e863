//! Measures the throughput of a single node, and of the floor.

use std::cell::Cell;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::CONNECTIONS;
use super::connection::Connection;
use super::floor::Floor;
use super::load::measure_rate;
use super::node::{ALLOW_ALL_POLICY, Node};
use super::process::Process;
use super::rates::{CONNECTION_GOALS, Rate, Rates};
use super::tenant::Tenant;

pub async fn cycle_rate(node: &Node, tenant: &Tenant, duration: Duration) -> Result<f64> {
    measure_rate(&[node.address], CONNECTIONS, duration, async |connection| tenant.cycle(connection).await)
        .await
}

async fn create_tenants(node: &Node, count: usize) -> Result<Vec<Tenant>> {
    try_join_all((0..count).map(async |number| node.create_tenant(&format!("tenant{number}")).await)).await
}

struct CycleCost {
    per_second: f64,
    cpu_microseconds: f64,
    /// How many cycles ran, including those of the warm-up.
    count: u64,
}

async fn cycle_cost(
    server: &Process,
    address: SocketAddr,
    tenant: &Tenant,
    connections: usize,
    duration: Duration,
) -> Result<CycleCost> {
    let count = Cell::new(0);
    let cycle = async |connection: &mut Connection| {
        count.update(|count| count + 1);
        tenant.cycle(connection).await
    };

    let cpu_before = server.cpu_time()?;
    let per_second = measure_rate(&[address], connections, duration, cycle).await?;
    let cpu = server.cpu_time()? - cpu_before;
    Ok(CycleCost {
        per_second,
        cpu_microseconds: cpu.as_secs_f64() * 1e6 / count.get() as f64,
        count: count.get(),
    })
}

pub async fn floor(rates: &mut Rates, duration: Duration) -> Result<()> {
    let floor = Floor::start().await?;
    for (connections, _) in CONNECTION_GOALS {
        let cost = cycle_cost(&floor.process, floor.address, &floor.tenant, connections, duration).await?;
        rates.record(Rate::Floor(connections), cost.per_second);
        rates.record(Rate::FloorCpu(connections), cost.cpu_microseconds);
    }
    Ok(())
}

pub async fn cycles(rates: &mut Rates, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;

    let mut releases = 0;
    for (connections, _) in CONNECTION_GOALS {
        let cost = cycle_cost(node.process()?, node.address, &tenant, connections, duration).await?;
        rates.record(Rate::Node(connections), cost.per_second);
        rates.record(Rate::NodeCpu(connections), cost.cpu_microseconds);
        releases += cost.count;
    }
    node.check_releases_stored(&tenant, releases).await
}

pub async fn many_tenants(rates: &mut Rates, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let tenants = create_tenants(&node, 500).await?;

    let cycle = async |connection: &mut Connection| {
        let tenant = &tenants[rand::random_range(0..tenants.len())];
        tenant.cycle(connection).await
    };
    let rate = measure_rate(&[node.address], CONNECTIONS, duration, cycle).await?;
    rates.record(Rate::ManyTenants, rate);
    Ok(())
}

pub async fn idle_subscribers(rates: &mut Rates, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let idle_tenants = create_tenants(&node, 50).await?;
    let subscribers = idle_tenants.iter().cycle().take(1000);
    let _streams =
        try_join_all(subscribers.map(|tenant| Connection::subscribe(node.address, &tenant.approver))).await?;

    let tenant = node.create_tenant("acme").await?;
    let rate = cycle_rate(&node, &tenant, duration).await?;
    rates.record(Rate::IdleSubscribers, rate);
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

pub async fn allowed_calls(rates: &mut Rates, duration: Duration) -> Result<()> {
    let rate = allowed_call_rate(ALLOW_ALL_POLICY, duration).await?;
    rates.record(Rate::Allowed, rate);
    Ok(())
}

fn allow_rule(number: usize, action: &str) -> String {
    format!(
        "[[rule]]\nname = 'r{number}'\naction = '{action}'\nwhen = 'arguments.amount < 50000'\neffect = 'allow'\n"
    )
}

/// Compares a policy of one rule with a policy in which that rule comes after 999 that do not match.
pub async fn many_rules(rates: &mut Rates, duration: Duration) -> Result<()> {
    let matching_rule = allow_rule(0, "stripe.refund");
    let mut large_policy = String::new();
    for number in 1..1000 {
        let suffix = if number % 2 == 0 { "call" } else { "*" };
        large_policy += &allow_rule(number, &format!("service{number}.{suffix}"));
    }
    large_policy += &matching_rule;

    rates.record(Rate::OneRule, allowed_call_rate(&matching_rule, duration / 2).await?);
    rates.record(Rate::ManyRules, allowed_call_rate(&large_policy, duration / 2).await?);
    Ok(())
}

pub async fn ed25519_votes(rates: &mut Rates, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let mut tenant = node.create_tenant("acme").await?;
    tenant.approver = node.create_ed25519_credential(&tenant).await?;

    let rate = cycle_rate(&node, &tenant, duration).await?;
    rates.record(Rate::Ed25519, rate);
    Ok(())
}

pub async fn unresponsive_webhook(rates: &mut Rates, duration: Duration) -> Result<()> {
    let node = Node::start().await?;
    let tenant = node.create_tenant("acme").await?;

    // Nothing accepts on this listener, so a delivery connects and then gets no response.
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let spec = json!({"url": format!("http://{}", listener.local_addr()?)});
    node.send_signed::<Value>(&tenant.approver, "PUT", "/webhooks/unresponsive", spec, 201).await?;

    let rate = cycle_rate(&node, &tenant, duration).await?;
    let list: Value = node.get(&tenant.approver, "/deliveries?limit=1").await?;
    ensure!(list["deliveries"][0]["state"] == "queued", "nothing waits for the webhook: {list}");
    rates.record(Rate::UnresponsiveWebhook, rate);
    Ok(())
}
