//! Administrative API calls: signed changes to a tenant, and webhook tests.

use std::sync::Arc;

use countersign_core::api::{Approval, WebhookTest};
use countersign_core::machine::SignedOperation;
use countersign_core::model::{Caller, Change, ChangeEffect, CommandOutput, SignedPayload};
use countersign_core::queries::notify::{WebhookMessage, get_webhook};
use countersign_core::{Error, Name, Result};

use super::{ALWAYS_OFFLOAD, CallContext};
use crate::NodeContext;

/// The result of an administrative change.
pub struct ChangeOutcome {
    /// What the change did, or will do once its proposal is approved.
    pub effect: ChangeEffect,
    /// The proposal, if the change became one.
    pub approval: Option<Approval>,
}

impl CallContext {
    /// Applies or proposes the change in the body of `call`. The signature is verified before `parse`
    /// sees the body. `parse` also returns data for the response, such as newly generated secrets.
    pub async fn apply_change<T: Send + 'static>(
        &self,
        call: SignedPayload,
        parse: impl FnOnce(&[u8], &Caller, &Arc<NodeContext>) -> Result<(Change, T)> + Send + 'static,
    ) -> Result<(ChangeOutcome, T)> {
        let body = call.body.clone();
        let mut verified = self.verify_signature(call, None).await?;

        // Even a short policy is expensive to compile, so every body is parsed on a blocking thread. A
        // revocation has no body, and therefore never waits behind the tenant's other blocking work.
        let cost = if body.is_empty() { 0 } else { ALWAYS_OFFLOAD };
        let caller = self.caller.clone();
        let node = self.node_context().clone();
        let parsed = self.offload_if_large(cost, move || parse(&body, &caller, &node)).await;
        let (change, reply_data) = match parsed {
            Ok(parsed) => parsed,
            Err(error) => return Err(self.reject_signed(verified, error).await),
        };

        // A webhook's URL and headers are secrets, so the body must stay out of the journal.
        if matches!(change, Change::PutWebhook { .. }) {
            verified = verified.without_body();
        }

        let operation =
            SignedOperation::Change { change: Box::new(change), salt: self.node_context().host.random() };
        let changed = match self.commit_signed(verified, operation).await? {
            CommandOutput::Changed(changed) => changed,
            other => return Err(other.unexpected()),
        };

        let approval = match changed.proposal {
            Some(id) => Some(self.render_after_commit(id, false).await?),
            None => None,
        };
        Ok((ChangeOutcome { effect: changed.effect, approval }, reply_data))
    }

    /// Posts a test message to a webhook. Nothing is stored, and a tenant runs one test at a time.
    pub async fn test_webhook(&self, name: &Name) -> Result<WebhookTest> {
        let node = self.node_context();
        let webhook = self.read(|view| get_webhook(view, &self.caller.principal, name))?;
        let message_id = format!("msg_test_{}", node.host.new_id());
        let message = WebhookMessage::for_test(&webhook, &message_id, node.host.now());

        let Some(_permit) = self.tenant_context().webhook_tests.try_acquire(1) else {
            return Err(Error::overloaded("a test of this tenant's is under way: wait for it"));
        };
        let error = node.webhook_sender.post(message).await.err();
        Ok(WebhookTest { delivered: error.is_none(), error })
    }
}
