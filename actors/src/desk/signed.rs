//! The way of a signed call: its check, the nonce cache, and then the journal.

use countersign_core::approval::{self, Request};
use countersign_core::identity::{SignedCall, Verified, nonce};
use countersign_core::machine::{Answer, Op, Signed};
use countersign_core::{Code, Id, Refusal, Result};

use super::{CallContext, SMALL};

impl CallContext {
    /// Checks a call's signature. A replay of a vote on `request` is let through for as long as
    /// that still logs replays.
    pub(super) async fn verify(&self, call: SignedCall, request: Option<Id>) -> Result<Verified> {
        let (ground, tenant) = (&self.tenancy().ground, self.tenant_id());
        let (station, credential) = (&ground.station, &self.caller.credential);
        // An HMAC of a small body takes less time than waking a verifier does.
        let verified = if credential.signer.public_key().is_none() && call.body.len() <= SMALL {
            call.verify(credential, &station.vault, tenant, station.host.now())
        } else {
            station.verifiers.verify(call, self.caller.clone(), tenant, self.pass()).await
        };
        let verified = verified.inspect_err(|refusal| self.log_rejection(refusal))?;
        if ground.nonces.is_spent(tenant, verified.nonce()).await? {
            let logs =
                |request: Request| request.logs_replays() && request.is_visible_to(&self.caller.principal);
            if !request.map_or(Ok(None), |id| self.read(|view| approval::find(view, id)))?.is_some_and(logs) {
                return Err(nonce::replayed()).inspect_err(|refusal| self.log_rejection(refusal));
            }
        }
        Ok(verified)
    }

    /// Takes note of what came of a signed command.
    pub(super) fn spent(&self, verified: &Verified, answer: Answer) -> Answer {
        let unspent = |refusal: &Refusal| {
            use Code::*;
            refusal.code.is_passing()
                || matches!(refusal.code, Unauthenticated | StaleSignature | FutureSignature)
        };
        if !answer.as_ref().is_err_and(unspent) {
            self.tenancy().ground.nonces.note_spent(self.tenant_id(), verified.nonce());
        }
        answer.inspect_err(|refusal| self.log_rejection(refusal))
    }

    /// Spends the signature of a call that could not be read, and gives why it was refused.
    pub(super) async fn refuse(&self, verified: Verified, why: Refusal) -> Refusal {
        if why.code.is_passing() {
            return why;
        }
        // The reason may quote the body, which may hold a secret, so it stays out of the journal.
        let kept = why.code.because("the call could not be read");
        let answer = self.commit_signed(verified.without_body(), Signed::Refuse(kept.clone())).await;
        answer.err().filter(|refusal| *refusal != kept).unwrap_or(why)
    }

    pub(super) async fn commit_signed(&self, verified: Verified, signed: Signed) -> Answer {
        let op = Op::Signed(Box::new(verified.clone()), Box::new(signed));
        self.spent(&verified, self.commit(self.node_context().host.new_id(), op).await)
    }

    fn log_rejection(&self, refusal: &Refusal) {
        use Code::*;
        if matches!(
            refusal.code,
            SignatureRequired
                | NoSigningKey
                | BadSignature
                | StaleSignature
                | FutureSignature
                | SignatureReplay
        ) {
            let (tenant, principal, credential) =
                (&self.tenant.name, &self.caller.principal.name, self.caller.credential.id);
            tracing::warn!(%tenant, %principal, %credential, code = %refusal.code, "K10 approval rejected: {refusal}");
        }
    }
}
