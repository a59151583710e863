//! The one QUIC endpoint, which a cluster's nodes and federation peers share.
//!
//! Both ends of every connection prove that they hold an Ed25519 key. The handshake takes any; each
//! side then compares it with the one that it expects before it reads or writes a byte, so that it
//! can say why it refuses.

mod pipe;
mod tls;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use countersign_core::identity::{PublicKey, TenantKey};
use countersign_core::name::shorten;
use countersign_core::{Code, Refusal, Result, Vault};
use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, Shared, select_ok};
use parking_lot::Mutex;
use quinn::{Connection, ConnectionError, Endpoint, EndpointConfig, ServerConfig, TransportConfig};

pub use pipe::{FrameReceiver, FrameSender, FrameStream};
pub(crate) use tls::{Keys, key_of};

/// The two protocols. The number in each is the version of its messages.
pub(crate) const CLUSTER: &[u8] = b"countersign-cluster/1";
pub(crate) const PEER: &[u8] = b"countersign-peer/1";

/// The seam for the network.
pub trait Network: Send + Sync + 'static {
    fn bind(&self, config: EndpointConfig, server: ServerConfig) -> io::Result<Endpoint>;

    /// The addresses of `host:port`.
    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>>;
}

/// A real socket at this address.
pub struct UdpNetwork(pub SocketAddr);

impl Network for UdpNetwork {
    fn bind(&self, config: EndpointConfig, server: ServerConfig) -> io::Result<Endpoint> {
        let socket = std::net::UdpSocket::bind(self.0)
            .map_err(|error| io::Error::other(format!("{}: {error}", self.0)))?;
        Endpoint::new(config, Some(server), socket, Arc::new(quinn::TokioRuntime))
    }

    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        countersign_actors::resolve(address.into()).boxed()
    }
}

/// Whom to call, and as whom.
pub(crate) struct Dial {
    pub protocol: &'static [u8],
    pub server_name: String,
    pub key: Arc<TenantKey>,
    /// How long the other end may be silent before it counts as gone.
    pub patience: Duration,
}

pub(crate) struct Link {
    pub endpoint: Endpoint,
    pub keys: Arc<Keys>,
    network: Arc<dyn Network>,
}

pub(crate) fn down(cause: impl std::fmt::Display) -> Refusal {
    Code::Unavailable.because(shorten(&cause.to_string(), 400))
}

/// Why a connection ended, in the other end's words if it gave any.
pub(crate) fn lost(error: ConnectionError) -> Refusal {
    match error {
        ConnectionError::ApplicationClosed(close) => {
            down(format!("it says: {}", String::from_utf8_lossy(&close.reason)))
        }
        // It is closed here when another call on it has got no answer.
        ConnectionError::TimedOut | ConnectionError::LocallyClosed | ConnectionError::Reset => {
            down("it does not answer")
        }
        ConnectionError::ConnectionClosed(_) => {
            down("it ended the handshake: it has no such tenant, or runs another version")
        }
        error => down(error),
    }
}

pub(crate) fn refuse(connection: &Connection, why: &Refusal) {
    connection.close(1u32.into(), why.message.as_bytes());
}

fn transport(patience: Duration) -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .max_idle_timeout(patience.try_into().ok())
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None);
    transport
}

impl Link {
    /// `node` tells this node's stateless resets from those of the others.
    pub fn open(network: Arc<dyn Network>, vault: &Vault, node: u64) -> io::Result<Arc<Self>> {
        let keys = Arc::new(Keys::new(vault));
        // All that a stranger gets. A node of the cluster is given more once its key has been seen.
        let mut limits = transport(Duration::from_secs(15));
        limits
            .max_concurrent_bidi_streams(4u32.into())
            .receive_window((1u32 << 20).into())
            .stream_receive_window((8u32 << 20).into());
        let mut server = tls::server(keys.clone())?;
        server.transport_config(Arc::new(limits)).max_incoming(1024);

        // The same after a restart, so that those who still call the old process are told at once.
        let secret = vault.hash("quic", &node.to_be_bytes()).0;
        let mut config =
            EndpointConfig::new(Arc::new(aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, &secret)));
        config.cid_generator(|| Box::new(quinn_proto::RandomConnectionIdGenerator::new(8)));
        Ok(Arc::new(Self { endpoint: network.bind(config, server)?, keys, network }))
    }

    /// Connects to whichever of `addresses` answers first and passes `greet`.
    pub async fn connect<F: Future<Output = Result<()>> + Send>(
        &self,
        dial: &Dial,
        addresses: &[String],
        permitted: impl Fn(SocketAddr) -> Result<()> + Sync,
        greet: impl Fn(Connection, PublicKey) -> F + Sync,
    ) -> Result<Connection> {
        let mut limits = transport(dial.patience);
        limits
            .keep_alive_interval(Some(dial.patience / 4))
            .max_concurrent_bidi_streams(0u32.into())
            .initial_rtt(Duration::from_millis(50));
        let mut config = tls::client(dial).map_err(down)?;
        config.transport_config(Arc::new(limits));
        // What a node that answered said is of more use than the silence of another.
        let telling = Mutex::new(None);
        let one = async |socket: SocketAddr| {
            permitted(socket)?;
            let connection = self
                .endpoint
                .connect_with(config.clone(), socket, &dial.server_name)
                .map_err(down)?
                .await
                .map_err(lost)?;
            let greeted = greet(connection.clone(), key_of(&connection)?).await;
            greeted.inspect_err(|why| *telling.lock() = Some(why.clone())).map(|()| connection)
        };
        let all = async |address: &String| {
            let sockets = self
                .network
                .resolve(address)
                .await
                .map_err(|error| down(format!("{address} cannot be resolved: {error}")))?;
            first(sockets.into_iter().map(&one)).await
        };
        let connected = tokio::time::timeout(dial.patience, first(addresses.iter().map(&all))).await;
        connected
            .unwrap_or_else(|_| Err(down("it does not answer")))
            .map_err(|why| telling.lock().take().unwrap_or(why))
    }
}

async fn first<T>(attempts: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<T> {
    let attempts: Vec<_> = attempts.map(Box::pin).collect();
    if attempts.is_empty() {
        return Err(down("it has no address"));
    }
    Ok(select_ok(attempts).await?.0)
}

type Attempt = Shared<BoxFuture<'static, Result<Connection>>>;

/// Connections that are kept, by whom they lead to. Callers share one attempt to make each.
pub(crate) struct Connections<K>(Mutex<BTreeMap<K, Attempt>>);

impl<K: Ord> Connections<K> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub async fn get<F>(&self, to: K, connect: impl FnOnce() -> F) -> Result<Connection>
    where
        F: Future<Output = Result<Connection>> + Send + 'static,
    {
        let usable = |attempt: &Attempt| {
            attempt.peek().is_none_or(|made| made.as_ref().is_ok_and(|it| it.close_reason().is_none()))
        };
        let attempt = {
            let mut kept = self.0.lock();
            if !kept.get(&to).is_some_and(usable) {
                kept.retain(|_, attempt| usable(attempt));
            }
            let begin = || {
                let attempt = connect().boxed().shared();
                // It goes on though its callers give up, or a slow link would never be made.
                tokio::spawn(attempt.clone());
                attempt
            };
            kept.entry(to).or_insert_with(begin).clone()
        };
        attempt.await
    }
}
