//! The same workload and checks over three real `countersign serve` processes, which are killed and
//! frozen. This covers what a simulation leaves out: threads, sockets, HTTP and real files.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use countersign_core::Timestamp;
use countersign_core::cluster::NodeId;
use countersign_simulation::check::violations;
use countersign_simulation::seed::tally;
use countersign_simulation::workload::{
    API_KEY, Client, Front, HMAC_SECRET, Request, Response, Tenant, Workload, pause,
};
use futures_util::StreamExt as _;
use futures_util::future::LocalBoxFuture;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

struct Http {
    client: reqwest::Client,
    ports: Vec<u16>,
}

impl Front for Http {
    fn send(
        &self,
        node: NodeId,
        Request { method, path, headers, body }: Request,
    ) -> LocalBoxFuture<'_, Option<Response>> {
        let url = format!("http://127.0.0.1:{}{path}", self.ports[node as usize - 1]);
        let call = self.client.request(method, url).body(body);
        let call = headers.into_iter().fold(call, |call, (name, value)| call.header(name, value));
        Box::pin(async {
            let response = call.send().await.ok()?;
            let status = response.status().as_u16();
            // A stream may end at any point, and any other body counts only if it is whole.
            let body =
                match response.headers().get("content-type").is_some_and(|it| it == "text/event-stream") {
                    true => {
                        response.bytes_stream().scan((), |(), chunk| std::future::ready(chunk.ok())).boxed()
                    }
                    false => futures_util::stream::iter([response.bytes().await.ok()?]).boxed(),
                };
            Some(Response { status, body })
        })
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_millis(UNIX_EPOCH.elapsed().unwrap().as_millis() as u64)
    }

    fn note(&self, _: std::fmt::Arguments<'_>) {}
}

/// A port below the ephemeral range, and a hold on its neighbour that keeps other runs off it.
fn reserve() -> (u16, TcpListener) {
    let claim = |port: u16| {
        let hold = TcpListener::bind(("127.0.0.1", port + 1)).ok()?;
        TcpListener::bind(("127.0.0.1", port)).and(UdpSocket::bind(("127.0.0.1", port))).ok()?;
        Some((port, hold))
    };
    std::iter::repeat_with(|| 2 * rand::random_range(10_000..16_000)).find_map(claim).unwrap()
}

struct Process {
    home: TempDir,
    child: Child,
}

impl Process {
    fn start(node: usize, ports: &[u16]) -> Self {
        let (home, port) = (TempDir::new().unwrap(), ports[node - 1]);
        let nodes: String =
            (1..).zip(ports).map(|(id, port)| format!("{id} = \"127.0.0.1:{port}\"\n")).collect();
        let config = format!(
            "listen = \"127.0.0.1:{port}\"\ndata_dir = \"data\"\nkey_file = \"master.key\"\nstream_capacity = 4\n\
             api_key = \"{API_KEY}\"\nhooks.subscription.hmac_secret = \"{HMAC_SECRET}\"\n\
             quic.listen = \"127.0.0.1:{port}\"\n[cluster]\nnode = {node}\nshards = 2\n[cluster.nodes]\n{nodes}"
        );
        fs::write(home.path().join("config.toml"), config).unwrap();
        fs::write(home.path().join("master.key"), "k".repeat(64)).unwrap();
        Self { child: Self::spawn(home.path()), home }
    }

    fn spawn(home: &Path) -> Child {
        let program = Path::new(env!("CARGO_BIN_EXE_simulate")).with_file_name("countersign");
        let log = File::options().create(true).append(true).open(home.join("log")).unwrap();
        let mut serve = Command::new(program);
        serve.args(["serve", "--config", "config.toml"]).env_clear().env("HOME", home).current_dir(home);
        serve.stdout(Stdio::null()).stderr(log).spawn().expect("`cargo build --workspace` makes the program")
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn kill(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "a node ended by itself");
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
        if std::thread::panicking() {
            eprintln!(
                "--- a node's log ---\n{}",
                fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
            );
        }
    }
}

async fn torment(processes: &mut [Process], client: &Client, tenants: &[Tenant]) {
    let mut moves = 0;
    for turn in 0..6 {
        pause(300..1200).await;
        moves += u32::from(tenants[turn % tenants.len()].move_away(client, 2).await);
        pause(0..100).await;
        let one = rand::random_range(..processes.len());
        // The last turn kills them all.
        let victims = if turn == 5 { &mut *processes } else { &mut processes[one..=one] };
        let freezes = turn % 2 == 0;
        victims.iter_mut().for_each(|it| if freezes { it.signal(Signal::STOP) } else { it.kill() });
        // One freeze outlasts a call's patience, and a node's trust in its majority.
        pause(if turn == 2 { 5000..5500 } else { 200..2500 }).await;
        for victim in victims {
            match freezes {
                true => victim.signal(Signal::CONT),
                false => victim.child = Process::spawn(victim.home.path()),
            }
        }
    }
    assert!(moves > 0, "no move was taken");
}

#[tokio::test]
async fn the_promises_hold_when_real_nodes_are_killed_and_frozen() {
    for _ in 0..std::env::var("ROUNDS").map_or(1, |rounds| rounds.parse().unwrap()) {
        let (ports, _holds): (Vec<_>, Vec<_>) = (0..3).map(|_| reserve()).unzip();
        let mut processes: Vec<_> = (1..=3).map(|node| Process::start(node, &ports)).collect();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let client = Client::new(Http { client: http, ports }, 3);
        let workload = Workload {
            tenants: 2,
            stories: 30,
            span: 17_000,
            partner: None,
            patience: Duration::from_secs(180),
        };
        let faults = async |tenants: &[Tenant]| {
            torment(&mut processes, &client, tenants).await;
            Ok(())
        };
        let history = workload.run(&client, faults).await.unwrap();
        let (found, counts) = (violations(&history), tally(&history));
        println!("{counts:?}");
        assert!(found.is_empty(), "{}", found.join("\n"));
        assert!(counts["release"] > 0 && counts["answer in doubt"] > 0);
    }
}
