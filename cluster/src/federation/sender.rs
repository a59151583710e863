//! Connects to federation peers, and sends them batches of messages.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use countersign_actors::PeerTransport;
use countersign_core::api::{ErrorBody, MAX_PEER_MESSAGE_SIZE, PeerMessage};
use countersign_core::base::network::is_permitted;
use countersign_core::base::text::shorten;
use countersign_core::base::{PublicKey, TenantKey};
use countersign_core::model::PeerSettings;
use countersign_core::{Error, Name, RefusalCode, Result};
use futures_util::future::BoxFuture;
use ipnet::IpNet;
use quinn::Connection;
use tokio::time::timeout;

use super::{BATCH_TIMEOUT, MAX_MESSAGES_PER_BATCH, UNUSED_CHECK_INTERVAL};
use crate::error::{no_response, unavailable};
use crate::quic::{self, ConnectOptions, ConnectionPool, QuicEndpoint};

/// How long a peer may be silent before its connection is dropped.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_RESPONSE_BYTES: usize = 256 << 10;
/// A peer's reason for refusing a message is cut to this length.
const MAX_REASON_CHARS: usize = 300;

/// Everything that a connection was made and verified with. If any of it changes, a new connection is made.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Destination {
    own_key: PublicKey,
    peer_key: PublicKey,
    peer_tenant: Name,
    addresses: Vec<String>,
}

/// Sends the messages of all this node's tenants. It connects to a peer when there is first a need to.
pub(crate) struct QuicPeerTransport {
    quic: Option<Arc<QuicEndpoint>>,
    allow_networks: Arc<[IpNet]>,
    connections: ConnectionPool<Destination>,
}

impl QuicPeerTransport {
    pub fn new(quic: Option<Arc<QuicEndpoint>>, allow_networks: Vec<IpNet>) -> Self {
        Self { quic, allow_networks: allow_networks.into(), connections: ConnectionPool::new() }
    }

    async fn connection(&self, key: &Arc<TenantKey>, peer: &PeerSettings) -> Result<Connection> {
        let quic =
            self.quic.clone().ok_or_else(|| unavailable("this node has no [quic] listen in its config"))?;
        let destination = Destination {
            own_key: key.public(),
            peer_key: peer.public_key,
            peer_tenant: peer.tenant.clone(),
            addresses: peer.addresses.clone(),
        };
        let start_connecting = || connect(quic, key.clone(), peer.clone(), self.allow_networks.clone());
        self.connections.get_or_connect(destination, start_connecting).await
    }
}

impl PeerTransport for QuicPeerTransport {
    fn send<'a>(
        &'a self,
        key: &'a Arc<TenantKey>,
        peer: &'a PeerSettings,
        messages: &'a [PeerMessage],
    ) -> BoxFuture<'a, Result<Vec<Result<()>>>> {
        Box::pin(async move {
            let batch = EncodedBatch::from_prefix_of(messages)?;
            if batch.count == 0 && !messages.is_empty() {
                // The first message can never be sent. Refusing it here keeps it from blocking the queue.
                return Ok(vec![Err(Error::refused(
                    RefusalCode::TooLarge,
                    "the request is too large to be sent",
                ))]);
            }

            let connection = self.connection(key, peer).await?;
            let acks = send_batch(&connection, &batch.lines).await?;
            if acks.is_empty() && batch.count > 0 {
                return Err(unavailable("it takes no notes"));
            }

            // Extra elements are ignored, so that a peer cannot acknowledge a message that was not sent.
            Ok(acks.into_iter().take(batch.count).map(ack_to_result).collect())
        })
    }
}

/// Messages as lines of JSON.
struct EncodedBatch {
    lines: Vec<u8>,
    count: usize,
}

impl EncodedBatch {
    /// Encodes as many of the first messages as fit in one batch.
    fn from_prefix_of(messages: &[PeerMessage]) -> Result<Self> {
        let mut batch = Self { lines: Vec::new(), count: 0 };
        for message in messages.iter().take(MAX_MESSAGES_PER_BATCH) {
            let line = serde_json::to_vec(message).map_err(unavailable)?;
            if batch.lines.len() + line.len() >= MAX_PEER_MESSAGE_SIZE {
                break;
            }
            batch.lines.extend(line);
            batch.lines.push(b'\n');
            batch.count += 1;
        }
        Ok(batch)
    }
}

fn ack_to_result(ack: Option<ErrorBody>) -> Result<()> {
    match ack {
        None => Ok(()),
        Some(refusal) => {
            Err(ErrorBody { message: shorten(&refusal.message, MAX_REASON_CHARS), ..refusal }.into())
        }
    }
}

async fn connect(
    quic: Arc<QuicEndpoint>,
    key: Arc<TenantKey>,
    peer: PeerSettings,
    allow_networks: Arc<[IpNet]>,
) -> Result<Connection> {
    let options = ConnectOptions {
        protocol: quic::PEER_PROTOCOL,
        server_name: quic::tenant_server_name(&peer.tenant),
        key,
        timeout: IDLE_TIMEOUT,
    };
    // Tenants choose their peers' addresses, and must not be able to reach the operator's private network.
    let check_address = |address: SocketAddr| {
        if is_permitted(address.ip(), &allow_networks) {
            return Ok(());
        }
        Err(unavailable("its address is not public, and this node's allow_networks does not admit it"))
    };
    let verify = async |connection: Connection, key| {
        if key != peer.public_key {
            return Err(unavailable(format!(
                "it has the key {key}, which is not the one that is pinned here"
            )));
        }

        // An empty batch shows that the peer accepts this tenant's key in return.
        send_batch(&connection, &[]).await?;
        Ok(())
    };

    let connection = quic.connect(&options, &peer.addresses, check_address, verify).await?;
    tokio::spawn(close_when_unused(connection.clone()));
    Ok(connection)
}

/// Closes a connection on which nothing is being sent. Otherwise keep-alives would hold it open for ever,
/// even after the peer was deleted or was given other addresses.
async fn close_when_unused(connection: Connection) {
    let mut previous_frames_sent = None;
    while timeout(UNUSED_CHECK_INTERVAL, connection.closed()).await.is_err() {
        let frames_sent = connection.stats().frame_tx.stream;
        if previous_frames_sent == Some(frames_sent) {
            connection.close(quic::CLOSED_NORMALLY.into(), b"the link is unused");
        }
        previous_frames_sent = Some(frames_sent);
    }
}

/// Sends one batch, and returns the response. Any failure closes the connection, so that a retry reconnects.
async fn send_batch(connection: &Connection, lines: &[u8]) -> Result<Vec<Option<ErrorBody>>> {
    let error = match timeout(BATCH_TIMEOUT, exchange(connection, lines)).await {
        Ok(Ok(acks)) => return Ok(acks),
        Ok(Err(error)) => error,
        Err(_) => no_response(),
    };

    // If the connection was closed, its reason says more than the stream's error does.
    let error = connection.close_reason().map_or(error, quic::connection_lost);
    quic::close_with_error(connection, &error);
    Err(error)
}

async fn exchange(connection: &Connection, lines: &[u8]) -> Result<Vec<Option<ErrorBody>>> {
    let (mut sender, mut receiver) = connection.open_bi().await.map_err(quic::connection_lost)?;
    sender.write_all(lines).await.map_err(unavailable)?;
    // Dropping the sender finishes the stream, which marks the end of the batch.
    drop(sender);

    let response = receiver.read_to_end(MAX_RESPONSE_BYTES).await.map_err(unavailable)?;
    serde_json::from_slice(&response).map_err(|_| unavailable("its answer cannot be read"))
}
