//! Measures a neighbour, which is a tenant that sends a small submit every 50 ms, beside noisy tenants.
//!
//! Each [`Scenario`] gets new nodes. [`costly`] has the states that make a tenant's calls expensive, and
//! [`routes`] floods every route of the API at its limits.

mod costly;
mod routes;
mod scenario;
mod script;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{sleep, sleep_until, timeout};

use self::scenario::{Deployment, Load, Scenario, Side, Victim};
use self::script::{Call, Client, Outcome, Round};
use super::CONNECTIONS;
use super::cluster::start_relaying_cluster;
use super::connection::Connection;
use super::load::{Pacer, run_closed_loop};
use super::node::{Node, generous_quotas};
use super::process::{free_address, free_disk_mib};
use super::report::{Report, percentile_ms};

const FLOOD_DURATION: Duration = Duration::from_secs(4);
const NEIGHBOUR_SUBMITS_PER_SECOND: f64 = 20.0;
const NEIGHBOUR_GOAL_MS: f64 = 50.0;

const VICTIM_ROUNDS_PER_SECOND: f64 = 4.0;
/// A victim's calls are large, or compete with a flood from its own tenant.
const VICTIM_GOAL_MS: f64 = 1000.0;

/// A neighbour or a victim that waits for longer than this has got an error.
const ROUND_TIMEOUT: Duration = Duration::from_secs(10);
/// How long after its end a flood may take to finish one round of a script.
const FLOOD_TIMEOUT: Duration = Duration::from_secs(60);
const SET_UP_TIMEOUT: Duration = Duration::from_secs(120);
/// A set-up with large bodies uses few connections, so that the node has no reason to refuse them.
const LARGE_CALL_CONNECTIONS: usize = 8;
/// How long the node gets to take the held calls in, before the flood starts.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// The free space above the reserve of a nearly full disk. A tenant is refused once it has written as much as
/// is left, which is after at most half of this.
const DISK_HEADROOM_MIB: u64 = 600;

/// Runs the scenarios in `names`, or all if it is empty. Their sizes are divided by `shrink`.
pub async fn measure(report: &mut Report, names: &[String], shrink: usize) -> Result<()> {
    let mut scenarios = costly::scenarios();
    scenarios.extend(routes::scenarios());

    let known: Vec<_> = scenarios.iter().map(|scenario| scenario.name).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("there is no scenario {name}: use one of {}", known.join(", "));
    }

    for scenario in scenarios {
        let name = scenario.name;
        if names.is_empty() || names.iter().any(|selected| selected == name) {
            // One scenario that cannot run should not cost the results of the others.
            if let Err(error) = run(report, Arc::new(scenario), shrink).await {
                report.row_with_goal(&format!("`{name}`"), &format!("{error:#}"), "It runs", false);
            }
        }
    }
    Ok(())
}

async fn run(report: &Report, scenario: Arc<Scenario>, shrink: usize) -> Result<()> {
    let nodes = deploy(scenario.deployment).await?;
    let node = &nodes[0];
    let neighbour = create_client(node, "neighbour", generous_quotas()).await?;
    let noisy = (0..scenario.noisy_tenants).map(|index| set_up_noisy_tenant(node, index, &scenario, shrink));
    let noisy = timeout(SET_UP_TIMEOUT, try_join_all(noisy)).await.context("the set-up took too long")??;
    let noisy = Arc::new(noisy);
    let held = hold_connections(&scenario, &noisy, shrink).await?;

    let end = Instant::now() + FLOOD_DURATION;
    // The flood has its own thread, so that it does not delay the neighbour in the load generator.
    let flood_thread = tokio::task::spawn_blocking({
        let scenario = scenario.clone();
        let noisy = noisy.clone();
        move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(flood(&scenario.floods, &noisy, end, shrink))
        }
    });
    let victims = scenario.victims.iter().map(|victim| {
        let client = if victim.side == Side::Noisy { &noisy[0] } else { &neighbour };
        probe_victim(victim, client, end)
    });
    let (submits, victims) = tokio::try_join!(probe_neighbour(&neighbour, end), try_join_all(victims))?;

    let mut noise = flood_thread.await??;
    for (call, connection) in held {
        noise.record(match connection.response_if_any() {
            Ok(Some((status, reply))) => call.classify(status, &reply).context("a held call"),
            Ok(None) => Ok(Outcome::Done),
            Err(error) => Err(error),
        });
    }

    let Scenario { name, label, .. } = *scenario;
    let refused = noise.refused + noise.over_quota;
    let label =
        format!("`{name}`: the neighbour's p99 beside {label} ({} done, {refused} refused)", noise.done);
    submits.report(report, &label, NEIGHBOUR_GOAL_MS);
    for (victim, tally) in scenario.victims.iter().zip(victims) {
        tally.report(report, &format!("`{name}`: the p99 of {}", victim.label), VICTIM_GOAL_MS);
    }

    ensure!(noise.errors.is_empty(), "the noisy tenants got {}", describe_errors(&noise.errors));
    ensure!(noise.done + noise.over_quota > 0, "none of the flood was taken");
    ensure!(noise.over_quota > 0 || !scenario.reaches_quota, "no quota refused the flood");
    Ok(())
}

/// The tenants use the first of the nodes.
async fn deploy(deployment: Deployment) -> Result<Vec<Node>> {
    let extra_config = match deployment {
        Deployment::Relay => return start_relaying_cluster().await,
        Deployment::OneNode => String::new(),
        Deployment::NearlyFullDisk => {
            format!("disk_reserve_mib = {}", free_disk_mib()?.saturating_sub(DISK_HEADROOM_MIB))
        }
    };
    let address = free_address()?;
    let node = Node::spawn(address, &format!("quic.listen = '{address}'\n{extra_config}"))?;
    node.wait_until_ready().await?;
    Ok(vec![node])
}

async fn create_client(node: &Node, name: &str, quotas: Value) -> Result<Client> {
    let tenant = node.create_tenant_with_quotas(name, quotas).await?;
    let viewer = node.create_principal(&tenant.approver, "watcher", "viewer").await?;
    Ok(Client { address: node.address, tenant, viewer, ids: Vec::new() })
}

async fn set_up_noisy_tenant(
    node: &Node,
    index: usize,
    scenario: &Scenario,
    shrink: usize,
) -> Result<Client> {
    let mut client = create_client(node, &format!("noisy{index}"), scenario.quotas.clone()).await?;
    for Load { count, script } in &scenario.set_up {
        let rounds_left = Cell::new(shrunk(*count, shrink));
        let ids = RefCell::new(Vec::new());
        let connections =
            if script.iter().any(Call::is_large) { LARGE_CALL_CONNECTIONS } else { CONNECTIONS };

        let complete_round = async |connection: &mut Connection| {
            rounds_left.update(|rounds| rounds - 1);
            loop {
                let mut round = Round::new(&client, 0);
                match round.run(script, connection).await? {
                    Outcome::Done => break ids.borrow_mut().extend(round.captured.pop()),
                    Outcome::Refused => sleep(Duration::from_millis(50)).await,
                    Outcome::OverQuota if scenario.reaches_quota => break,
                    Outcome::OverQuota => bail!("a quota refused the set-up"),
                }
            }
            Ok(())
        };
        run_closed_loop(&[client.address], connections, || rounds_left.get() > 0, complete_round).await?;
        client.ids.extend(ids.into_inner());
    }
    Ok(client)
}

/// Small counts stay as they are, because they cost little and scenarios depend on them.
fn shrunk(count: usize, shrink: usize) -> usize {
    (count / shrink).max(count.min(40))
}

async fn hold_connections<'a>(
    scenario: &'a Scenario,
    noisy: &[Client],
    shrink: usize,
) -> Result<Vec<(&'a Call, Connection)>> {
    let mut held = Vec::new();
    for client in noisy {
        for (count, call) in &scenario.held {
            let open = async |index| anyhow::Ok((call, Round::new(client, index).hold(call).await?));
            let connections = stream::iter(0..shrunk(*count, shrink)).map(open).buffer_unordered(CONNECTIONS);
            held.extend(connections.try_collect::<Vec<_>>().await?);
        }
    }
    if !held.is_empty() {
        sleep(SETTLING_TIME).await;
    }
    Ok(held)
}

/// What became of the noisy tenants' rounds and held calls.
#[derive(Default)]
struct Noise {
    done: u64,
    refused: u64,
    over_quota: u64,
    errors: Vec<anyhow::Error>,
}

impl Noise {
    fn record(&mut self, result: Result<Outcome>) {
        match result {
            Ok(Outcome::Done) => self.done += 1,
            Ok(Outcome::Refused) => self.refused += 1,
            Ok(Outcome::OverQuota) => self.over_quota += 1,
            Err(error) => self.errors.push(error),
        }
    }
}

/// Floods until `end`, and then until each script has finished a round, so that none goes unchecked. Rounds
/// that are still running then are abandoned.
async fn flood(floods: &[Load], noisy: &[Client], end: Instant, shrink: usize) -> Result<Noise> {
    let noise = RefCell::new(Noise::default());
    let repeat = async |client: &Client, Load { count, script }: &Load| {
        let rounds = Cell::new(0);
        let finished = Notify::new();
        let run_round = async |connection: &mut Connection| {
            let mut round = Round::new(client, rounds.replace(rounds.get() + 1));
            let result = round.run(script, connection).await;
            noise.borrow_mut().record(result);
            finished.notify_one();
            Ok(())
        };
        let stop = async {
            sleep_until(end.into()).await;
            timeout(FLOOD_TIMEOUT, finished.notified()).await.context("a script of the flood never finished")
        };

        let addresses = [client.address];
        tokio::select! {
            result = run_closed_loop(&addresses, shrunk(*count, shrink), || Instant::now() < end, run_round) => result,
            result = stop => result,
        }
    };

    try_join_all(noisy.iter().flat_map(|client| floods.iter().map(|load| repeat(client, load)))).await?;
    Ok(noise.into_inner())
}

/// What a neighbour or a victim saw. Any refusal is an error.
#[derive(Default)]
struct Probe {
    latencies: Vec<Duration>,
    errors: Vec<anyhow::Error>,
}

impl Probe {
    /// Starts `per_second` rounds each second until `end`. A round is told when it was due.
    async fn run(
        client: &Client,
        connections: usize,
        per_second: f64,
        end: Instant,
        round: impl AsyncFn(&mut Connection, Instant) -> Result<Vec<Duration>>,
    ) -> Result<Self> {
        let pacer = Pacer::new(per_second);
        let probe = RefCell::new(Self::default());

        let step = async |connection: &mut Connection| {
            let due = pacer.wait().await;
            let result = timeout(ROUND_TIMEOUT, round(connection, due)).await;
            match result.unwrap_or_else(|_| Err(anyhow!("no reply within {ROUND_TIMEOUT:?}"))) {
                Ok(latencies) => probe.borrow_mut().latencies.extend(latencies),
                Err(error) => probe.borrow_mut().errors.push(error),
            }
            Ok(())
        };
        let should_continue = || pacer.next_start().max(Instant::now()) < end;
        run_closed_loop(&[client.address], connections, should_continue, step).await?;
        Ok(probe.into_inner())
    }

    fn report(mut self, report: &Report, label: &str, goal_ms: f64) {
        let p99 = percentile_ms(&mut self.latencies, 99);
        let result = format!("{p99:.1} ms, {}", describe_errors(&self.errors));
        let is_met = p99 <= goal_ms && self.errors.is_empty();
        report.row_with_goal(label, &result, &format!("{goal_ms} ms, no errors"), is_met);
    }
}

/// The number of errors, and the first one of each route.
fn describe_errors(errors: &[anyhow::Error]) -> String {
    let mut text = format!("{} errors", errors.len());
    let mut routes = BTreeSet::new();
    for error in errors {
        if routes.insert(error.to_string()) {
            text += &format!("; {error:#}");
        }
    }
    text
}

async fn probe_neighbour(client: &Client, end: Instant) -> Result<Probe> {
    // A submit is timed from when it was due, so a stall counts against every submit that it delays.
    let submit = async |connection: &mut Connection, due: Instant| {
        client.tenant.submit(connection).await?;
        Ok(vec![due.elapsed()])
    };
    Probe::run(client, 16, NEIGHBOUR_SUBMITS_PER_SECOND, end, submit).await
}

async fn probe_victim(victim: &Victim, client: &Client, end: Instant) -> Result<Probe> {
    let rounds = Cell::new(0);
    let run_round = async |connection: &mut Connection, _| {
        let mut round = Round::new(client, rounds.replace(rounds.get() + 1));
        let outcome = round.run(&victim.script, connection).await?;
        ensure!(outcome == Outcome::Done, "a call ended as {outcome:?}");
        Ok(round.latencies)
    };
    Probe::run(client, 1, VICTIM_ROUNDS_PER_SECOND, end, run_round).await
}
