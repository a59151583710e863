//! `countersign cluster try`: runs a cluster of three nodes on loopback, for experiments.
//!
//! The nodes are child processes with their files in a temporary directory. When the command ends, it
//! kills the processes and removes the directory.

use std::fs::{self, File, Permissions};
use std::num::NonZeroU16;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use countersign::server::config::ENV_PREFIX;
use countersign::server::data_dir::random_secret;
use futures_util::future::try_join_all;
use tokio::io::AsyncReadExt as _;
use tokio::process::{Child, Command};

use crate::cli::child::remove_env_with_prefix;
use crate::cli::output::{print_line, print_lines};
use crate::cli::signals::TerminationSignals;

/// How long a node stays down after it exits. This is long enough to watch the others take over.
const RESTART_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct LocalClusterArgs {
    /// Each node's port, for both HTTP and QUIC
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', default_value = "9081,9082,9083")]
    ports: Vec<NonZeroU16>,
}

impl LocalClusterArgs {
    pub async fn run(self) -> Result<()> {
        ensure!(
            matches!(self.ports[..], [a, b, c] if a != b && b != c && a != c),
            "--ports: give three different ports, like 9081,9082,9083"
        );
        let mut signals = TerminationSignals::catch()?;

        let dir = tempfile::Builder::new()
            .prefix("countersign-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a temporary folder")?;
        fs::write(dir.path().join("master.key"), random_secret())?;

        let cluster = LocalCluster {
            dir: dir.path().to_owned(),
            addresses: self.ports.iter().map(|port| format!("127.0.0.1:{port}")).collect(),
            api_key: random_secret(),
            hmac_secret: random_secret(),
        };
        let mut nodes = cluster.start_nodes()?;

        let result = tokio::select! {
            biased;
            _ = signals.recv() => Ok(()),
            result = cluster.supervise(&mut nodes) => result,
        };
        for node in &mut nodes {
            let _ = node.process.kill().await;
        }
        result
    }
}

/// The settings that the nodes share.
struct LocalCluster {
    dir: PathBuf,
    /// The nodes' addresses, in the order of their ids. Ids start at 1.
    addresses: Vec<String>,
    api_key: String,
    hmac_secret: String,
}

impl LocalCluster {
    fn start_nodes(&self) -> Result<Vec<NodeProcess>> {
        let mut nodes = Vec::new();
        for (id, address) in (1..).zip(&self.addresses) {
            let config_path = self.dir.join(format!("node{id}.toml"));
            let log_path = self.dir.join(format!("node{id}.log"));
            fs::write(&config_path, self.node_config(id, address))?;

            let process = spawn_node(&config_path, &log_path)?;
            nodes.push(NodeProcess { id, url: format!("http://{address}"), config_path, log_path, process });
        }
        Ok(nodes)
    }

    fn node_config(&self, id: usize, address: &str) -> String {
        let Self { addresses, api_key, hmac_secret, .. } = self;
        let members: String =
            (1..).zip(addresses).map(|(id, address)| format!("{id} = \"{address}\"\n")).collect();
        format!(
            r#"listen = "{address}"
data_dir = "node{id}"
key_file = "master.key"
api_key = "{api_key}"
hooks.subscription.hmac_secret = "{hmac_secret}"

[quic]
listen = "{address}"

[cluster]
node = {id}
shards = 3

[cluster.nodes]
{members}"#
        )
    }

    /// Waits for the nodes to serve, prints how to use them, and then restarts any that exits. This
    /// returns only on an error.
    async fn supervise(&self, nodes: &mut [NodeProcess]) -> Result<()> {
        try_join_all(nodes.iter_mut().map(NodeProcess::wait_until_ready)).await?;
        self.print_instructions(nodes)?;
        try_join_all(nodes.iter_mut().map(NodeProcess::restart_on_exit)).await?;
        Ok(())
    }

    fn print_instructions(&self, nodes: &[NodeProcess]) -> Result<()> {
        print_line(format_args!("Three nodes are running, with their files in {}:", self.dir.display()))?;
        for node in nodes {
            node.print_status()?;
        }

        let urls: Vec<_> = nodes.iter().map(|node| node.url.as_str()).collect();
        print_lines([
            "",
            "In another terminal:",
            &format!("  export COUNTERSIGN_URL={}", urls.join(",")),
            &format!("  export COUNTERSIGN_API_KEY={}", self.api_key),
            &format!("  export COUNTERSIGN_SECRET={}", self.hmac_secret),
            "  countersign cluster status",
            "",
            &format!(
                "A node that you kill starts again after {} s. Ctrl-C stops them all and removes their files.",
                RESTART_DELAY.as_secs()
            ),
        ])
    }
}

struct NodeProcess {
    id: usize,
    url: String,
    config_path: PathBuf,
    log_path: PathBuf,
    process: Child,
}

impl NodeProcess {
    /// Waits for the first byte of the node's standard output, which it prints only once it serves.
    async fn wait_until_ready(&mut self) -> Result<()> {
        let stdout = self.process.stdout.as_mut().context("its output is closed")?;
        let bytes_read = stdout.read(&mut [0]).await?;
        ensure!(
            bytes_read > 0,
            "node {} did not start; if its port is taken, choose others with --ports. It said: {}",
            self.id,
            fs::read_to_string(&self.log_path)?.lines().last().unwrap_or("nothing")
        );
        Ok(())
    }

    fn print_status(&self) -> Result<()> {
        let pid = self.process.id().unwrap_or_default();
        print_line(format_args!("  node {}  {}  pid {pid}", self.id, self.url))
    }

    async fn restart_on_exit(&mut self) -> Result<()> {
        loop {
            let status = self.process.wait().await?;
            print_line(format_args!("Node {} has ended ({status}).", self.id))?;

            tokio::time::sleep(RESTART_DELAY).await;
            self.process = spawn_node(&self.config_path, &self.log_path)?;
            self.print_status()?;
        }
    }
}

fn spawn_node(config_path: &Path, log_path: &Path) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    // Settings in the environment would override the generated config.
    remove_env_with_prefix(&mut command, ENV_PREFIX);

    let log = File::options().create(true).append(true).open(log_path)?;
    command
        .args(["serve", "--config"])
        .arg(config_path)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(log)
        .kill_on_drop(true)
        .spawn()
        .context("cannot start a node")
}
