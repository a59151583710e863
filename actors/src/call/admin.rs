//! Administrative API calls: signed changes to a tenant, and webhook tests.

use std::sync::Arc;

use countersign_core::api::{Approval, EraseBody, WebhookTest};
use countersign_core::commands::admin::{prepare, quota};
use countersign_core::machine::{RULE_ROWS_VERSION, SignedOperation};
use countersign_core::model::{
    Caller, Change, ChangeEffect, CommandOutput, Precondition, SignedPayload, VerifiedSignature,
};
use countersign_core::queries::notify::{WebhookMessage, get_webhook};
use countersign_core::{Error, Id, Label, Name, Result};

use super::CallContext;
use crate::tenant::{TenantContext, WorkKind};
use crate::{BODY_LIMIT, NodeContext};

/// The result of an administrative change.
pub struct ChangeOutcome {
    /// What the change did, or will do once its proposal is approved.
    pub effect: ChangeEffect,
    /// The proposal, if the change became one.
    pub approval: Option<Approval>,
    /// The entity tag of what was changed, unless the change is only proposed.
    pub etag: Option<Label>,
}

/// The result of asking to erase a request.
pub enum ErasureOutcome {
    /// The request as the erasure left it.
    Erased(Approval),
    /// The proposal that the erasure waits for.
    Proposed(Approval),
}

impl CallContext {
    /// Applies or proposes the change in the body of `call`. The signature is verified before `parse`
    /// sees the body. `parse` also returns data for the response, such as newly generated secrets.
    pub async fn apply_change<T: Send + 'static>(
        &self,
        call: SignedPayload,
        precondition: Option<Precondition>,
        parse: impl FnOnce(&[u8], &Caller, &Arc<NodeContext>) -> Result<(Change, T)> + Send + 'static,
    ) -> Result<(ChangeOutcome, T)> {
        let body = call.body.clone();
        let mut verified = self.verify_signature(call, None).await?;

        // Even a short policy is expensive to compile, so every body is parsed on a blocking thread. A
        // revocation has no body, and therefore never waits behind the tenant's other blocking work.
        let body_size = body.len();
        let caller = self.caller.clone();
        let parse = move |tenant: &TenantContext| {
            let (mut change, reply_data) = parse(&body, &caller, tenant.node())?;
            if tenant.node().cluster_knows(RULE_ROWS_VERSION) {
                tenant.read(|view| prepare::add_rule_rows(view, &mut change))?;
            }
            Ok((change, reply_data))
        };
        let parsed = if body_size == 0 {
            parse(self.tenant_context())
        } else {
            self.offload(WorkKind::Signed(self.lane()), parse).await
        };
        let checked = parsed.and_then(|(change, reply_data)| {
            if !self.read(|view| quota::is_exempt(view, &change))? {
                self.check_disk()?;
                self.read(|view| quota::precheck_storage(view, body_size))?;
            }
            Ok((change, reply_data))
        });
        let (change, reply_data) = match checked {
            Ok(parsed) => parsed,
            Err(error) => return Err(self.reject_signed(verified, error).await),
        };

        // The reply to a proposed policy has both that policy and the one in force.
        if matches!(change, Change::SetPolicy { .. }) && self.tenant.admin_terms.is_some() {
            self.reserve_bytes(2 * BODY_LIMIT).await?;
        }

        if change.has_secret_body() {
            verified = verified.without_body();
        }

        Ok((self.commit_change(verified, change, precondition).await?, reply_data))
    }

    /// Erases the contents of the request `id`, or proposes that. `id` is an error if the path names no
    /// request, which is reported only once the signature has been verified.
    pub async fn erase(&self, call: SignedPayload, id: Result<Id>) -> Result<ErasureOutcome> {
        let body = call.body.clone();
        let verified = self.verify_signature(call, None).await?;

        let prepared = async {
            let id = id?;
            let EraseBody {} = self.parse(body).await?;
            // A request that is past its deadline counts as closed.
            self.catch_up().await?;
            let change = self.scan(move |view, caller| prepare::erase(view, id, &caller.principal)).await?;
            Ok((id, change))
        };
        let (id, change) = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) => return Err(self.reject_signed(verified, error).await),
        };

        Ok(match self.commit_change(verified, change, None).await?.approval {
            Some(proposal) => ErasureOutcome::Proposed(proposal),
            None => ErasureOutcome::Erased(self.render_after_commit(id, false).await?),
        })
    }

    async fn commit_change(
        &self,
        verified: VerifiedSignature,
        change: Change,
        precondition: Option<Precondition>,
    ) -> Result<ChangeOutcome> {
        let operation = SignedOperation::Change {
            change: Box::new(change),
            salt: self.node_context().host.random(),
            precondition,
        };
        let changed = match self.commit_signed(verified, operation).await? {
            CommandOutput::Changed(changed) => changed,
            other => return Err(other.unexpected()),
        };

        let approval = match changed.proposal {
            Some(id) => Some(self.render_after_commit(id, false).await?),
            None => None,
        };
        Ok(ChangeOutcome { effect: changed.effect, approval, etag: changed.etag })
    }

    /// Posts a test message to a webhook. Nothing is stored, and a tenant runs one test at a time.
    pub async fn test_webhook(&self, name: &Name) -> Result<WebhookTest> {
        let node = self.node_context();
        let webhook = self.read(|view| get_webhook(view, &self.caller.principal, name))?;
        if let Err(silent) = self.require_activated() {
            return Ok(WebhookTest { delivered: false, error: Some(silent.to_string().parse()?) });
        }
        let message_id = format!("msg_test_{}", node.host.new_id());
        let message = WebhookMessage::for_test(&webhook, &message_id, node.host.now());

        let Some(_permit) = self.tenant_context().webhook_tests.try_acquire(1, 1) else {
            return Err(Error::overloaded("a test of this tenant's is under way: wait for it"));
        };
        let error = node
            .send_for(self.tenant_id(), message.into())
            .await
            .map_or_else(Some, |response| response.error());
        Ok(WebhookTest { delivered: error.is_none(), error })
    }
}
