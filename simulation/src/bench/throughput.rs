//! How much one node does in a second.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::CONNECTIONS;
use super::connection::Connection;
use super::load::{Party, rate};
use super::node::Node;
use super::report::{Base, Report};

pub const ALLOW_ALL: &str = "[[rule]]\nname = 'all'\neffect = 'allow'\n";

pub async fn cycle_rate(node: &Node, party: &Party, time: Duration) -> Result<f64> {
    rate(&[node.address], CONNECTIONS, time, async |connection| party.cycle(connection).await).await
}

async fn parties(node: &Node, count: usize) -> Result<Vec<Party>> {
    try_join_all((0..count).map(async |number| node.party(&format!("tenant{number}")).await)).await
}

pub async fn cycles(report: &mut Report, time: Duration) -> Result<()> {
    let node = Node::start().await?;
    let party = node.party("acme").await?;
    let cycles = cycle_rate(&node, &party, time).await?;
    node.check_kept(&party, (cycles * time.as_secs_f64()) as u64).await?;
    report.set(Base::Own, cycles);
    report.rate("Cycles/s, one node, 64 connections", cycles, 2.0, Base::Postgres);
    let alone = rate(&[node.address], 1, time / 3, async |connection| party.cycle(connection).await).await?;
    report.note("Cycles/s, one node, 1 connection", format!("{alone:.0}"));
    Ok(())
}

pub async fn tenants(report: &mut Report, time: Duration) -> Result<()> {
    let node = Node::start().await?;
    let parties = parties(&node, 500).await?;
    let any = async |connection: &mut Connection| {
        parties[rand::random_range(0..parties.len())].cycle(connection).await
    };
    report.rate(
        "Cycles/s over 500 tenants",
        rate(&[node.address], CONNECTIONS, time, any).await?,
        0.7,
        Base::Own,
    );
    Ok(())
}

pub async fn subscribers(report: &mut Report, time: Duration) -> Result<()> {
    let node = Node::start().await?;
    let others = parties(&node, 50).await?;
    let _idle = try_join_all(
        others.iter().cycle().take(1000).map(|other| Connection::subscribe(node.address, &other.approver)),
    )
    .await?;
    let cycles = cycle_rate(&node, &node.party("acme").await?, time).await?;
    report.rate("Cycles/s with 1,000 idle subscribers of other tenants", cycles, 0.9, Base::Own);
    Ok(())
}

async fn allowed_rate(policy: &str, time: Duration) -> Result<f64> {
    let node = Node::start().await?;
    let party = node.party("acme").await?;
    node.set_policy(&party, policy).await?;
    rate(&[node.address], CONNECTIONS, time, async |connection| party.allowed(connection).await).await
}

pub async fn allowed(report: &mut Report, time: Duration) -> Result<()> {
    report.rate(
        "Policy-allowed calls/s with a receipt",
        allowed_rate(ALLOW_ALL, time).await?,
        4.0,
        Base::Postgres,
    );
    Ok(())
}

pub async fn rules(report: &mut Report, time: Duration) -> Result<()> {
    let rule = |name: usize, action: &str| {
        format!(
            "[[rule]]\nname = 'r{name}'\naction = '{action}'\nwhen = 'arguments.amount < 50000'\neffect = 'allow'\n"
        )
    };
    let others: String = (1..1000)
        .map(|number| rule(number, &format!("service{number}.{}", ["call", "*"][number % 2])))
        .collect();
    let one = allowed_rate(&rule(0, "stripe.refund"), time / 2).await?;
    let many = allowed_rate(&(others + &rule(0, "stripe.refund")), time / 2).await?;
    report.row(
        "Cost of a submit under 1,000 rules, against one",
        format!("{:.2}×", one / many),
        "2×".into(),
        one <= 2.0 * many,
    );
    Ok(())
}

pub async fn ed25519(report: &mut Report, time: Duration) -> Result<()> {
    let node = Node::start().await?;
    let party = node.with_ed25519(node.party("acme").await?).await?;
    report.rate("Cycles/s with Ed25519 votes", cycle_rate(&node, &party, time).await?, 1.3, Base::Postgres);
    Ok(())
}

pub async fn webhook(report: &mut Report, time: Duration) -> Result<()> {
    let (node, deaf) = (Node::start().await?, std::net::TcpListener::bind("127.0.0.1:0")?);
    let (party, spec) = (node.party("acme").await?, json!({"url": format!("http://{}", deaf.local_addr()?)}));
    node.signed::<Value>(&party.approver, ("PUT", "/webhooks/deaf"), &spec.to_string(), 201).await?;
    let cycles = cycle_rate(&node, &party, time).await?;
    let queued: Value = node.get(&party.approver, "/deliveries?limit=1").await?;
    ensure!(queued["deliveries"][0]["state"] == "queued", "nothing waits for the webhook: {queued}");
    report.rate("Cycles/s with a webhook that never answers", cycles, 0.8, Base::Own);
    Ok(())
}
