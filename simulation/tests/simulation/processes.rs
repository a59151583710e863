//! Runs the workload and the checks over three real `countersign serve` processes, which are killed and
//! frozen. This covers what the simulation replaces: threads, sockets, HTTP and real files.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use countersign_core::Timestamp;
use countersign_core::model::NodeId;
use countersign_simulation::check::violations;
use countersign_simulation::random::sleep_ms;
use countersign_simulation::workload::{
    ApiRequest, Client, OPERATOR_API_KEY, OPERATOR_HMAC_SECRET, StreamingResponse, Tenant, Transport,
    Workload,
};
use futures_util::future::LocalBoxFuture;
use futures_util::{StreamExt as _, stream};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const NODES: u64 = 3;
const SHARDS: u64 = 2;

#[tokio::test]
async fn the_promises_hold_when_real_nodes_are_killed_and_frozen() {
    let rounds = std::env::var("ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for _ in 0..rounds {
        run_round().await;
    }
}

async fn run_round() {
    let reservations: Vec<_> = (0..NODES).map(|_| ReservedPort::new()).collect();
    let ports: Vec<_> = reservations.iter().map(|reserved| reserved.port).collect();
    let mut nodes: Vec<_> = (1..=NODES).map(|id| NodeProcess::start(id, &ports)).collect();

    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let client = Client::new(HttpTransport { http, ports }, NODES);
    let workload = Workload {
        has_groups: true,
        tenants: 2,
        requests_per_tenant: 30,
        window_ms: 17_000,
        peer: None,
        settle_timeout: Duration::from_secs(180),
    };
    let faults = async |tenants: &[Tenant]| {
        inject_faults(&mut nodes, &client, tenants).await;
        Ok(())
    };
    let history = workload.run(&client, faults).await.unwrap();

    let counts = history.counts();
    println!("{counts:?}");
    let violations = violations(&history);
    assert!(violations.is_empty(), "{}", violations.join("\n"));
    assert!(counts["release"] > 0 && counts["answer in doubt"] > 0);
}

#[derive(Clone, Copy)]
enum ProcessFault {
    Freeze,
    /// Lasts longer than a node waits for a commit, and longer than it trusts its last contact with a majority.
    LongFreeze,
    Kill,
    KillAll,
}

/// Injects six faults in turn, each just after asking for a tenant to be moved.
async fn inject_faults(nodes: &mut [NodeProcess], client: &Client, tenants: &[Tenant]) {
    use ProcessFault::*;

    let mut accepted_moves = 0;
    for (fault, tenant) in
        [Freeze, Kill, LongFreeze, Kill, Freeze, KillAll].into_iter().zip(tenants.iter().cycle())
    {
        sleep_ms(300..1200).await;
        if tenant.move_to_another_shard(client, SHARDS).await {
            accepted_moves += 1;
        }
        sleep_ms(0..100).await;

        let index = rand::random_range(..nodes.len());
        match fault {
            Freeze => nodes[index].freeze_during(sleep_ms(200..2500)).await,
            LongFreeze => nodes[index].freeze_during(sleep_ms(5000..5500)).await,
            Kill => kill_and_restart(&mut nodes[index..=index]).await,
            KillAll => kill_and_restart(nodes).await,
        }
    }
    assert!(accepted_moves > 0, "no move was accepted");
}

async fn kill_and_restart(nodes: &mut [NodeProcess]) {
    for node in &mut *nodes {
        node.kill();
    }
    sleep_ms(200..2500).await;
    for node in nodes {
        node.child = spawn_serve(node.dir.path());
    }
}

struct NodeProcess {
    dir: TempDir,
    child: Child,
}

impl NodeProcess {
    /// `ports` has the port of every node, in the order of their ids.
    fn start(id: NodeId, ports: &[u16]) -> Self {
        let port = ports[id as usize - 1];
        let members: String =
            (1..).zip(ports).map(|(id, port)| format!("{id} = '127.0.0.1:{port}'\n")).collect();
        let config = format!(
            "listen = '127.0.0.1:{port}'\n\
             data_dir = 'data'\n\
             key_file = 'master.key'\n\
             stream_capacity = 4\n\
             api_key = '{OPERATOR_API_KEY}'\n\
             hooks.subscription.hmac_secret = '{OPERATOR_HMAC_SECRET}'\n\
             quic.listen = '127.0.0.1:{port}'\n\
             [cluster]\n\
             node = {id}\n\
             shards = {SHARDS}\n\
             [cluster.nodes]\n\
             {members}"
        );

        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("config.toml"), config).unwrap();
        fs::write(dir.path().join("master.key"), "k".repeat(64)).unwrap();
        Self { child: spawn_serve(dir.path()), dir }
    }

    async fn freeze_during(&self, duration: impl Future<Output = ()>) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::STOP).unwrap();
        duration.await;
        kill_process(pid, Signal::CONT).unwrap();
    }

    fn kill(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "a node exited by itself");
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for NodeProcess {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
            eprintln!("--- a node's log ---\n{log}");
        }
    }
}

fn spawn_serve(dir: &Path) -> Child {
    let program = Path::new(env!("CARGO_BIN_EXE_simulate")).with_file_name("countersign");
    let log = File::options().create(true).append(true).open(dir.join("log")).unwrap();

    let mut command = Command::new(program);
    command.args(["serve", "--config", "config.toml"]).current_dir(dir);
    command.env_clear().env("HOME", dir);
    command.stdout(Stdio::null()).stderr(log);
    command.spawn().expect("run `cargo build --workspace` to build the countersign program")
}

/// An even port below the ephemeral range that is free for both TCP and UDP.
struct ReservedPort {
    port: u16,
    /// A listener on the next port up. It keeps concurrent tests off `port` while its node is down.
    _lock: TcpListener,
}

impl ReservedPort {
    fn new() -> Self {
        loop {
            if let Ok(reserved) = Self::try_reserve(2 * rand::random_range(10_000..16_000)) {
                return reserved;
            }
        }
    }

    fn try_reserve(port: u16) -> std::io::Result<Self> {
        let lock = TcpListener::bind(("127.0.0.1", port + 1))?;
        TcpListener::bind(("127.0.0.1", port))?;
        UdpSocket::bind(("127.0.0.1", port))?;
        Ok(Self { port, _lock: lock })
    }
}

struct HttpTransport {
    http: reqwest::Client,
    ports: Vec<u16>,
}

impl Transport for HttpTransport {
    fn send(&self, node: NodeId, request: ApiRequest) -> LocalBoxFuture<'_, Option<StreamingResponse>> {
        let url = format!("http://127.0.0.1:{}{}", self.ports[node as usize - 1], request.path);
        let mut builder = self.http.request(request.method, url).body(request.body);
        for (name, value) in request.headers {
            builder = builder.header(name, value);
        }

        Box::pin(async {
            let response = builder.send().await.ok()?;
            let status = response.status().as_u16();
            let is_stream =
                response.headers().get("content-type").is_some_and(|value| value == "text/event-stream");

            // An event stream just ends at its first error. Any other body counts only if it is complete.
            let body = if is_stream {
                response.bytes_stream().scan((), |(), chunk| std::future::ready(chunk.ok())).boxed()
            } else {
                stream::iter([response.bytes().await.ok()?]).boxed()
            };
            Some(StreamingResponse { status, body })
        })
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_millis(UNIX_EPOCH.elapsed().unwrap().as_millis() as u64)
    }

    fn log(&self, _: std::fmt::Arguments<'_>) {}
}
