//! Reserves loopback ports, so that tests can run in parallel and a node can restart on the same port.

use std::net::{TcpListener, UdpSocket};

use super::wait_for;

/// A port that is free for both TCP and UDP, and that no other test takes while this value exists.
///
/// The port is an even number below the ephemeral range, so the kernel never assigns it. The odd port
/// above it is kept bound as a lock, which also works between test processes.
pub struct Port {
    pub number: u16,
    _lock: TcpListener,
}

impl Port {
    pub fn reserve() -> Self {
        loop {
            if let Ok(port) = Self::try_reserve(2 * rand::random_range(10_000..16_000)) {
                return port;
            }
        }
    }

    /// Reserves a port that a fixture names, once no other test has it. It must be even, and below 20,000.
    pub async fn reserve_exactly(number: u16) -> Self {
        wait_for(&format!("port {number} is free"), async || Self::try_reserve(number).ok()).await
    }

    fn try_reserve(number: u16) -> std::io::Result<Self> {
        let lock = TcpListener::bind(("127.0.0.1", number + 1))?;
        TcpListener::bind(("127.0.0.1", number))?;
        UdpSocket::bind(("127.0.0.1", number))?;
        Ok(Self { number, _lock: lock })
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }
}
