//! The verifiers: a pool that checks costly signatures, off the HTTP and writer threads. They have no state.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use countersign_core::identity::{Caller, SignedCall, Verified};
use countersign_core::{Result, TenantId, Vault};
use ractor::{Actor, ActorRef};

use crate::supervisor::{Handle, Outcome, Reply, Scope, Supervisor};
use crate::{Host, Permit};

/// One checks 20,000 Ed25519 signatures a second, which is more than a shard can commit.
const POOL: usize = 2;

type Check = (Arc<(SignedCall, Arc<Caller>, TenantId, Option<Arc<Permit>>)>, Reply<Result<Verified>>);

#[derive(Clone)]
struct Verifier {
    host: Arc<dyn Host>,
    vault: Arc<Vault>,
}

impl Actor for Verifier {
    type Msg = Check;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Check>, (): ()) -> Outcome {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Check>, (check, reply): Check, (): &mut ()) -> Outcome {
        let (call, caller, tenant, _) = &*check;
        reply.send(call.verify(&caller.credential, &self.vault, *tenant, self.host.now())).ok();
        Ok(())
    }
}

pub(crate) struct Verifiers {
    pool: Vec<Handle<Check>>,
    turn: AtomicUsize,
}

impl Verifiers {
    pub fn start(supervisor: &Supervisor, host: &Arc<dyn Host>, vault: &Arc<Vault>) -> std::io::Result<Self> {
        let start = |number| {
            let name = format!("verifier {number}");
            let lane = Arc::new(host.new_executor(&name)?);
            Ok(supervisor.supervise(
                name,
                Scope::Node(lane),
                Verifier { host: host.clone(), vault: vault.clone() },
            ))
        };
        Ok(Self { pool: (0..POOL).map(start).collect::<std::io::Result<_>>()?, turn: AtomicUsize::new(0) })
    }

    pub async fn verify(
        &self,
        call: SignedCall,
        caller: Arc<Caller>,
        tenant: TenantId,
        pass: Option<Arc<Permit>>,
    ) -> Result<Verified> {
        let (verifier, check) = (
            &self.pool[self.turn.fetch_add(1, Ordering::Relaxed) % POOL],
            Arc::new((call, caller, tenant, pass)),
        );
        verifier.ask(|reply| (check.clone(), reply)).await?
    }
}
