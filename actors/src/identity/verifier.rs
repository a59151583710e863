//! The verifiers: a pool of stateless actors that check signatures on dedicated threads, so that this
//! work delays neither the HTTP threads nor the store's writer.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use countersign_core::model::{Caller, SignedPayload, VerifiedSignature};
use countersign_core::{IdKey, Result};
use ractor::{Actor, ActorRef};

use crate::supervisor::{ActorHandle, ActorResult, ReplySender, Scope, Supervisor};
use crate::{Host, Permit};

/// One verifier checks 20,000 Ed25519 signatures a second, which is more than a shard can commit.
const POOL_SIZE: usize = 2;

pub(crate) struct VerifierPool {
    verifiers: Vec<ActorHandle<VerifyMessage>>,
    /// Counts the jobs, in order to assign them round-robin.
    job_count: AtomicUsize,
}

impl VerifierPool {
    pub fn start(supervisor: &Supervisor, host: &Arc<dyn Host>) -> io::Result<Self> {
        let mut verifiers = Vec::new();
        for number in 0..POOL_SIZE {
            let name = format!("verifier {number}");
            let executor = Arc::new(host.new_executor(&name)?);
            let verifier = Verifier { host: host.clone() };
            verifiers.push(supervisor.supervise(name, Scope::Node(executor), verifier));
        }
        Ok(Self { verifiers, job_count: AtomicUsize::new(0) })
    }

    /// Verifies the signature of `call`. The permit stays held for as long as the job is queued.
    pub async fn verify(
        &self,
        call: SignedPayload,
        caller: Arc<Caller>,
        id_key: IdKey,
        permit: Option<Arc<Permit>>,
    ) -> Result<VerifiedSignature> {
        let index = self.job_count.fetch_add(1, Ordering::Relaxed) % POOL_SIZE;
        let job = Arc::new(VerifyJob { call, caller, id_key, _permit: permit });
        self.verifiers[index].ask(|reply| VerifyMessage { job: job.clone(), reply }).await?
    }
}

struct VerifyJob {
    call: SignedPayload,
    caller: Arc<Caller>,
    id_key: IdKey,
    _permit: Option<Arc<Permit>>,
}

struct VerifyMessage {
    job: Arc<VerifyJob>,
    reply: ReplySender<Result<VerifiedSignature>>,
}

#[derive(Clone)]
struct Verifier {
    host: Arc<dyn Host>,
}

impl Actor for Verifier {
    type Msg = VerifyMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<VerifyMessage>, (): ()) -> ActorResult {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<VerifyMessage>, message: VerifyMessage, (): &mut ()) -> ActorResult {
        let VerifyMessage { job, reply } = message;
        let result = job.call.verify(&job.caller.credential, &job.id_key, self.host.now());
        let _ = reply.send(result);
        Ok(())
    }
}
