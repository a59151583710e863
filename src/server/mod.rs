//! `countersign serve`: a node, behind HTTP.

pub mod api;
pub mod config;
mod courier;
pub mod data_dir;
mod listen;
mod log;
mod welcome;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use countersign_actors::{Environment, LocalDisk, Settings, SystemHost};
use countersign_cluster::{InitialCredentials, Node, NodeOptions, UdpNetwork};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::api::Api;
use self::config::Config;
use self::courier::Webhooks;
use self::data_dir::DataDir;
use self::listen::Listener;

/// How long calls that are under way are given to finish when the node stops.
const GRACE: Duration = Duration::from_secs(10);
const GUESSABLE_BYTES: usize = 16;

/// A node that listens, and serves once it has [formed](Server::form).
pub struct Server {
    pub node: Arc<Node>,
    /// Where this machine reaches it.
    pub url: String,
    config: Config,
    stopping: watch::Sender<bool>,
    listening: JoinSet<()>,
    _data_dir: DataDir,
}

pub(crate) async fn start_node(
    config: &Config,
    vault: Arc<countersign_core::Vault>,
    settings: Settings,
) -> Result<Arc<Node>> {
    let courier = Arc::new(Webhooks::new(config.allow_networks.clone()));
    let setup = NodeOptions {
        environment: Environment {
            host: Arc::new(SystemHost),
            disk: Arc::new(LocalDisk(config.data_dir.clone())),
            webhook_sender: courier,
        },
        network: config.quic.map(|address| Arc::new(UdpNetwork(address)) as _),
        vault,
        settings,
        topology: config.topology.clone(),
        allow_networks: config.allow_networks.clone(),
    };
    Node::start(setup).await.map_err(|fault| anyhow::anyhow!("{}: {fault}", config.data_dir.display()))
}

impl Server {
    pub async fn start(config: Config) -> Result<Self> {
        let data_dir = DataDir::open(&config)?;
        let listener = Listener::bind(&config).await?;
        let url = config.local_url(listener.address()?);
        let links = Settings::new(config.public_url.clone().unwrap_or_else(|| url.clone()));
        let settings = Settings { stream_capacity: config.stream_capacity, ..links };
        let node = start_node(&config, data_dir.vault.clone(), settings).await?;
        let (stopping, mut listening) = (watch::Sender::new(false), JoinSet::new());
        let (api, stopped) = (Api::start(node.clone()), stopping.subscribe());
        listening.spawn(async move {
            listener.serve(api.clone(), stopped).await;
            api.finish_relayed().await;
        });
        Ok(Self { node, url, config, stopping, listening, _data_dir: data_dir })
    }

    /// Waits until it serves, which in a cluster takes the other nodes.
    pub async fn form(&self) -> Result<InitialCredentials> {
        Ok(self.node.bootstrap(self.config.api_key.as_ref(), self.config.hmac_secret.as_ref()).await?)
    }

    /// Hands over what it leads, finishes what is in flight, and closes its files.
    pub async fn stop(mut self) {
        self.stopping.send_replace(true);
        self.node.drain().await;
        tokio::time::timeout(GRACE, self.listening.join_next()).await.ok();
        self.listening.shutdown().await;
        self.node.stop().await;
    }
}

/// Runs a node until it is told to stop.
pub async fn serve(config: Config) -> Result<()> {
    log::start(config.log_format)?;
    if config.api_key.iter().chain(&config.hmac_secret).any(|secret| secret.expose().len() < GUESSABLE_BYTES)
    {
        tracing::warn!(
            "api_key or hmac_secret is short enough to guess: make each with `openssl rand -hex 32`"
        );
    }
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Unless it is caught, a write past the limit on file size ends the process, where it should only fail.
    let _caught = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let server = Server::start(config).await?;
    tracing::info!(data_dir = %server.config.data_dir.display(), "listening on {}", server.url);
    let run = async {
        welcome::show(&server, server.form().await?)?;
        std::future::pending().await
    };
    let ended = tokio::select! {
        failed = run => failed,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    tracing::info!("stopping");
    server.stop().await;
    ended
}
