//! The steps of a signed API call: verify the signature, consult the nonce cache, and commit.

use countersign_core::machine::{Operation, SIGNER_NONCE_VERSION, SignedOperation};
use countersign_core::model::{CommandOutput, Nonce, SignedPayload, VerifiedSignature};
use countersign_core::{Error, Id, Refusal, RefusalCode, Result};

use super::CallContext;
use crate::SMALL_BYTES;
use crate::tenant::WorkKind;

impl CallContext {
    pub fn accepts_nonces(&self) -> bool {
        self.node_context().cluster_knows(SIGNER_NONCE_VERSION)
    }

    /// Verifies the signature of `call`, and rejects it if the nonce cache knows it as a replay.
    ///
    /// For a vote, `request_id` is the request voted on. A replayed vote is passed on while that request
    /// still records replays, so that the state machine rejects it and writes it to the audit log.
    pub(super) async fn verify_signature(
        &self,
        call: SignedPayload,
        request_id: Option<Id>,
    ) -> Result<VerifiedSignature> {
        let node = self.node_context();
        let tenant_id = self.tenant_id();
        let credential = &self.caller.credential;
        // A node of an earlier release answers with the same code, so one fallback serves a client for both.
        if call.nonce.is_some() && !self.accepts_nonces() {
            let message = "not every node of the cluster is known to take a nonce: sign without one";
            return Err(Error::refused(RefusalCode::BadSignature, message));
        }

        let result = if call.body.len() > SMALL_BYTES {
            // All tenants share the verifiers, so they take only small bodies.
            let id_key = node.id_key()?.clone();
            let now = node.host.now();
            let caller = self.caller.clone();
            let verify = move |_: &_| call.verify(&caller.credential, &id_key, now);
            Box::pin(self.offload(WorkKind::Signed(self.lane()), verify)).await
        } else if credential.key.public_key().is_none() {
            // Computing the HMAC of a small body takes less time than waking a verifier.
            call.verify(credential, node.id_key()?, node.host.now())
        } else {
            node.verifiers.verify(call, self.caller.clone(), node.id_key()?.clone(), self.call_permit()).await
        };
        let verified = result.inspect_err(|error| self.log_if_signature_error(error))?;

        let is_replay = self.tenant_context().shard.nonce_cache.is_spent(tenant_id, verified.nonce()).await?;
        if is_replay && !self.records_replays(request_id)? {
            let error = Nonce::replayed();
            self.log_if_signature_error(&error);
            return Err(error);
        }
        Ok(verified)
    }

    /// Verifies the signature of an API call that changes nothing, so that the signature need not be spent.
    pub async fn verify_without_spending(&self, call: SignedPayload) -> Result<VerifiedSignature> {
        self.verify_signature(call, None).await
    }

    fn records_replays(&self, request_id: Option<Id>) -> Result<bool> {
        let Some(id) = request_id else { return Ok(false) };
        let Some(request) = self.read(|view| view.find_request(id))? else { return Ok(false) };
        Ok(request.still_logs_replays() && request.is_visible_to(&self.caller.principal))
    }

    pub(super) async fn commit_signed(
        &self,
        verified: VerifiedSignature,
        operation: SignedOperation,
    ) -> Result<CommandOutput> {
        let operation = Operation::Signed(Box::new(verified.clone()), Box::new(operation));
        let answer = self.commit(self.node_context().host.new_id(), operation).await;
        self.record_signed_answer(&verified, &answer);
        answer
    }

    /// Updates the nonce cache and the log with the answer to a signed command.
    pub(super) fn record_signed_answer(&self, verified: &VerifiedSignature, answer: &Result<CommandOutput>) {
        if is_signature_spent(answer) {
            self.tenant_context().shard.nonce_cache.insert(self.tenant_id(), verified.nonce());
        }
        if let Err(error) = answer {
            self.log_if_signature_error(error);
        }
    }

    /// Rejects a correctly signed API call that could not be prepared, and returns the error for the
    /// caller. The rejection is committed, which spends the signature so that it cannot be replayed.
    pub(super) async fn reject_signed(&self, verified: VerifiedSignature, error: Error) -> Error {
        // After a transient error, the caller may retry with the same signature.
        let Error::Refused(refusal) = &error else { return error };

        // The message may quote the body, which may hold a secret, so it stays out of the journal.
        let redacted = Refusal::new(refusal.code, "the call could not be read");
        match self.commit_signed(verified.without_body(), SignedOperation::Refuse(redacted.clone())).await {
            Err(commit_error) if commit_error != redacted.into() => commit_error,
            _ => error,
        }
    }

    fn log_if_signature_error(&self, error: &Error) {
        let Error::Refused(refusal) = error else { return };
        let is_signature_error = matches!(
            refusal.code,
            RefusalCode::SignatureRequired
                | RefusalCode::NoSigningKey
                | RefusalCode::BadSignature
                | RefusalCode::StaleSignature
                | RefusalCode::FutureSignature
                | RefusalCode::SignatureReplay
        );
        if is_signature_error && !self.may_be_stale() {
            tracing::warn!(
                tenant = %self.tenant.name,
                principal = %self.caller.principal.name,
                credential = %self.caller.credential.id,
                code = %refusal.code,
                "K10 approval rejected: {refusal}"
            );
        }
    }
}

/// Whether `answer` proves that the state machine has stored the command's nonce. It does so even for a
/// command that it rejects, unless the caller or the signature's timestamp is at fault.
fn is_signature_spent(answer: &Result<CommandOutput>) -> bool {
    match answer {
        Ok(_) => true,
        Err(Error::Refused(refusal)) => !matches!(
            refusal.code,
            RefusalCode::Unauthenticated | RefusalCode::StaleSignature | RefusalCode::FutureSignature
        ),
        Err(Error::Fault(_) | Error::Retry(_)) => false,
    }
}
