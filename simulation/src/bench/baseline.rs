//! What one would otherwise build on, each with its default durability.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt as _;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;

use super::CONNECTIONS;
use super::connection::Connection;
use super::load::rate;
use super::node::{Process, free_address, scratch, until};
use super::report::{Base, Report};

const SCHEMA: &str = "
    create table requests (id bigint generated always as identity primary key, status text not null,
        action text not null, arguments jsonb not null, decided_by text, attempt text, created_at timestamptz default now());
    create table audit (n bigint generated always as identity primary key, request bigint not null,
        event text not null, at timestamptz default now());";

/// Three commits, each a conditional write and an audit row in one statement.
const CYCLE: &str = r#"
with r as (insert into requests (status, action, arguments) values ('pending', 'stripe.refund', '{"charge": "ch_1", "amount": 4200}') returning id)
insert into audit (request, event) select id, 'created' from r returning request as id \gset
with r as (update requests set status = 'approved', decided_by = 'admin' where id = :id and status = 'pending' returning id)
insert into audit (request, event) select id, 'approved' from r;
with r as (update requests set status = 'consumed', attempt = 'a' where id = :id and status = 'approved' returning id)
insert into audit (request, event) select id, 'consumed' from r;
"#;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

fn output(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {:?}: see docs/performance.md", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{:?}: {}",
        command.get_program(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

pub async fn postgres(report: &mut Report, time: Duration) -> Result<()> {
    let (folder, port) = (scratch()?, free_address()?.port().to_string());
    let root = rustix::process::geteuid().is_root();
    if root {
        std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY))?;
    }
    let command = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(folder.path()).envs([
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &port),
            ("PGUSER", "bench"),
            ("PGDATABASE", "postgres"),
        ]);
        if root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    output(command("initdb").args(["-D", "data", "-U", "bench", "-A", "trust"]))?;
    let _server = Process::start(
        command("postgres").args(["-D", "data", "-h", "127.0.0.1", "-k", ""]).stderr(Stdio::null()),
    )?;
    until(async || output(command("psql").args(["-X", "-c", SCHEMA]))).await?;
    std::fs::write(folder.path().join("cycle.sql"), CYCLE)?;
    let run = |clients: usize, time: Duration| -> Result<f64> {
        let (threads, clients, seconds) =
            (clients.min(2).to_string(), clients.to_string(), time.as_secs().max(1).to_string());
        let said = output(command("pgbench").args([
            "-n",
            "-M",
            "prepared",
            "-f",
            "cycle.sql",
            "-c",
            &clients,
            "-j",
            &threads,
            "-T",
            &seconds,
        ]))?;
        Ok(said
            .split_once("tps = ")
            .and_then(|(_, rest)| rest.split_whitespace().next())
            .context("pgbench gave no rate")?
            .parse()?)
    };
    let (many, one) = (run(CONNECTIONS, time)?, run(1, time / 3)?);
    report.set(Base::Postgres, many);
    report.note(
        &format!("Cycles/s, {}, 64 clients; 1", output(command("postgres").arg("-V"))?.trim()),
        format!("{many:.0}; {one:.0}"),
    );
    output(command("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"])).map(drop)
}

/// Creates a key if it is absent, through the HTTP gateway.
async fn create(connection: &mut Connection) -> Result<()> {
    #[derive(Deserialize)]
    struct Done {
        succeeded: bool,
    }
    let (key, value) =
        (BASE64_STANDARD.encode(rand::random::<[u8; 16]>()), BASE64_STANDARD.encode([b'v'; 128]));
    let body = format!(
        r#"{{"compare":[{{"key":"{key}","target":"CREATE","createRevision":"0"}}],"success":[{{"requestPut":{{"key":"{key}","value":"{value}"}}}}]}}"#
    );
    ensure!(
        connection.json::<Done>(("POST", "/v3/kv/txn"), "", &body, 200).await?.succeeded,
        "a new key was there"
    );
    Ok(())
}

pub async fn etcd(report: &mut Report, time: Duration) -> Result<()> {
    let folder = scratch()?;
    let addresses = || (0..3).map(|_| free_address()).collect::<Result<Vec<SocketAddr>>>();
    let (clients, peers) = (addresses()?, addresses()?);
    let all = peers
        .iter()
        .enumerate()
        .map(|(number, peer)| format!("n{number}=http://{peer}"))
        .collect::<Vec<_>>()
        .join(",");
    let start = |number: usize| {
        let (client, peer) = (format!("http://{}", clients[number]), format!("http://{}", peers[number]));
        let mut etcd = Command::new("etcd");
        etcd.args([
            "--name",
            &format!("n{number}"),
            "--initial-cluster",
            &all,
            "--listen-peer-urls",
            &peer,
            "--initial-advertise-peer-urls",
            &peer,
        ]);
        Process::start(
            etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client])
                .current_dir(folder.path())
                .stderr(Stdio::null()),
        )
    };
    let _members = (0..3).map(start).collect::<Result<Vec<_>>>()?;
    for client in &clients {
        until(async || create(&mut Connection::open(*client).await?).await).await?;
    }
    let writes = rate(&clients, CONNECTIONS, time, create).await?;
    report.set(Base::Etcd, writes);
    let version = output(Command::new("etcd").arg("--version"))?;
    report.note(
        &format!(
            "Writes/s, three nodes of {}",
            version.lines().next().unwrap_or("etcd").replace(" Version:", "")
        ),
        format!("{writes:.0}"),
    );
    Ok(())
}
