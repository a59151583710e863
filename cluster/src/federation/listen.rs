//! Being called by peers. One connection is served a stream at a time, and its notes are admitted
//! against its tenant's budget like any call, so a peer that floods only queues behind itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use countersign_actors::{CallContext, Shard};
use countersign_core::federation::peer_with_key;
use countersign_core::federation::wire::{NOTE_LIMIT, Note};
use countersign_core::identity::{Listing, PublicKey, TenantKey, listing_by_hash};
use countersign_core::{Code, Id, Result, TenantId};
use parking_lot::Mutex;
use quinn::{Connection, ReadToEndError};
use tokio::time::Instant;

use super::{NOTES_LIMIT, STREAM_LIMIT, UNUSED, Words};
use crate::link::{Keys, Link, down};
use crate::nodes::Ask;
use crate::{Located, Node};

/// The most connections that one peer may have to one tenant on one node: one from each of its own.
const CONNECTION_LIMIT: usize = 32;

/// After this long the notes so far are answered, so that slow ones never run a stream out of time.
const ANSWER_AFTER: Duration = Duration::from_secs(1);

type Turn = tokio::sync::Mutex<()>;

/// For each peer that is connected, its turn to be served. Each of its connections holds it.
#[derive(Default)]
pub(crate) struct Callers(Mutex<BTreeMap<(TenantId, PublicKey), Weak<Turn>>>);

impl Callers {
    fn turn_of(&self, caller: (TenantId, PublicKey)) -> Result<Arc<Turn>> {
        let mut callers = self.0.lock();
        callers.retain(|_, turn| turn.strong_count() > 0);
        let turn = callers.get(&caller).and_then(Weak::upgrade).unwrap_or_default();
        callers.insert(caller, Arc::downgrade(&turn));
        Some(turn)
            .filter(|turn| Arc::strong_count(turn) <= CONNECTION_LIMIT)
            .ok_or_else(|| down("this key has too many connections"))
    }
}

fn listing(node: &Node, hash: Id) -> Option<Listing> {
    listing_by_hash(node.replica(0).ok()?.shard.peek().view(TenantId::DEFAULT), hash).ok()?
}

/// Has the link answer a handshake with the key of the tenant that it names.
pub(crate) fn answer_for_tenants(link: &Link, node: &Arc<Node>) {
    let node = Arc::downgrade(node);
    let key_of = move |hash| {
        let node = node.upgrade()?;
        let Listing { id, name, signing_key, .. } = listing(&node, hash)?;
        TenantKey::open(&node.context.vault, id, &name, &signing_key).ok().map(Arc::new)
    };
    link.keys.tenants.get_or_init(|| Box::new(key_of));
}

/// Serves a peer's connection, until there is a reason to close it.
pub(crate) async fn listen(
    node: &Node,
    connection: &Connection,
    server_name: Option<&str>,
    key: PublicKey,
    callers: &Callers,
) -> Result<()> {
    let no_tenant = || down("there is no such tenant here");
    let tenant =
        server_name.and_then(Keys::hash_in).and_then(|hash| listing(node, hash)).ok_or_else(no_tenant)?.id;
    let deliver = async |notes: Bytes| {
        let taken = node.locate(tenant, async |shard| take(&shard, tenant, key, notes.clone()).await).await;
        let words = match taken {
            Ok(Located::Local(words)) => Ok(words),
            Ok(Located::Remote(shard)) => {
                node.ask_any(shard, || Ask::Notes { shard, tenant, key, notes: notes.clone() }).await
            }
            Ok(Located::NotFound) => Err(no_tenant()),
            Err(fault) => Err(fault),
        };
        // What is wrong with this node is no business of another party's.
        words.map_err(|fault| {
            if fault.code.is_passing() { down("the tenant cannot take notes at the moment") } else { fault }
        })
    };
    // A stranger is turned away before a byte of its is read.
    deliver(Bytes::new()).await?;
    let turn = callers.turn_of((tenant, key))?;
    // Longer than a caller keeps an unused link, so that this never cuts across a stream of its.
    while let Ok(Ok((mut out, mut back))) = tokio::time::timeout(3 * UNUSED, connection.accept_bi()).await {
        let _turn = turn.lock().await;
        let served = async {
            let notes = back.read_to_end(NOTE_LIMIT).await.map_err(|error| match error {
                ReadToEndError::TooLong => down(format!("a stream takes at most {NOTE_LIMIT} bytes")),
                error => down(error),
            })?;
            let words: Words = deliver(notes.into()).await?;
            out.write_all(&serde_json::to_vec(&words).map_err(down)?).await.map_err(down)
        };
        tokio::time::timeout(STREAM_LIMIT, served).await.map_err(|_| down("the stream took too long"))??;
    }
    Ok(())
}

/// Takes notes in order from the peer with this key, up to the first that must be sent again.
pub(crate) async fn take(shard: &Shard, tenant: TenantId, key: PublicKey, notes: Bytes) -> Result<Words> {
    let desk = shard.authenticate(tenant, |view| Ok(peer_with_key(view, key)?.credential.id)).await?;
    let (_pass, mut words) = (desk.admit(notes.len()).await?, Words::new());
    let began = Instant::now();
    for line in notes.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).take(NOTES_LIMIT) {
        match take_one(&desk, notes.slice_ref(line)).await {
            Err(fault) if fault.code.is_passing() || fault.code == Code::Unauthenticated => {
                return if words.is_empty() { Err(fault) } else { Ok(words) };
            }
            word => words.push(word.err()),
        }
        if began.elapsed() >= ANSWER_AFTER {
            break;
        }
        // A note that cannot be read waits for nothing, and a run of them must not hold the thread.
        tokio::task::yield_now().await;
    }
    Ok(words)
}

async fn take_one(desk: &CallContext, line: Bytes) -> Result<()> {
    desk.receive(desk.parse::<Note>(line).await?).await
}
