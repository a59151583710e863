//! Measures PostgreSQL and etcd, on which one might otherwise build a gate. Both use their default durability.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt as _;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use tempfile::TempDir;

use super::CONNECTIONS;
use super::connection::{Connection, HttpRequest};
use super::load::measure_rate;
use super::process::{Process, free_address, run, temp_dir, wait_for_startup};
use super::rates::{CONNECTION_GOALS, Rate, Rates};

const SCHEMA: &str = "
    create table requests (id bigint generated always as identity primary key, status text not null,
        action text not null, arguments jsonb not null, decided_by text, attempt text, created_at timestamptz default now());
    create table audit (n bigint generated always as identity primary key, request bigint not null,
        event text not null, at timestamptz default now());";

/// A cycle as a pgbench script: three commits, each of one statement that writes the request and an audit row.
const CYCLE_SCRIPT: &str = r#"
with r as (insert into requests (status, action, arguments) values ('pending', 'stripe.refund', '{"charge": "ch_1", "amount": 4200}') returning id)
insert into audit (request, event) select id, 'created' from r returning request as id \gset
with r as (update requests set status = 'approved', decided_by = 'admin' where id = :id and status = 'pending' returning id)
insert into audit (request, event) select id, 'approved' from r;
with r as (update requests set status = 'consumed', attempt = 'a' where id = :id and status = 'approved' returning id)
insert into audit (request, event) select id, 'consumed' from r;
"#;

/// The user and group id for PostgreSQL if the benchmark runs as root, which PostgreSQL refuses.
const NOBODY: u32 = 65_534;

/// The directory, port and user that all PostgreSQL's programs are run with.
struct Postgres {
    dir: TempDir,
    port: u16,
    run_as_nobody: bool,
}

impl Postgres {
    fn new() -> Result<Self> {
        let dir = temp_dir()?;
        let run_as_nobody = rustix::process::geteuid().is_root();
        if run_as_nobody {
            std::os::unix::fs::chown(dir.path(), Some(NOBODY), Some(NOBODY))?;
        }
        Ok(Self { dir, port: free_address()?.port(), run_as_nobody })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir.path());
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string());
        command.env("PGUSER", "bench").env("PGDATABASE", "postgres");
        if self.run_as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn cycle_rate(&self, clients: usize, duration: Duration) -> Result<f64> {
        let mut pgbench = self.command("pgbench");
        pgbench.args(["-n", "-M", "prepared", "-f", "cycle.sql"]);
        pgbench.arg("-c").arg(clients.to_string());
        pgbench.arg("-j").arg(clients.min(2).to_string());
        pgbench.arg("-T").arg(duration.as_secs().max(1).to_string());
        let output = run(&mut pgbench)?;

        let rate = output.split_once("tps = ").and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(rate.context("pgbench gave no rate")?.parse()?)
    }
}

pub async fn postgres(rates: &mut Rates, duration: Duration) -> Result<()> {
    let postgres = Postgres::new()?;
    run(postgres.command("initdb").args(["-D", "data", "-U", "bench", "-A", "trust"]))?;

    let mut server = postgres.command("postgres");
    server.args(["-D", "data", "-h", "127.0.0.1", "-k", ""]).stderr(Stdio::null());
    let _server = Process::start(&mut server)?;
    wait_for_startup(async || run(postgres.command("psql").args(["-X", "-c", SCHEMA]))).await?;

    std::fs::write(postgres.dir.path().join("cycle.sql"), CYCLE_SCRIPT)?;
    for (clients, _) in CONNECTION_GOALS {
        rates.record(Rate::Postgres(clients), postgres.cycle_rate(clients, duration)?);
    }

    run(postgres.command("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"]))?;
    Ok(())
}

pub async fn etcd(rates: &mut Rates, duration: Duration) -> Result<()> {
    let dir = temp_dir()?;
    let client_addresses = [free_address()?, free_address()?, free_address()?];
    let peer_addresses = [free_address()?, free_address()?, free_address()?];

    let mut members = Vec::new();
    for (index, &address) in client_addresses.iter().enumerate() {
        let mut command = etcd_command(index, address, &peer_addresses);
        members.push(Process::start(command.current_dir(dir.path()))?);
    }
    for address in client_addresses {
        wait_for_startup(async || create_etcd_key(&mut Connection::open(address).await?).await).await?;
    }

    let rate = measure_rate(&client_addresses, CONNECTIONS, duration, create_etcd_key).await?;
    rates.record(Rate::Etcd, rate);
    Ok(())
}

/// The command that runs member `index` of an etcd cluster.
fn etcd_command(index: usize, client_address: SocketAddr, peer_addresses: &[SocketAddr]) -> Command {
    let client_url = format!("http://{client_address}");
    let peer_url = format!("http://{}", peer_addresses[index]);
    let members: Vec<_> = peer_addresses
        .iter()
        .enumerate()
        .map(|(index, address)| format!("n{index}=http://{address}"))
        .collect();

    let mut command = Command::new("etcd");
    command.args(["--name", &format!("n{index}"), "--initial-cluster", &members.join(",")]);
    command.args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url]);
    command.args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url]);
    command.stderr(Stdio::null());
    command
}

/// Creates a random key if it is absent, in a transaction through etcd's HTTP gateway.
async fn create_etcd_key(connection: &mut Connection) -> Result<()> {
    #[derive(Deserialize)]
    struct TxnResponse {
        succeeded: bool,
    }

    let key = BASE64_STANDARD.encode(rand::random::<[u8; 16]>());
    let value = BASE64_STANDARD.encode([b'v'; 128]);
    let body = format!(
        r#"{{"compare":[{{"key":"{key}","target":"CREATE","createRevision":"0"}}],"success":[{{"requestPut":{{"key":"{key}","value":"{value}"}}}}]}}"#
    );
    let response: TxnResponse =
        connection.fetch_json(HttpRequest::post("/v3/kv/txn", "", &body), 200).await?;
    ensure!(response.succeeded, "a new key was there");
    Ok(())
}
