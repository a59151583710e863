//! The trait through which a node reaches the network, so that the simulation can replace it.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use quinn::{Endpoint, EndpointConfig, ServerConfig};

pub trait Network: Send + Sync + 'static {
    /// Opens the node's socket.
    fn bind(&self, config: EndpointConfig, server: ServerConfig) -> io::Result<Endpoint>;

    /// Resolves `host:port` to socket addresses.
    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>>;
}

/// The real network: a UDP socket that listens on the given address, and the system's resolver.
pub struct UdpNetwork(pub SocketAddr);

impl Network for UdpNetwork {
    fn bind(&self, config: EndpointConfig, server: ServerConfig) -> io::Result<Endpoint> {
        let address = self.0;
        let socket =
            UdpSocket::bind(address).map_err(|error| io::Error::other(format!("{address}: {error}")))?;
        Endpoint::new(config, Some(server), socket, Arc::new(quinn::TokioRuntime))
    }

    fn resolve(&self, address: &str) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        countersign_actors::resolve(address.into()).boxed()
    }
}
