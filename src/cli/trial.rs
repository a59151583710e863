//! `cluster try`: three nodes on loopback, which leave no process and no file behind.

use std::fs::{self, File, Permissions};
use std::num::NonZeroU16;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures_util::future::try_join_all;
use tokio::io::AsyncReadExt as _;
use tokio::process::{Child, Command};

use super::output::say;
use super::signals::Signals;

/// How long a node that has ended stays down: long enough to see the others carry on.
const DOWNTIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Trial {
    /// Each node's port, for both HTTP and QUIC
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', default_value = "9081,9082,9083")]
    ports: Vec<NonZeroU16>,
}

struct Node {
    id: usize,
    url: String,
    config: PathBuf,
    log: PathBuf,
    process: Child,
}

fn secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

impl Trial {
    pub async fn run(self) -> Result<()> {
        ensure!(
            matches!(self.ports[..], [a, b, c] if a != b && b != c && a != c),
            "--ports: give three different ports, like 9081,9082,9083"
        );
        let mut signals = Signals::catch()?;
        let folder = tempfile::Builder::new()
            .prefix("countersign-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a temporary folder")?;
        fs::write(folder.path().join("master.key"), secret())?;

        let (api_key, hmac_secret) = (secret(), secret());
        let addresses = (1..).zip(&self.ports).map(|(id, port)| (id, format!("127.0.0.1:{port}")));
        let listed: String =
            addresses.clone().map(|(id, address)| format!("{id} = \"{address}\"\n")).collect();
        let start = |(id, address)| {
            let [config, log] = ["toml", "log"].map(|kind| folder.path().join(format!("node{id}.{kind}")));
            let text = format!(
                "listen = \"{address}\"\ndata_dir = \"node{id}\"\nkey_file = \"master.key\"\n\
                 api_key = \"{api_key}\"\nhooks.subscription.hmac_secret = \"{hmac_secret}\"\n\n\
                 [quic]\nlisten = \"{address}\"\n\n[cluster]\nnode = {id}\nshards = 3\n\n[cluster.nodes]\n{listed}"
            );
            fs::write(&config, text)?;
            Ok(Node { id, url: format!("http://{address}"), process: serve(&config, &log)?, config, log })
        };
        let mut nodes = addresses.map(start).collect::<Result<Vec<_>>>()?;

        let run = async {
            try_join_all(nodes.iter_mut().map(Node::ready)).await?;
            say(format_args!("Three nodes are running, with their files in {}:", folder.path().display()))?;
            nodes.iter().try_for_each(Node::show)?;
            let urls = nodes.iter().map(|node| node.url.as_str()).collect::<Vec<_>>().join(",");
            let advice = format!(
                "\nIn another terminal:\n  export COUNTERSIGN_URL={urls}\n  export COUNTERSIGN_API_KEY={api_key}\n  \
                 export COUNTERSIGN_SECRET={hmac_secret}\n  countersign cluster status\n\n\
                 A node that you kill starts again after {} s. Ctrl-C stops them all and removes their files.",
                DOWNTIME.as_secs()
            );
            advice.lines().try_for_each(say)?;
            try_join_all(nodes.iter_mut().map(Node::keep_running)).await.map(drop)
        };
        let ended = tokio::select! {
            biased;
            _ = signals.next() => Ok(()),
            failed = run => failed,
        };
        for node in &mut nodes {
            node.process.kill().await.ok();
        }
        ended
    }
}

fn serve(config: &Path, log: &Path) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"COUNTERSIGN_SERVE_") {
            command.env_remove(name);
        }
    }
    command.args(["serve", "--config"]).arg(config).kill_on_drop(true);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(File::options().create(true).append(true).open(log)?);
    command.spawn().context("cannot start a node")
}

impl Node {
    /// A node prints nothing until it serves.
    async fn ready(&mut self) -> Result<()> {
        let printed = self.process.stdout.as_mut().context("its output is closed")?.read(&mut [0]).await?;
        ensure!(
            printed > 0,
            "node {} did not start; if its port is taken, choose others with --ports. It said: {}",
            self.id,
            fs::read_to_string(&self.log)?.lines().last().unwrap_or("nothing")
        );
        Ok(())
    }

    fn show(&self) -> Result<()> {
        say(format_args!("  node {}  {}  pid {}", self.id, self.url, self.process.id().unwrap_or_default()))
    }

    async fn keep_running(&mut self) -> Result<()> {
        loop {
            let status = self.process.wait().await?;
            say(format_args!("Node {} has ended ({status}).", self.id))?;
            tokio::time::sleep(DOWNTIME).await;
            self.process = serve(&self.config, &self.log)?;
            self.show()?;
        }
    }
}
