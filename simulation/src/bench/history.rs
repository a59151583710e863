//! Times the work that grows with a tenant's history, at a usual size and at ten times that: the audit
//! summary, the commands of auditors and operators, a start after a crash, and a move to another shard.

use std::cell::Cell;
use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use countersign_core::api::{Summary, TenantInfo};
use serde_json::{Value, json};

use super::cluster::start_cluster;
use super::connection::status_of;
use super::node::{Node, operator};
use super::process::{countersign_binary, run};
use super::report::Report;
use super::scale::GrowingStore;
use super::tenant::{CallSize, Tenant};

const SIZES: [u64; 2] = [20_000, 200_000];

/// How long the tenant waits between two submits while it moves.
const SUBMIT_INTERVAL: Duration = Duration::from_millis(5);

pub async fn measure(report: &mut Report, shrink: usize) -> Result<()> {
    let node = start_cluster(1, 3, 1).await?.remove(0);
    let tenant = Tenant { call_size: CallSize::Typical, ..node.create_tenant("acme").await? };
    let mut store = GrowingStore::new(node, tenant);

    for size in SIZES {
        store.grow_to(size / shrink as u64).await?;
        let row = |label: &str, time: Duration| {
            report.row(&format!("{label}, at {size} requests"), &format!("{:.2} s", time.as_secs_f64()));
        };

        row("From `kill -9` to a first whole cycle", store.kill_and_recover().await?);
        let summary = time_summary(&store).await?.as_secs_f64() * 1e3;
        report.at_most(
            &format!("The first audit summary after that, of {size} requests"),
            summary,
            100.0,
            "ms",
        );
        time_commands(&store, row)?;

        let pause = move_tenant(&store.node, &store.tenant).await?.as_secs_f64();
        report.at_most(&format!("A tenant's pause while it moves, at {size} requests"), pause, 1.0, "s");
        store.node.check_releases_stored(&store.tenant, store.releases()).await?;
    }
    Ok(())
}

async fn time_summary(store: &GrowingStore) -> Result<Duration> {
    let started = Instant::now();
    let summary: Summary = store.node.get(&store.tenant.approver, "/audit/summary").await?;
    let time = started.elapsed();
    ensure!(summary.releases >= store.releases(), "the summary has only {} releases", summary.releases);
    Ok(time)
}

fn time_commands(
    GrowingStore { node, tenant, .. }: &GrowingStore,
    row: impl Fn(&str, Duration),
) -> Result<()> {
    let dir = node.dir.path();
    let command = |arguments: &str| -> Result<Command> {
        let mut command = Command::new(countersign_binary()?);
        command.args(arguments.split(' ')).current_dir(dir).env("HOME", dir);
        if !arguments.contains("--config") {
            command.envs(node.client_environment(&tenant.approver));
        }
        Ok(command)
    };
    let time = |label: &str, command: &mut Command| -> Result<()> {
        let started = Instant::now();
        run(command)?;
        row(label, started.elapsed());
        Ok(())
    };

    time("`approvals list` of 200", &mut command("approvals list --status consumed --limit 200")?)?;
    time("`audit export`", command("audit export")?.stdout(File::create(dir.join("export"))?))?;
    time(
        "`audit verify`",
        &mut command(&format!("audit verify export --public-key={}", tenant.public_key))?,
    )?;
    time("`backup`", &mut command("backup backup --config config.toml")?)?;

    fs::write(dir.join("restored.toml"), "data_dir = 'restored'\nkey_file = 'key'\n")?;
    time("`restore`", &mut command("restore backup --config restored.toml")?)?;
    Ok(fs::remove_dir_all(dir.join("restored"))?)
}

/// Moves the tenant while it submits, and returns the longest time between two of its successes.
async fn move_tenant(node: &Node, tenant: &Tenant) -> Result<Duration> {
    let path = format!("/tenants/{}", tenant.name);
    let shard = async || anyhow::Ok(node.get::<TenantInfo>(&operator(), &path).await?.shard);
    let target = (shard().await? + 1) % 3;

    let has_moved = Cell::new(false);
    let move_it = async {
        node.send_signed::<Value>(&operator(), "PUT", &path, json!({"shard": target}), 202).await?;
        while shard().await? != target {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        has_moved.set(true);
        Ok(())
    };
    let submit = async {
        let mut connection = node.connect().await?;
        let mut last_success = Instant::now();
        let mut longest_gap = Duration::ZERO;
        loop {
            let is_last = has_moved.get();
            match tenant.submit(&mut connection).await {
                Ok(_) => {
                    longest_gap = longest_gap.max(last_success.elapsed());
                    last_success = Instant::now();
                    if is_last {
                        return Ok(longest_gap);
                    }
                }
                Err(error) if status_of(&error) == Some(503) => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(SUBMIT_INTERVAL).await;
        }
    };
    let ((), longest_gap) = tokio::try_join!(move_it, submit)?;
    Ok(longest_gap)
}
