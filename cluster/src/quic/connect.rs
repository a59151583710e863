//! Makes an outgoing connection by trying all the addresses of its destination at once.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use countersign_actors::resolving_for;
use countersign_core::Result;
use countersign_core::base::{PublicKey, TenantKey};
use futures_util::future::select_ok;
use parking_lot::Mutex;
use quinn::{ClientConfig, Connection};
use tokio::time::{sleep, timeout};

use super::{QuicEndpoint, connection_lost, remote_key, tls, transport_config};
use crate::error::{no_response, unavailable};

/// The round-trip time that is assumed until one is measured. It is well below QUIC's default of 333 ms,
/// so that a lost handshake packet is resent sooner.
const INITIAL_RTT: Duration = Duration::from_millis(50);

/// A handshake takes about a millisecond of the HTTP threads. Those of one tenant start this far apart, so that
/// a tenant with many peers and addresses cannot fill those threads.
const HANDSHAKE_INTERVAL: Duration = Duration::from_millis(5);

/// Held by the handshake that started last, for the [`HANDSHAKE_INTERVAL`].
pub(super) type Pacer = tokio::sync::Mutex<()>;

pub(crate) struct ConnectOptions {
    /// The ALPN name.
    pub protocol: &'static [u8],
    /// The SNI name, which selects the key that the other end presents.
    pub server_name: String,
    /// The key that this end presents.
    pub key: Arc<TenantKey>,
    /// Limits both the time to connect, and how long the other end may be silent afterwards.
    pub timeout: Duration,
}

impl ConnectOptions {
    fn client_config(&self) -> Result<ClientConfig> {
        let mut transport = transport_config(self.timeout);
        transport
            .keep_alive_interval(Some(self.timeout / 4))
            // Only the end that connects opens streams.
            .max_concurrent_bidi_streams(0u32.into())
            .initial_rtt(INITIAL_RTT);

        let mut config = tls::client_config(self).map_err(unavailable)?;
        config.transport_config(Arc::new(transport));
        Ok(config)
    }
}

impl QuicEndpoint {
    /// Connects to all of `addresses` at once, and returns the first connection that passes `verify`.
    ///
    /// `check_address` can reject a resolved address before any packet is sent to it. `verify` receives the
    /// key that the other end presented, and must reject any key but the expected one.
    pub async fn connect<F: Future<Output = Result<()>> + Send>(
        &self,
        options: &ConnectOptions,
        addresses: &[String],
        check_address: impl Fn(SocketAddr) -> Result<()> + Sync,
        verify: impl Fn(Connection, PublicKey) -> F + Sync,
    ) -> Result<Connection> {
        let config = options.client_config()?;
        let verify_error = Mutex::new(None);
        let pacer = self.pacer_of(options.key.public());

        let connect_to_socket = async |socket: SocketAddr| {
            check_address(socket)?;
            let connecting = {
                let _turn = pacer.lock().await;
                let connecting = self.endpoint.connect_with(config.clone(), socket, &options.server_name);
                sleep(HANDSHAKE_INTERVAL).await;
                connecting
            };
            let connection = connecting.map_err(unavailable)?.await.map_err(connection_lost)?;

            if let Err(error) = verify(connection.clone(), remote_key(&connection)?).await {
                *verify_error.lock() = Some(error.clone());
                return Err(error);
            }
            Ok(connection)
        };
        let connect_to_address = async |address: &String| {
            let resolved = resolving_for(&options.key.public().0, self.network.resolve(address)).await;
            let sockets =
                resolved.map_err(|error| unavailable(format!("{address} cannot be resolved: {error}")))?;
            first_success(sockets.into_iter().map(&connect_to_socket)).await
        };

        let connecting = first_success(addresses.iter().map(&connect_to_address));
        let result = timeout(options.timeout, connecting).await.unwrap_or_else(|_| Err(no_response()));

        // An error from an address that responded says more than the silence of another address.
        result.map_err(|error| verify_error.lock().take().unwrap_or(error))
    }

    fn pacer_of(&self, key: PublicKey) -> Arc<Pacer> {
        let mut pacers = self.pacers.lock();
        if let Some(pacer) = pacers.get(&key).and_then(Weak::upgrade) {
            return pacer;
        }
        pacers.retain(|_, pacer| pacer.strong_count() > 0);
        let pacer = Arc::default();
        pacers.insert(key, Arc::downgrade(&pacer));
        pacer
    }
}

/// Runs the attempts concurrently. Returns the first success, or the last error if they all fail.
async fn first_success<T>(attempts: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<T> {
    let attempts: Vec<_> = attempts.map(Box::pin).collect();
    if attempts.is_empty() {
        return Err(unavailable("it has no address"));
    }

    let (success, _unfinished) = select_ok(attempts).await?;
    Ok(success)
}
