//! The nonce cache: the actor that remembers a shard's recently spent signatures, so that a replay can
//! be rejected without a write to the journal.
//!
//! The cache may forget a spent nonce, but it never reports an unspent nonce as spent. Forgetting is
//! safe, because the state machine checks every nonce again.

use std::collections::HashSet;
use std::sync::Arc;

use countersign_core::model::Nonce;
use countersign_core::state::{Direction, table};
use countersign_core::{Result, TenantId};
use ractor::{Actor, ActorRef};

use crate::NodeContext;
use crate::store::Store;
use crate::supervisor::{ActorHandle, ActorResult, ReplySender, Scope};

/// How many nonces each of the cache's two generations holds.
const GENERATION_SIZE: usize = 16_384;
/// How many of a tenant's newest nonces are loaded from the store on its first lookup.
const PRELOAD_COUNT: usize = 256;

/// A handle to one shard's nonce cache.
pub(crate) struct NonceCache {
    actor: ActorHandle<CacheMessage>,
}

impl NonceCache {
    pub fn start(node: &NodeContext, store: Arc<Store>) -> Self {
        let name = format!("nonce cache {}", store.shard);
        let scope = Scope::Node(node.supervisor.shared_executor.clone());
        Self { actor: node.supervisor.supervise(name, scope, CacheActor { store }) }
    }

    pub async fn is_spent(&self, tenant: TenantId, nonce: Nonce) -> Result<bool> {
        self.actor.ask(|reply| CacheMessage::IsSpent(TenantNonce { tenant, nonce }, reply)).await
    }

    /// Records a nonce that the state machine has stored as spent.
    pub fn insert(&self, tenant: TenantId, nonce: Nonce) {
        self.actor.tell(CacheMessage::Insert(TenantNonce { tenant, nonce }));
    }
}

#[derive(PartialEq, Eq, Hash)]
struct TenantNonce {
    tenant: TenantId,
    nonce: Nonce,
}

enum CacheMessage {
    IsSpent(TenantNonce, ReplySender<bool>),
    Insert(TenantNonce),
}

/// A bounded set of nonces. When the current generation is full, it replaces the previous one.
#[derive(Default)]
struct CacheState {
    current: HashSet<TenantNonce>,
    previous: HashSet<TenantNonce>,
    preloaded_tenants: HashSet<TenantId>,
}

impl CacheState {
    fn insert(&mut self, entry: TenantNonce) {
        if self.current.len() == GENERATION_SIZE {
            self.previous = std::mem::take(&mut self.current);
        }
        self.current.insert(entry);
    }

    fn contains(&self, entry: &TenantNonce) -> bool {
        self.current.contains(entry) || self.previous.contains(entry)
    }
}

#[derive(Clone)]
struct CacheActor {
    store: Arc<Store>,
}

impl CacheActor {
    /// Loads the tenant's newest nonces. A read error only leaves the cache emptier, so it is ignored.
    fn preload(&self, state: &mut CacheState, tenant: TenantId) {
        let snapshot = self.store.snapshot();
        let newest = snapshot
            .view(tenant)
            .rows(table::NONCES)
            .in_direction(Direction::Descending)
            .up_to(PRELOAD_COUNT);
        for (nonce, ()) in newest.unwrap_or_default() {
            state.insert(TenantNonce { tenant, nonce });
        }
    }
}

impl Actor for CacheActor {
    type Msg = CacheMessage;
    type State = CacheState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<CacheMessage>, (): ()) -> ActorResult<CacheState> {
        Ok(CacheState::default())
    }

    async fn handle(
        &self,
        _: ActorRef<CacheMessage>,
        message: CacheMessage,
        state: &mut CacheState,
    ) -> ActorResult {
        match message {
            CacheMessage::Insert(entry) => state.insert(entry),
            CacheMessage::IsSpent(entry, reply) => {
                let is_first_lookup = state.preloaded_tenants.insert(entry.tenant);
                if is_first_lookup {
                    self.preload(state, entry.tenant);
                }
                let _ = reply.send(state.contains(&entry));
            }
        }
        Ok(())
    }
}
