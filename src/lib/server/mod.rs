//! Runs a node behind HTTP, for `countersign serve`.
//!
//! Start-up reads the [`config`], locks the [`data_dir`], binds the socket and starts the node. From then
//! on, `listen` accepts connections and passes each HTTP request to [`api`].

pub mod api;
mod banner;
pub mod config;
pub mod data_dir;
mod http_client;
pub(crate) mod listen;
mod logging;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use countersign_actors::{Environment, Keyring, LocalDisk, Settings, SystemHost};
use countersign_cluster::{InitialCredentials, Node, NodeOptions, UdpNetwork};
use futures_util::future::LocalBoxFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::api::Api;
use self::config::Config;
use self::data_dir::DataDir;
use self::http_client::GuardedHttpClient;
use self::listen::{Listener, api_filter};

/// How long requests that are in flight get to finish when the node stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// A configured secret that is shorter than this causes a warning.
const MIN_SECRET_BYTES: usize = 16;

/// Runs a node until the process gets SIGINT or SIGTERM.
#[inline(never)]
pub fn serve(config: Config) -> LocalBoxFuture<'static, Result<()>> {
    Box::pin(async move {
        logging::init(config.log_format)?;
        warn_about_short_secrets(&config);

        // By default, a write past the file size limit kills the process. With a handler, the write just fails.
        let _file_size_handler = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;

        // Until these handlers exist a signal ends the process at once, even in the middle of a long migration.
        let server = Server::start(config).await?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tracing::info!(data_dir = %server.config.data_dir.display(), "listening on {}", server.url);

        let run_forever = async {
            let credentials = server.bootstrap().await?;
            warn_about_unpaired_secrets(&server.config);
            if server.node.is_awaiting_activation() {
                tracing::warn!(
                    "this node was restored from a backup, and sends no webhook, push or peer message until you \
                     run `countersign activate`"
                );
            }
            banner::print(&server, credentials)?;
            std::future::pending().await
        };
        let result = tokio::select! {
            result = run_forever => result,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };

        tracing::info!("stopping");
        server.stop().await;
        result
    })
}

/// A node and its HTTP listener. It accepts connections at once, and serves tenants after
/// [`Server::bootstrap`].
pub struct Server {
    pub node: Arc<Node>,
    /// The URL at which this machine reaches the node.
    pub url: String,
    config: Config,
    shutdown: watch::Sender<bool>,
    /// Holds the listener's one task, which is aborted if the server is dropped.
    listener_task: JoinSet<()>,
    /// Holds the lock on the data directory.
    _data_dir: DataDir,
}

impl Server {
    pub async fn start(config: Config) -> Result<Self> {
        let data_dir = DataDir::open(&config)?;
        let listener = Listener::bind(config.listen, config.tls.as_ref())?;
        let url = config.local_url(listener.address()?);

        let public_url = config.public_url.clone().unwrap_or_else(|| url.clone());
        let settings = Settings {
            stream_capacity: config.stream_capacity,
            disk_reserve: config.disk_reserve_mib.map(|mib| mib.saturating_mul(1 << 20)),
            // The other quarter of the connections stays free for API calls that do not wait.
            max_waiting_connections: listener.max_connections / 4 * 3,
            ..Settings::new(public_url)
        };
        let node = start_node(&config, data_dir.keyring.clone(), settings).await?;

        let api = Api::start(node.clone());
        let (shutdown, shutdown_receiver) = watch::channel(false);
        let mut listener_task = JoinSet::new();
        listener_task.spawn(async move {
            listener.serve(api_filter(api.clone(), Api::handle), shutdown_receiver).await;
            api.finish_relayed().await;
        });
        Ok(Self { node, url, config, shutdown, listener_task, _data_dir: data_dir })
    }

    /// Waits until the node can serve. In a cluster, this waits for the other nodes.
    pub async fn bootstrap(&self) -> Result<InitialCredentials> {
        Ok(self.node.bootstrap(self.config.api_key.as_ref(), self.config.hmac_secret.as_ref()).await?)
    }

    /// Transfers the leadership of this node's shards, finishes the requests in flight, and closes its files.
    pub async fn stop(mut self) {
        self.shutdown.send_replace(true);
        self.node.drain().await;

        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, self.listener_task.join_next()).await;
        self.listener_task.shutdown().await;
        self.node.stop().await;
    }
}

/// Starts a node that uses the real clock, disk and network, without an HTTP listener.
pub(crate) async fn start_node(
    config: &Config,
    keyring: Arc<Keyring>,
    settings: Settings,
) -> Result<Arc<Node>> {
    let environment = Environment {
        host: Arc::new(SystemHost),
        disk: Arc::new(LocalDisk(config.data_dir.clone())),
        http_client: Arc::new(GuardedHttpClient::new(
            config.allow_networks.clone(),
            config.egress_proxy.clone(),
        )),
    };
    let options = NodeOptions {
        environment,
        network: config.quic_listen.map(|address| Arc::new(UdpNetwork(address)) as _),
        keyring,
        settings,
        topology: config.topology.clone(),
        allow_networks: config.allow_networks.clone(),
    };
    Node::start(options).await.map_err(|error| anyhow!("{}: {error}", config.data_dir.display()))
}

fn warn_about_short_secrets(config: &Config) {
    let mut secrets = config.api_key.iter().chain(&config.hmac_secret);
    if secrets.any(|secret| secret.expose().len() < MIN_SECRET_BYTES) {
        tracing::warn!(
            "api_key or hmac_secret is short enough to guess: make each with `openssl rand -hex 32`"
        );
    }
}

fn warn_about_unpaired_secrets(config: &Config) {
    match (&config.api_key, &config.hmac_secret) {
        (Some(_), None) => tracing::warn!(
            "no [hooks.subscription].hmac_secret configured: the configured api_key cannot sign"
        ),
        (None, Some(_)) => {
            tracing::warn!("hmac_secret is the secret of api_key, and does nothing without it")
        }
        _ => {}
    }
}
