//! Accepts incoming QUIC connections, and passes each to the RPC server or to federation.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::Result;
use quinn::Connection;
use quinn::crypto::rustls::HandshakeData;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::error::unavailable;
use crate::federation::{self, PeerLocks};
use crate::quic::{self, QuicEndpoint};
use crate::{Node, rpc};

/// The most handshakes that may be in progress. Further connection attempts are refused.
const MAX_HANDSHAKES: usize = 128;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Accepts connections until the endpoint is closed.
pub(crate) async fn accept_connections(node: Arc<Node>, quic: Arc<QuicEndpoint>) {
    let handshake_permits = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    let mut connections = JoinSet::new();
    let peer_locks = Arc::new(PeerLocks::default());

    while let Some(incoming) = quic.endpoint.accept().await {
        // Forget the tasks of connections that have ended.
        while connections.try_join_next().is_some() {}

        // Under load, a client must first prove with a QUIC Retry that its source address is real. Packets
        // with forged addresses can therefore take only about half of the permits.
        if handshake_permits.available_permits() < MAX_HANDSHAKES / 2 && incoming.may_retry() {
            let _ = incoming.retry();
            continue;
        }
        let Ok(permit) = handshake_permits.clone().try_acquire_owned() else { continue };

        let node = node.clone();
        let quic = quic.clone();
        let peer_locks = peer_locks.clone();
        connections.spawn(async move {
            let Ok(Ok(connection)) = timeout(HANDSHAKE_TIMEOUT, incoming).await else { return };
            drop(permit);

            if let Err(error) = serve_connection(node, &quic, &connection, &peer_locks).await {
                quic::close_with_error(&connection, &error);
            }
        });
    }
}

async fn serve_connection(
    node: Arc<Node>,
    quic: &QuicEndpoint,
    connection: &Connection,
    peer_locks: &PeerLocks,
) -> Result<()> {
    let handshake = connection
        .handshake_data()
        .and_then(|data| data.downcast::<HandshakeData>().ok())
        .ok_or_else(|| unavailable("no handshake"))?;
    let remote_key = quic::remote_key(connection)?;

    match handshake.protocol.as_deref() {
        Some(quic::CLUSTER_PROTOCOL) => rpc::serve_connection(node, connection, &quic.keys, remote_key).await,
        Some(quic::PEER_PROTOCOL) => {
            let server_name = handshake.server_name.as_deref();
            federation::serve_connection(&node, connection, server_name, remote_key, peer_locks).await
        }
        _ => Err(unavailable(
            "it has storage format 2, and you have format 1: stop every node, then upgrade them all",
        )),
    }
}
