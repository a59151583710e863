//! DNS lookups in which one tenant's slow names cannot delay anyone else's.
//!
//! A lookup that hangs cannot be cancelled. So each runs on a thread of its own, and each *owner*, such as a
//! tenant's webhooks or the cluster itself, may have only a few under way.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs as _};
use std::sync::{Arc, Weak};

use countersign_core::Digest;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

const LOOKUPS_PER_OWNER: usize = 8;

tokio::task_local! {
    /// An HTTP client passes its resolver nothing but the name, so the owner travels with the task.
    static OWNER: Digest;
}

/// Counts the lookups that `future` makes against the owner with this name.
pub fn resolving_for<F: Future>(owner: &[u8], future: F) -> impl Future<Output = F::Output> + use<F> {
    OWNER.scope(Digest::of(owner), future)
}

/// Resolves `host:port` with the system's resolver.
pub async fn resolve(address: String) -> io::Result<Vec<SocketAddr>> {
    if let Ok(literal) = address.parse() {
        return Ok(vec![literal]);
    }
    run_lookup(move || address.to_socket_addrs().map(Iterator::collect)).await?
}

async fn run_lookup<T: Send + 'static>(lookup: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let permit = permits_of(OWNER.try_get().unwrap_or_default()).acquire_owned().await;
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new().name("dns".into()).spawn(move || {
        // The thread holds the permit, because the lookup continues even if this future is dropped.
        let _permit = permit;
        let _ = sender.send(lookup());
    })?;
    receiver.await.map_err(io::Error::other)
}

fn permits_of(owner: Digest) -> Arc<Semaphore> {
    static BY_OWNER: Mutex<BTreeMap<Digest, Weak<Semaphore>>> = Mutex::new(BTreeMap::new());

    let mut by_owner = BY_OWNER.lock();
    if let Some(permits) = by_owner.get(&owner).and_then(Weak::upgrade) {
        return permits;
    }
    by_owner.retain(|_, permits| permits.strong_count() > 0);
    let permits = Arc::new(Semaphore::new(LOOKUPS_PER_OWNER));
    by_owner.insert(owner, Arc::downgrade(&permits));
    permits
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;

    use super::*;

    #[tokio::test]
    async fn lookups_that_hang_hold_up_only_their_own_owner() {
        let gate = Arc::new(tokio::sync::Mutex::new(()));
        let closed = gate.lock().await;
        for _ in 0..200 {
            let gate = gate.clone();
            let hanging = resolving_for(b"slow", run_lookup(move || drop(gate.blocking_lock())));
            assert!(hanging.now_or_never().is_none());
        }
        assert_eq!(permits_of(Digest::of(b"slow")).available_permits(), 0);

        assert_eq!(resolving_for(b"other", run_lookup(|| 7)).await.unwrap(), 7);
        drop(closed);
    }
}
