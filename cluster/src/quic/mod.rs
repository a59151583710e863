//! The node's QUIC endpoint.
//!
//! One UDP socket carries two protocols, which are told apart by ALPN:
//!
//! | Protocol | Between | Each end authenticates with |
//! |---|---|---|
//! | [`CLUSTER_PROTOCOL`] | The nodes of one cluster | A cluster key, derived from a master key |
//! | [`PEER_PROTOCOL`] | A tenant and a federation peer | Its tenant's signing key |
//!
//! Authentication has two steps. The TLS handshake proves that the other end holds the private half of the
//! Ed25519 key that it presents, but accepts any key. Each end then compares that key with the one that it
//! expects. Doing the comparison after the handshake lets a node tell the other end why it was rejected,
//! which a TLS alert cannot do.
//!
//! Two rules follow from this:
//!
//! - An established connection is not yet a trusted one. Its owner must check [`remote_key`] before it
//!   reads or writes any stream.
//! - Anyone on the network can establish a connection, so a new incoming connection gets small limits. They
//!   are raised only for a node that has presented the cluster key.

mod connect;
mod frames;
mod keys;
mod network;
mod pool;
mod tls;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use aws_lc_rs::hmac;
use countersign_actors::Keyring;
use countersign_core::Error;
use countersign_core::base::PublicKey;
use parking_lot::Mutex;
use quinn::{Connection, ConnectionError, Endpoint, EndpointConfig, TransportConfig};
use quinn_proto::RandomConnectionIdGenerator;

pub(crate) use self::connect::ConnectOptions;
use self::connect::Pacer;
pub use self::frames::{FrameReceiver, FrameSender, FrameStream};
pub(crate) use self::keys::{ClusterKey, ServerKeys, tenant_hash_in, tenant_server_name};
pub use self::network::{Network, UdpNetwork};
pub(crate) use self::pool::ConnectionPool;
pub(crate) use self::tls::remote_key;
use crate::error::{no_response, unavailable};

/// The ALPN names. The number in each is the version of the protocol's messages.
pub(crate) const CLUSTER_PROTOCOL: &[u8] = b"countersign-cluster/2";
/// The handshake accepts this only so that the other node can be told to upgrade.
const FORMAT_1_CLUSTER_PROTOCOL: &[u8] = b"countersign-cluster/1";
pub(crate) const PEER_PROTOCOL: &[u8] = b"countersign-peer/1";

// The limits of an incoming connection, unless it comes from a node of this cluster.
const INCOMING_IDLE_TIMEOUT: Duration = Duration::from_secs(15);
const INCOMING_MAX_STREAMS: u32 = 4;
const INCOMING_RECEIVE_WINDOW: u32 = 1 << 20;

/// The receive window of one stream. It cannot be raised later, so it is sized for the cluster's nodes.
const STREAM_RECEIVE_WINDOW: u32 = 8 << 20;
/// The most connection attempts that may wait to be accepted.
const MAX_PENDING_CONNECTIONS: usize = 1024;
const CONNECTION_ID_BYTES: usize = 8;

/// The QUIC error codes with which this node closes a connection.
pub(crate) const CLOSED_NORMALLY: u32 = 0;
const CLOSED_WITH_ERROR: u32 = 1;

pub(crate) struct QuicEndpoint {
    pub endpoint: Endpoint,
    pub keys: Arc<ServerKeys>,
    network: Arc<dyn Network>,
    /// By the key that the handshakes present.
    pacers: Mutex<BTreeMap<PublicKey, Weak<Pacer>>>,
}

impl QuicEndpoint {
    /// Binds the socket of the node with the number `node`.
    pub fn bind(network: Arc<dyn Network>, keyring: Arc<Keyring>, node: u64) -> io::Result<Arc<Self>> {
        let keys = Arc::new(ServerKeys::new(keyring.clone()));

        let mut transport = transport_config(INCOMING_IDLE_TIMEOUT);
        transport
            .max_concurrent_bidi_streams(INCOMING_MAX_STREAMS.into())
            .receive_window(INCOMING_RECEIVE_WINDOW.into())
            .stream_receive_window(STREAM_RECEIVE_WINDOW.into());
        let mut server = tls::server_config(keys.clone())?;
        server.transport_config(Arc::new(transport)).max_incoming(MAX_PENDING_CONNECTIONS);

        // The stateless reset key differs between nodes but survives a restart. A restarted node can
        // therefore reset the connections of its previous process, and the other ends need not time out.
        let reset_secret = keyring.current().keyed_hash("quic", &node.to_be_bytes()).0;
        let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, &reset_secret)));
        config.cid_generator(|| Box::new(RandomConnectionIdGenerator::new(CONNECTION_ID_BYTES)));

        let endpoint = network.bind(config, server)?;
        Ok(Arc::new(Self { endpoint, keys, network, pacers: Mutex::default() }))
    }
}

/// The settings that both ends share. Neither protocol uses unidirectional streams or datagrams.
fn transport_config(idle_timeout: Duration) -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .max_idle_timeout(idle_timeout.try_into().ok())
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None);
    transport
}

/// Closes a connection, and sends the error's message to the other end.
pub(crate) fn close_with_error(connection: &Connection, error: &Error) {
    connection.close(CLOSED_WITH_ERROR.into(), error.to_string().as_bytes());
}

/// Explains why a connection ended, including the other end's reason if it sent one.
pub(crate) fn connection_lost(error: ConnectionError) -> Error {
    match error {
        ConnectionError::ApplicationClosed(close) => {
            unavailable(format!("it says: {}", String::from_utf8_lossy(&close.reason)))
        }
        // `LocallyClosed` means that this node closed it, after another stream on it got no response.
        ConnectionError::TimedOut | ConnectionError::LocallyClosed | ConnectionError::Reset => no_response(),
        ConnectionError::ConnectionClosed(_) => unavailable(
            "it ended the handshake: it has no such tenant, or runs a release with another protocol",
        ),
        error => unavailable(error),
    }
}
