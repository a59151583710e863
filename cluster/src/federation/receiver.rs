//! Serves the connections of federation peers, and passes their messages to the receiving tenant's shard.
//!
//! A peer gets one batch processed at a time, however many connections it opens. Each batch also goes
//! through the tenant's admission control, like an API call. A peer that floods a node therefore only waits
//! behind its own batches.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use countersign_actors::{CallContext, Freshness, Shard};
use countersign_core::api::{ErrorBody, MAX_PEER_MESSAGE_SIZE, PeerMessage};
use countersign_core::base::{PublicKey, TenantKey};
use countersign_core::model::DirectoryEntry;
use countersign_core::{Error, Id, RefusalCode, Result, TenantId};
use parking_lot::Mutex;
use quinn::{Connection, ReadToEndError, RecvStream, SendStream};
use tokio::time::{Instant, timeout};

use super::{Acks, BATCH_TIMEOUT, MAX_MESSAGES_PER_BATCH, UNUSED_CHECK_INTERVAL};
use crate::error::unavailable;
use crate::quic::{self, QuicEndpoint};
use crate::rpc::Rpc;
use crate::{Located, Node};

/// The most connections from one peer to one tenant on this node. Each of the peer's nodes may need one.
const MAX_CONNECTIONS_PER_PEER: usize = 32;

/// After this long, the receiver acknowledges the messages that it has processed and skips the rest. A batch
/// of slow messages then makes progress, where it would otherwise time out again and again.
const ACKNOWLEDGE_AFTER: Duration = Duration::from_secs(1);

/// One peer of one tenant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Peering {
    tenant: TenantId,
    peer_key: PublicKey,
}

/// Held while one of a peer's batches is read and processed.
type BatchLock = tokio::sync::Mutex<()>;

/// The lock of each connected peer. Each of a peer's connections keeps one reference to the lock, so its
/// reference count is also the number of the peer's connections.
#[derive(Default)]
pub(crate) struct PeerLocks(Mutex<BTreeMap<Peering, Weak<BatchLock>>>);

impl PeerLocks {
    /// Counts a new connection, and returns the peer's lock. Fails if the peer has too many connections.
    fn register_connection(&self, peering: Peering) -> Result<Arc<BatchLock>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);

        let lock = locks.get(&peering).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(peering, Arc::downgrade(&lock));
        if Arc::strong_count(&lock) > MAX_CONNECTIONS_PER_PEER {
            return Err(unavailable("this key has too many connections"));
        }
        Ok(lock)
    }
}

/// Lets the endpoint complete a peer's handshake with the key of the tenant that the peer asks for.
pub(crate) fn register_tenant_keys(quic: &QuicEndpoint, node: &Arc<Node>) {
    // The node owns the endpoint, so a strong reference would be a cycle.
    let node = Arc::downgrade(node);
    let lookup = move |name_hash| {
        let node = node.upgrade()?;
        let entry = find_tenant(&node, name_hash)?;
        Some(Arc::new(TenantKey::from_seed(entry.name, &entry.signing_key)))
    };
    quic.keys.tenant_lookup.get_or_init(|| Box::new(lookup));
}

/// Looks a tenant up in this node's copy of the directory.
fn find_tenant(node: &Node, name_hash: Id) -> Option<DirectoryEntry> {
    let directory = node.directory_replica().ok()?.shard.local_snapshot();
    directory.view(TenantId::DEFAULT).find_directory_entry_by_name_hash(name_hash).ok()?
}

fn no_such_tenant() -> Error {
    unavailable("there is no such tenant here")
}

/// Serves a peer's connection until it is closed or idle. An error is the reason to close it with.
pub(crate) async fn serve_connection(
    node: &Node,
    connection: &Connection,
    server_name: Option<&str>,
    peer_key: PublicKey,
    peer_locks: &PeerLocks,
) -> Result<()> {
    let name_hash = server_name.and_then(quic::tenant_hash_in).ok_or_else(no_such_tenant)?;
    let DirectoryEntry { id: tenant, key_generation, .. } =
        find_tenant(node, name_hash).ok_or_else(no_such_tenant)?;
    let peering = Peering { tenant, peer_key };

    // An empty batch authenticates the peer, so an unpinned key is rejected before any stream is read.
    deliver_batch(node, peering, Bytes::new()).await?;
    let batch_lock = peer_locks.register_connection(peering)?;

    // A sender closes an unused connection sooner than this, so the timeout never races with a new batch.
    let idle_timeout = 3 * UNUSED_CHECK_INTERVAL;
    while let Ok(Ok((mut sender, mut receiver))) = timeout(idle_timeout, connection.accept_bi()).await {
        let _guard = batch_lock.lock().await;

        // The peer checked a key that the tenant no longer has, and must check the new one.
        if find_tenant(node, name_hash).is_some_and(|entry| entry.key_generation != key_generation) {
            return Err(unavailable("the tenant's key has been rotated"));
        }
        timeout(BATCH_TIMEOUT, serve_batch(node, peering, &mut sender, &mut receiver))
            .await
            .map_err(|_| unavailable("the stream took too long"))??;
    }
    Ok(())
}

async fn serve_batch(
    node: &Node,
    peering: Peering,
    sender: &mut SendStream,
    receiver: &mut RecvStream,
) -> Result<()> {
    let messages = receiver.read_to_end(MAX_PEER_MESSAGE_SIZE).await.map_err(|error| match error {
        ReadToEndError::TooLong => {
            unavailable(format!("a stream takes at most {MAX_PEER_MESSAGE_SIZE} bytes"))
        }
        error => unavailable(error),
    })?;

    let acks = deliver_batch(node, peering, messages.into()).await?;

    let acks: Vec<_> = acks.into_iter().map(|ack| ack.map(ErrorBody::from)).collect();
    let response = serde_json::to_vec(&acks).map_err(unavailable)?;
    sender.write_all(&response).await.map_err(unavailable)
}

/// Has a batch processed, and returns an error that is fit to be sent to the peer.
async fn deliver_batch(node: &Node, peering: Peering, messages: Bytes) -> Result<Acks> {
    match route_batch(node, peering, messages).await {
        // Another organisation should not learn what is wrong with this cluster.
        Err(error) if !error.is_refusal() => Err(unavailable("the tenant cannot take notes at the moment")),
        result => result,
    }
}

/// Processes a batch on this node if it serves the tenant's shard, and otherwise on a node that does.
async fn route_batch(node: &Node, peering: Peering, messages: Bytes) -> Result<Acks> {
    let Peering { tenant, peer_key } = peering;
    let process_locally =
        async |shard: Arc<Shard>| process_messages(&shard, tenant, peer_key, messages.clone()).await;

    match node.locate(tenant, process_locally).await? {
        Located::Local(acks) => Ok(acks),
        Located::Remote(shard) => {
            let make_rpc = || Rpc::PeerMessages { shard, tenant, key: peer_key, messages: messages.clone() };
            node.send_to_shard(shard, make_rpc).await
        }
        Located::NotFound => Err(no_such_tenant()),
    }
}

/// Authenticates a peer by its key, and processes its messages in order. This stops at the first message
/// that has to be sent again, and fails only if no message was processed.
pub(crate) async fn process_messages(
    shard: &Shard,
    tenant: TenantId,
    peer_key: PublicKey,
    messages: Bytes,
) -> Result<Acks> {
    let context = shard
        .authenticate(tenant, Freshness::Current, |view| Ok(view.peer_with_key(peer_key)?.credential.id))
        .await?;
    // A drill's copy must not take the messages that are meant for the tenant itself.
    context.require_activated()?;
    context.reserve_bytes(messages.len()).await?;
    context.admit(messages.len()).await?;

    let started_at = Instant::now();
    let mut acks = Acks::new();
    let lines = messages.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    for line in lines.take(MAX_MESSAGES_PER_BATCH) {
        match process_message(&context, messages.slice_ref(line)).await {
            Ok(()) => acks.push(None),
            Err(error) if !is_retryable(&error) => acks.push(Some(error)),
            Err(error) if acks.is_empty() => return Err(error),
            Err(_) => break,
        }
        if started_at.elapsed() >= ACKNOWLEDGE_AFTER {
            break;
        }

        // A malformed message is refused without awaiting anything, and a run of them must not block the
        // thread.
        tokio::task::yield_now().await;
    }
    Ok(acks)
}

async fn process_message(context: &CallContext, line: Bytes) -> Result<()> {
    let message: PeerMessage = context.parse(line).await?;
    context.receive(message).await
}

/// Whether an error says nothing about the message itself, so that the sender should keep the message.
fn is_retryable(error: &Error) -> bool {
    !error.is_refusal() || error.is(RefusalCode::Unauthenticated)
}
