//! Signed changes to a tenant itself.

use std::sync::Arc;

use countersign_core::admin::{Change, Enacted};
use countersign_core::approval::wire::Approval;
use countersign_core::identity::{Caller, SignedCall};
use countersign_core::machine::{Reply, Signed};
use countersign_core::notify::wire::WebhookTest;
use countersign_core::notify::{Message, find_webhook};
use countersign_core::{Code, Name, Result};
use futures_util::future::OptionFuture;

use super::CallContext;
use crate::NodeContext;

/// What a change did, or will do once its proposal is approved.
pub struct ChangeOutcome<T> {
    pub enacted: Enacted,
    pub approval: Option<Approval>,
    /// What was set aside for the reply as the change was read, such as new secrets.
    pub reply_data: T,
}

impl CallContext {
    /// Makes or proposes the change that `read` finds in the body of `call`. It is not read until
    /// the signature has been checked.
    pub async fn apply_change<T: Send + 'static>(
        &self,
        call: SignedCall,
        read: impl FnOnce(&[u8], &Caller, &Arc<NodeContext>) -> Result<(Change, T)> + Send + 'static,
    ) -> Result<ChangeOutcome<T>> {
        let (body, caller, station) = (call.body.clone(), self.caller.clone(), self.node_context().clone());
        let verified = self.verify(call, None).await?;
        // Even a short policy is costly to compile. A revocation has no body, and must wait for no turn.
        let cost = if body.is_empty() { 0 } else { usize::MAX };
        let (change, kept) = match self.offload_if_large(cost, move || read(&body, &caller, &station)).await {
            Ok(read) => read,
            Err(refusal) => return Err(self.refuse(verified, refusal).await),
        };
        // A webhook's URL and headers are secrets.
        let verified =
            if matches!(change, Change::PutWebhook { .. }) { verified.without_body() } else { verified };
        match self
            .commit_signed(verified, Signed::Change(Box::new(change), self.node_context().host.random()))
            .await?
        {
            Reply::Changed(changed) => {
                let approval = OptionFuture::from(changed.approval.map(|id| self.render(id, false)))
                    .await
                    .transpose()?;
                Ok(ChangeOutcome { enacted: changed.enacted, approval, reply_data: kept })
            }
            other => other.unexpected(),
        }
    }

    /// Sends a webhook a message that tells of no request. Nothing is recorded.
    pub async fn test_webhook(&self, name: &Name) -> Result<WebhookTest> {
        let NodeContext { host, vault, webhook_sender, .. } = &**self.node_context();
        let webhook = self.read(|view| find_webhook(view, &self.caller.principal, name))?;
        let message = Message::of_test(
            &webhook,
            vault,
            self.tenant_id(),
            &format!("msg_test_{}", host.new_id()),
            host.now(),
        )?;
        let Some(_alone) = self.tenancy().webhook_tests.take(1) else {
            return Code::Overloaded.refuse("a test of this tenant's is under way: wait for it");
        };
        let error = webhook_sender.post(message).await.err();
        Ok(WebhookTest { delivered: error.is_none(), error })
    }
}
