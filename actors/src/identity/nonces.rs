//! The nonce cache: signatures that were lately committed, so that a replay costs no write.
//!
//! It may forget, but never errs: what it lets pass, the state machine still refuses.

use std::collections::HashSet;
use std::sync::Arc;

use countersign_core::identity::nonce::Nonce;
use countersign_core::state::{Order, table};
use countersign_core::{Result, TenantId};
use ractor::{Actor, ActorRef};

use crate::NodeContext;
use crate::store::Store;
use crate::supervisor::{Handle, Outcome, Reply, Scope};

/// How many nonces each of the cache's two generations holds.
const GENERATION: usize = 16_384;
/// How many of a tenant's newest nonces are read back when the cache first hears of it.
const REFILL: usize = 256;

enum Query {
    IsSpent(TenantId, Nonce, Reply<bool>),
    Spent(TenantId, Nonce),
}

#[derive(Default)]
struct Recent {
    young: HashSet<(TenantId, Nonce)>,
    old: HashSet<(TenantId, Nonce)>,
    refilled: HashSet<TenantId>,
}

impl Recent {
    fn insert(&mut self, tenant: TenantId, nonce: Nonce) {
        if self.young.len() == GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert((tenant, nonce));
    }
}

#[derive(Clone)]
struct Cache(Arc<Store>);

impl Actor for Cache {
    type Msg = Query;
    type State = Recent;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Query>, (): ()) -> Outcome<Recent> {
        Ok(Recent::default())
    }

    async fn handle(&self, _: ActorRef<Query>, query: Query, recent: &mut Recent) -> Outcome {
        match query {
            Query::Spent(tenant, nonce) => recent.insert(tenant, nonce),
            Query::IsSpent(tenant, nonce, reply) => {
                if recent.refilled.insert(tenant) {
                    let stored =
                        self.0.read().view(tenant).rows(table::NONCES).in_order(Order::Newest).up_to(REFILL);
                    stored.into_iter().flatten().for_each(|(nonce, ())| recent.insert(tenant, nonce));
                }
                reply
                    .send(recent.young.contains(&(tenant, nonce)) || recent.old.contains(&(tenant, nonce)))
                    .ok();
            }
        }
        Ok(())
    }
}

pub(crate) struct Nonces(Handle<Query>);

impl Nonces {
    pub fn start(station: &NodeContext, store: Arc<Store>) -> Self {
        let (name, supervisor) = (format!("nonce cache {}", store.shard), &station.supervisor);
        Self(supervisor.supervise(name, Scope::Node(supervisor.lane.clone()), Cache(store)))
    }

    pub async fn is_spent(&self, tenant: TenantId, nonce: Nonce) -> Result<bool> {
        self.0.ask(|reply| Query::IsSpent(tenant, nonce, reply)).await
    }

    pub fn note_spent(&self, tenant: TenantId, nonce: Nonce) {
        self.0.tell(Query::Spent(tenant, nonce));
    }
}
