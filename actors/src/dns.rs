//! DNS lookups that cannot exhaust the pool of blocking threads.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs as _};

use tokio::sync::Semaphore;

/// Limits concurrent lookups. Tenants choose the names, a lookup that hangs cannot be cancelled, and the
/// same pool of threads fsyncs the journal.
static LOOKUP_PERMITS: Semaphore = Semaphore::const_new(128);

/// Resolves `host:port` with the system's resolver.
pub async fn resolve(address: String) -> io::Result<Vec<SocketAddr>> {
    if let Ok(literal) = address.parse() {
        return Ok(vec![literal]);
    }

    let permit = LOOKUP_PERMITS.acquire().await;
    let lookup = move || {
        // The thread holds the permit, because the lookup continues even if this future is dropped.
        let _permit = permit;
        address.to_socket_addrs().map(Iterator::collect)
    };
    tokio::task::spawn_blocking(lookup).await?
}
